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

  it("remembers a flat_map's results that are delivered, though another fails", function()
    local function through(steps)
      return box:lines(
        ([[ls.from({ { "a", "b!", "c" }, { "a", "b", "c" } }):flat_map(function(l) return l end)
        :dedupe(ls.cache("memory:"), function(text) return text:sub(1, 1) end)%s:to("-")]]):format(
          steps
        )
      )
    end
    local fail = ':map(function(text) assert(text ~= "b!") return text end)'
    for _, handlers in ipairs {
      ':dead_letter("dead")',
      ':retry({ delay = 0 }):catch("log")',
      ":catch(function() return ls.drop end, { concurrency = 2 })",
    } do
      local lines = through(fail .. handlers)
      table.sort(lines)
      assert.same({ "a", "b", "c" }, lines, handlers)
    end
    local split = ":flat_map(function(text) return { text } end)"
    assert.matches("b", table.concat(through(split .. fail .. ':catch("log")')))
  end)

  it("lets a twin through whose first fails after a sibling has been delivered", function()
    local lines = box:lines [[local has_a = false
      ls.from({ { "a!" }, { "b!", "a" }, { "b" } }):flat_map(function(l) return l end)
        :dedupe(ls.cache("memory:"), function(text) return text:sub(1, 1) end)
        :map(function(text)
          has_a = has_a or text == "a"
          while text == "b!" and not has_a do ls.sleep(0.01) end
          if text == "b!" then ls.sleep(0.1) end
          return assert(text:match "^.$")
        end, { concurrency = 9, ordered = false }):catch("log"):to("-")]]
    assert.same({ "a", "b" }, lines)
  end)

  it("lets a twin through whose first fails after a sibling has been dropped", function()
    local lines =
      box:lines [[ls.from({ { "a" }, { "b!", "a", "c!" }, { "c" } }):flat_map(function(l) return l end)
      :dedupe(ls.cache("memory:"), function(text) return text:sub(1, 1) end)
      :map(function(text) return assert(text:match "^.$") end):dead_letter("dead"):to("-")]]
    assert.same({ "a", "c" }, lines)
  end)

  it("lets a twin through that waited while its sibling was retried", function()
    local lines = box:lines [[ls.from({ { "a!" }, { "a", "b" } }):flat_map(function(l) return l end)
      :dedupe(ls.cache("memory:"), function(text) return text:sub(1, 1) end)
      :map(function(text, msg) return assert((text == "a" or msg.attempt > 1) and text:match "^.$") end)
      :retry({ delay = 0.01 }):dead_letter("dead"):to("-")]]
    table.sort(lines)
    assert.same({ "a", "b" }, lines)
  end)

  it("does not remember a result that a retry out of order withdraws", function()
    local lines =
      box:lines [[ls.from({ { "a" }, { "b", "a", "c" } }):flat_map(function(l) return l end)
      :dedupe(ls.cache("memory:"), function(text) return text end)
      :map(function(text, msg) assert(text ~= "b" or msg.attempt > 1) return text end, { concurrency = 4, ordered = false })
      :retry({ delay = 0.05 }):to("-")]]
    table.sort(lines)
    assert.same({ "a", "b", "c" }, lines)
  end)

  it("does not remember a result that a retry queue withdraws", function()
    local lines =
      box:lines [[ls.from({ { "a" }, { "b", "a", "c" } }):flat_map(function(l) return l end)
      :dedupe(ls.cache("memory:"), function(text) return text end)
      :map(function(text, msg) assert(text ~= "b" or msg.attempt > 1) return text end)
      :retry({ delay = 0.01, queue = "stream:again?group=g" }):to("-")]]
    table.sort(lines)
    assert.same({ "a", "b", "c" }, lines)
  end)

  for _, queue in ipairs { "nil", '"stream:again?group=g"' } do
    it("waits for twins that a retry brings after the end, with the queue " .. queue, function()
      local script =
        [[ls.from({ "a!", "a" }):map(function(text, msg) assert(msg.attempt > 1) return text end)
        :dedupe(ls.cache("memory:"), function(text) return text:sub(1, 1) end)
        :batch({ count = 9 }):flat_map(function(l) return l end):map(function(text) return assert(text:match "^.$") end)
        :retry({ attempts = 2, delay = 0.05, queue = %s }):dead_letter("dead"):to("-")]]
      assert.same({ "a" }, box:lines(script:format(queue)))
    end)
  end

  it("does not let a retried twin take the place of its first", function()
    local lines =
      box:lines [[ls.from({ { "a!" }, { "b", "a!" }, { "a" } }):flat_map(function(l) return l end)
      :map(function(text, msg)
        if msg.attempt > 1 and msg.source.line == 1 then ls.sleep(0.1) end
        return text
      end, { concurrency = 4 })
      :dedupe(ls.cache("memory:"), function(text) return text:sub(1, 1) end)
      :map(function(text, msg) return assert((text == "a" or msg.attempt > 1) and text:match "^.$") end, { concurrency = 4, ordered = false })
      :retry({ attempts = 2, delay = 0.01 }):dead_letter("dead"):to("-")]]
    assert.matches("a", table.concat(lines))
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
