local Survey = require "luastream.fusion.survey"
local alarm = require "luastream.engine.alarm"
local environment = require "luastream.engine.environment"
local paths = require "luastream.fusion.paths"

local function usage(fn, parameter, may_return)
  local how = { survey = Survey.new { fn }, may_return = may_return, follows_calls = true }
  return require "luastream.fusion.usage"(fn, parameter, how)
end

local function describe_tree(tree)
  if tree.whole then return "all" end
  local read, written = paths.list(tree)
  return table.concat(read, " ") .. " / " .. table.concat(written, " ")
end

--- What a map with this body uses, as "reads / writes".
local function uses(body, warm_up)
  local fn =
    assert(loadstring("local other = ... return function(d, msg) " .. body .. " end"))(print)
  if warm_up then warm_up(fn) end
  return describe_tree(usage(fn, 1, true))
end

--- The same, after some definitions. It must not matter whether a server has added its checks.
local function uses_after(definitions, body)
  local source, found = ("%s return function(d) %s end"):format(definitions, body), {}
  for i, text in ipairs { source, alarm.instrument(source) } do
    local globals = environment.new("script.lua", {})
    globals[alarm.NAME] = alarm.check
    found[i] = describe_tree(usage(assert(load(text, "=script", "t", globals))(), 1, true))
  end
  assert.equal(found[1], found[2])
  return found[1]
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

  it("outlines a list of whose elements only members are used", function()
    local function can_outline(body)
      local source =
        "local ipairs = ... return function(d) for _, item in ipairs(d.items) do %s end end"
      return paths.can_outline(
        usage(assert(loadstring(source:format(body)))(ipairs), 1).children.items
      )
    end
    assert.is_true(can_outline "d.n = item.price * 2 d.s = item.sku:lower()")
    assert.is_false(can_outline "d.n = #item.tags")
    assert.is_false(can_outline "d.copy = d.items")
    assert.is_false(can_outline "d.items.n = 1")
  end)

  it("needs all of just what a closure captures", function()
    assert.equal(" / n", uses "d.n = other(function() return other end) return d")
    assert.equal("a / n", uses "local a = d.a d.n = other(function() return a.b end) return d")
    assert.equal("all", uses "local u other(function() return function() return u end end) u = d")
  end)

  it("finds what is only moved into the result", function()
    local function is_moved(body)
      local fn =
        assert(loadstring("local other = ... return function(d) " .. body .. " end"))(print)
      local how = { survey = Survey.new { fn }, may_return = true, result = "encoded" }
      local tree = require "luastream.fusion.usage"(fn, 1, how)
      return not tree.whole and tree.children.a.moved and not tree.children.a.whole or false
    end
    assert.is_true(is_moved "return d.a")
    assert.is_true(is_moved "return { { b = d.a }, 1 }")
    assert.is_true(is_moved "d.b, d.a = d.a, nil return d")
    assert.is_false(is_moved "d.b = d.a d.b.x = 1 return d")
    assert.is_false(is_moved "d.b = other d.b.c = d.a return d")
    assert.is_false(is_moved "local t = { d.a } t[1].x = 1 return t")
    assert.is_false(is_moved "local t = { b = d.a } other({ t }) return t")
    assert.is_false(is_moved "local t = { b = d.a } for _ = 1, 600 do t = { t } end return t")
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

describe("the bytecode pass, at a call,", function()
  local SET = "local function set(t) t.x = t.y return t end"

  it("follows arguments, results, nested helpers and tail calls", function()
    assert.equal("y / x", uses_after(SET, "set(d) return d"))
    assert.equal("y / x", uses_after(SET, "return set(set(d))"))
    assert.equal("a.y / a.x a.z", uses_after(SET, "set(d.a).z = 1 return d"))
    local outer = SET .. " local function outer(n, t) return set(t.a), n end"
    assert.equal("a.y / a.x", uses_after(outer, "outer(1, d) return d"))
    local apply = SET .. " local function apply(f, t) return f(t) end"
    assert.equal("y / x", uses_after(apply, "return apply(set, d)"))
  end)

  it("finds globals, fields of modules, and locals that were declared first", function()
    assert.equal(" / x", uses_after("function set(t) t.x = 1 end", "set(d) return d"))
    assert.equal(" / x", uses_after("local f function f(t) t.x = 1 end", "f(d) return d"))
    local module = "local M = { inner = {} } function M.inner.set(t) t.x = 1 end"
    assert.equal(" / x", uses_after(module, "M.inner.set(d) return d"))
  end)

  it("needs all of it if the helper keeps it, recurs or takes varargs", function()
    assert.equal("all", uses_after("local k local function f(t) k = t end", "f(d) return d"))
    assert.equal("all", uses_after("local function f(t) return 1, t end", "f(d) return d"))
    assert.equal("all", uses_after("local function f(t) return t.a and f(t) end", "f(d) return d"))
    assert.equal("all", uses_after("local function f(...) end", "f(d) return d"))
    assert.equal("all", uses_after(SET, "return { set(d) }"))
  end)

  it("needs all of it if any code could replace the helper", function()
    local definitions = SET .. " local M = { set = set } global = set"
    for _, body in ipairs {
      "set(d) set = print",
      "set(d) swap()",
      "global(d) global = print",
      "global(d) _G[d.name] = print",
      "M.set(d) M.set = print",
      "M.set(d) rawset(M, d.name, print)",
      "(d.a or M).set(d)",
      "set(d) debug.setupvalue(swap, 1, print)",
      "global(d) loadstring(d.code)()",
    } do
      local swap = " local function swap() pcall(function() set = print end) end"
      assert.equal("all", uses_after(definitions .. swap, body .. " return d"), body)
    end
    assert.equal("all", uses_after("local look = type", "look(d) look = print return d"))
  end)
end)
