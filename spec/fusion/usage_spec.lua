local paths = require "luastream.fusion.paths"
local usage = require "luastream.fusion.usage"

--- What a map with this body uses, as "reads / writes".
local function uses(body, warm_up)
  local fn = assert(loadstring("local other = ... return function(d, msg) " .. body .. " end"))(
    function() end
  )
  if warm_up then warm_up(fn) end
  local tree = usage(fn, 1, true)
  if tree.whole then return "all" end
  local read, written = paths.list(tree)
  return table.concat(read, " ") .. " / " .. table.concat(written, " ")
end

describe("the bytecode pass", function()
  it("follows constant fields through locals, branches and loops", function()
    assert.equal(
      "price quantity / total user.email",
      uses "d.total = d.price * d.quantity d.user.email = nil return d"
    )
    assert.equal("a.x b.x c / ", uses "local u = d.c and d.a or d.b return { x = u.x + 1 }")
    assert.equal("items / n", uses "for _, item in ipairs(d.items) do d.n = item end return d")
    assert.equal("a.b / ", uses "if type(d.a) == 'table' then return d.a.b end")
  end)

  it("knows that a loop which only looks changes nothing", function()
    local ipairs = ipairs -- busted hides the globals from the pass
    local tree = usage(function(d)
      local total = 0
      for _, item in ipairs(d.items) do
        total = total + item.price * #item.name
      end
      return { total = total }
    end, 1, true)
    assert.is_truthy(tree.children.items.scanned)
    assert.is_false(paths.may_change(tree))
  end)

  it("needs all of a value that it cannot follow", function()
    assert.equal("all", uses "other(d) return d")
    assert.equal("all", uses "return d[other]")
    assert.equal("all", uses "for _, value in pairs(d) do value.x = 1 end return d")
    assert.equal("all", uses "for _, value in pairs(d) do d.n = other + value end return d")
    assert.equal("all", uses "return { d }")
    assert.equal("all", uses "other = d")
    assert.equal("all", uses "return (function() return d end)()")
    assert.equal("all", uses "local type = other return type(d)")
    assert.equal("all", uses "return select(2, debug.getlocal(1, 1))")
    assert.equal("a / ", uses "local b = d.a other(b) return b.c")
  end)

  it(
    "needs all of it for C functions, varargs, and anything but a map that returns the doc",
    function()
      assert.is_true(usage(string.upper, 1, true).whole)
      assert.is_true(usage(function(...) return ... end, 1, true).whole)
      assert.is_true(usage(function(d) return d end, 1, false).whole)
      assert.is_nil(usage(function(d) return d end, 1, true).whole)
    end
  )

  it("needs all of it once the JIT has patched a loop", function()
    local body = "for _ = 1, 1000 do d.n = 1 end return d"
    assert.equal(" / n", uses(body))
    assert.equal("all", uses(body, function(fn) fn {} end))
  end)

  it("knows a result's keys only if the function made it and kept it to itself", function()
    local function keys(fn) return (select(2, usage(fn, 1, true))) end
    assert.same({ a = true, b = true }, keys(function(d) return { a = 1, b = d.b } end))
    assert.is_nil(keys(function(d) return d.a and { a = 1 } or d.b end))
    assert.is_nil(keys(function(d) return { a = 1, [d.key] = 2 } end))
    assert.is_nil(keys(function(d) return setmetatable({ a = 1 }, d) end))
  end)

  it(
    "comes to an end on a loop that walks down",
    function()
      assert.equal(
        ("next."):rep(7) .. "next / ",
        uses "local n = d while n do n = n.next end return d"
      )
    end
  )
end)
