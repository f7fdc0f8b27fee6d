describe("a source that waits for the budget", function()
  local box = require "sandbox"()

  -- One branch spends the budget for a while. In the other, the flush overtakes a slow call, whose
  -- message then stays in an open list.
  it("reads on once memory is freed, though no batch has had its verdict", function()
    box:script [[ls.configure { memory = 20000 }
      local count, unordered = 0, { concurrency = 2, ordered = false }
      local stream = ls.from(function()
        count = count + 1
        if count == 2 then ls.sleep(0.2) end
        return ({ 1, ls.drop, 2 })[count]
      end)
      stream:map(function(n) ls.sleep(0.6) return n end, unordered):batch { count = 100 }
        :flat_map(function(list) return list end):to "-"
      stream:map(function() ls.sleep(0.1) return ("x"):rep(30000) end, unordered)
        :hold_until(function() return ls.now() + 0.3 end):to "/dev/null"]]
    assert.same({ "1", "2" }, box.split(box:output("luastream p.lua", 10)))
  end)
end)
