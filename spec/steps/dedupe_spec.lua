describe("dedupe", function()
  local box = require "sandbox"()

  local TWINS =
    [[ls.from({ { k = 1, v = "bad" }, { k = 1, v = "second" }, { k = 2, v = "other" }, { k = 1, v = "third" }, { v = "no key" } })
    :dedupe(ls.cache("memory:"), "k")]]
  local FAIL_BAD = ':map(function(doc) assert(doc.v ~= "bad") return doc.v end)'

  it("drops twins, within a batch and across many", function()
    assert.same(
      { "bad", "other", "no key" },
      box:lines(TWINS .. ':map(function(doc) return doc.v end):to("-")')
    )
    box:numbered("in", 20000)
    local script =
      'ls.from("in"):dedupe(ls.cache("memory:"), function(doc) return doc.n % 3000 end)'
    assert.equal(3000, #box:lines(script .. ':to("-")'))
    assert.equal(3000, #box:lines(script .. ':catch("log"):to("-")'))
  end)

  it(
    "lets a twin through, in order, when the first is not delivered",
    function()
      assert.same(
        { "second", "other", "no key" },
        box:lines(TWINS .. FAIL_BAD .. ':dead_letter("dead"):to("-")')
      )
    end
  )

  it("has a twin wait for a verdict that comes late", function()
    local lines = box:lines(
      TWINS
        .. FAIL_BAD
        .. ':retry({ delay = 0.01 }):dead_letter("dead"):batch({ count = 9 }):flat_map(function(l) return l end):to("-")'
    )
    assert.same({ "other", "no key", "second" }, lines)
  end)

  it("has a twin wait whose first a batch step has copied", function()
    local lines = box:lines [[local n = 0
      ls.from(function() n = n + 1 ls.sleep(0.01) return n <= 12 and n or nil end)
        :dedupe(ls.cache "memory:", function() return "same" end):batch { count = 99 }
        :map(function() error "no" end):catch(function(_, doc) print(doc) return ls.drop end):to "-"]]
    assert.same({ {}, 12 }, { lines, #box.split(box:read "../err") })
  end)

  it("does not take a retried message for its own twin", function()
    local lines = box:lines(
      TWINS
        .. ':map(function(doc, msg) assert(msg.attempt == 2) return doc.v end):retry({ delay = 0 }):to("-")'
    )
    assert.same({ "bad", "other", "no key" }, lines)
  end)

  it("drops the twins among a flat_map's results again on a retry", function()
    local lines = box:lines [[ls.from({ 1 }):flat_map(function() return { 1, 1, 2, 2 } end)
      :dedupe(ls.cache("memory:"), function(n) return n end)
      :map(function(n, msg) assert(n == 1 or msg.attempt == 2) return n end):retry({ delay = 0 }):to("-")]]
    assert.same({ "1", "2" }, lines)
  end)

  it("gives each key once when the step above it is retried", function()
    box:numbered("in", 6000)
    local rest = [[:map(function(n, msg) assert(n % 97 ~= 2 or msg.attempt == 2) return n end)
      :dedupe(ls.cache("memory:"), function(n) return n % 5000 end):retry({ delay = 0 }):to("-")]]
    for _, steps in ipairs {
      ":map(function(doc) return doc.n end)",
      ":flat_map(function(doc) return { doc.n * 2, doc.n * 2 + 1 } end)",
      ":batch({ count = 7 }):flat_map(function(l) for i, doc in ipairs(l) do l[i] = doc.n end return l end)",
    } do
      local lines, keys = box:lines('ls.from("in")' .. steps .. rest), {}
      for _, line in ipairs(lines) do
        assert(not keys[line % 5000], steps)
        keys[line % 5000] = true
      end
      assert.equal(5000, #lines, steps)
    end
  end)

  it("remembers a key only once the sink has it", function()
    local result = box:run [[local cache, asked = ls.cache("memory:"), false
      ls.from({ "k" }):dedupe(cache, function(doc) return doc end):hold_until(function() return ls.now() + 0.5 end):to("/dev/null")
      ls.from(function()
        if asked then return nil end
        asked = true
        ls.sleep(0.1)
        local early = cache:get("k")
        while not cache:get("k") do ls.sleep(0.01) end
        return early == nil
      end):to("-")]]
    assert.equal("true\n", result.out)
  end)
end)
