describe("batch", function()
  local box = require "sandbox"()

  it(
    "ends a list at its count, and at the end of the input",
    function()
      assert.same(
        { '[1,"two"]', "[3]" },
        box:lines 'ls.from({ 1, "two", 3 }):batch({ count = 2 }):to("-")'
      )
    end
  )

  it("keeps a list within its bytes, and lets a larger message go alone", function()
    local lines = box:lines 'ls.from({ 11, 22, 33, 123456789, 44 }):batch({ bytes = 7 }):to("-")'
    assert.same({ "[11,22]", "[33]", "[123456789]", "[44]" }, lines)
  end)

  it("ends a list after its period", function()
    local lines = box:lines [[local n = 0
      ls.from(function() n = n + 1 if n == 2 then ls.sleep(0.5) end return n <= 2 and n or nil end)
        :batch({ count = 100, period = "50ms" }):to("-")]]
    assert.same({ "[1]", "[2]" }, lines)
  end)

  it("fills its lists behind a filter that keeps few, without spending the budget", function()
    box:numbered("in", 40000)
    local lines = box:lines [[ls.configure { memory = "8MiB" }
      ls.from("in"):filter(function(doc) return doc.n % 2000 == 0 end)
        :batch({ count = 20 }):map(function(list) return #list end):to("-")]]
    assert.same({ "20" }, lines)
  end)

  it("flushes early when the budget cannot hold a list, and does not stall", function()
    box:numbered("in", 20000)
    local lines = box:lines [[ls.configure { memory = "100KiB" }
      ls.from("in"):batch({ count = 1e6 }):map(function(list) return #list end):to("-")]]
    local total = 0
    for _, count in ipairs(lines) do
      total = total + count
    end
    assert.equal(20000, total)
    assert.is_true(#lines > 1)
  end)

  it("delivers what came before a failure that stops the run", function()
    box:write("in", "1\n2\nbroken\n4\n")
    local result = box:run 'ls.from("in"):batch({ count = 10 }):to("-")'
    assert.same({ 1, "[1,2]\n" }, { result.status, result.out })
  end)

  it("fails each of its parts, as they entered", function()
    box:lines [[ls.from({ 1, 2, 3 }):map(function(n) return n * 10 end):batch({ count = 2 })
      :map(function(list) assert(#list == 1) return list end):dead_letter("dead"):to("out")]]
    local letters = box:documents "dead"
    assert.same({ "1", "2", 2 }, { letters[1].record, letters[2].record, #letters })
    assert.equal("[30]\n", box:read "out")
  end)

  it("ends a list at a failure that may yet become a message, so the order holds", function()
    local source =
      "ls.from({ 1, 2, 3, 4 }):map(function(n, msg) assert(n ~= 2 or msg.attempt == 2) return n end)"
    assert.same(
      { "[1]", "[2]", "[3,4]" },
      box:lines(source .. ':batch({ count = 3 }):retry({ delay = 0 }):to("-")')
    )
    assert.same(
      { "[1,3,4]" },
      box:lines(source .. ':batch({ count = 3 }):dead_letter("dead"):to("-")')
    )
    assert.same({ "1", "2" }, box:lines(source .. ':take(2):retry({ delay = 0 }):to("-")'))
  end)

  it("gives keys back to one result for each part, and to a part's own doc", function()
    local function keys_after(body)
      return box:lines(
        ([[ls.from({ { k = "a" }, { k = "b" }, { k = "c" } }):key_by("k"):batch({ count = 3 })
        :flat_map(function(list) %s end):map(function(_, msg) return msg.key or "none" end):to("-")]]):format(
          body
        )
      )
    end
    assert.same({ "a", "b", "c" }, keys_after "return { 1, 2, 3 }")
    assert.same({ "c", "b", "a" }, keys_after "return { list[3], list[2], list[1] }")
    assert.same({ "b", "none" }, keys_after "return { list[2], {} }")
  end)

  it("fails only the part whose own doc fails later", function()
    local lines =
      box:lines [[ls.from({ { 1 }, { 2 }, { 3 } }):batch({ count = 3 }):flat_map(function(list) return list end)
      :map(function(doc) assert(doc[1] ~= 2) return doc[1] end):retry({ delay = 0 }):catch(function(_, doc) return doc end):to("-")]]
    assert.same({ "1", "[2]", "3" }, lines)
  end)

  it("keeps memory flat when it follows another, or enlarged messages #memory", function()
    box:numbered("in", 12000)
    for _, steps in ipairs {
      ':batch({ count = 1000 }):flat_map(function(l) l[#l + 1] = 1 return l end):key_by("n"):batch({ count = 100 })',
      ":map(function(doc) return doc.pad:rep(60) end):batch({ period = 60 })",
      ":map(function(doc, msg) assert(msg.attempt > 1 or doc.n > 1) return doc.pad:rep(60) end):retry({ delay = 0.5 })",
    } do
      box:script('ls.configure { memory = "8MiB" } ls.from("in")' .. steps .. ':to("/dev/null")')
      local megabytes = box:peak "PEAK luastream p.lua"
      assert.is_true(megabytes < 64, megabytes .. steps)
    end
  end)

  it("is made again by a retry, in its place", function()
    local lines = box:lines [[ls.from({ 1, 2, 3, 4, 5 }):batch({ count = 2 })
      :map(function(list, msg) assert(list[1] ~= 3 or msg.attempt == 2) return list end)
      :retry({ delay = 0 }):to("-")]]
    assert.same({ "[1,2]", "[3,4]", "[5]" }, lines)
  end)
end)
