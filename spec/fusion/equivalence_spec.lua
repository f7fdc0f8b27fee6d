local C = require("luastream.core").C
local Loop = require "luastream.fusion.loop"
local Survey = require "luastream.fusion.survey"
local alarm = require "luastream.engine.alarm"
local environment = require "luastream.engine.environment"
local ffi = require "ffi"
local ls = require "luastream"
local operation = require "luastream.fusion.operation"
local random = require "random"

local pick, chance = random.pick, random.chance

local function path()
  local text = pick { "d", "d", "d", "d", "u" }
  for _ = 1, pick { 1, 1, 1, 2, 2, 3 } do
    text = text .. "." .. random.key()
  end
  return text
end

--- `P` is a path, `E` an expression, `S` a statement and `R` a result. `H` is a helper, `A` its argument,
--- and `X` a statement that may replace one. `L` may be a list, and `V` uses its element.
local GRAMMAR = {
  E = {
    "P",
    "P",
    "P",
    "nil",
    "1",
    "2",
    "0.5",
    "'x'",
    "'\\xff'",
    "true",
    "false",
    "ls.null",
    "{}",
    "ls.array()",
    "u",
    "{ E, E }",
    "{ a = E }",
    "{ c = E, b = { a = E } }",
    "(P or E)",
    "(P and E)",
    "(P == E)",
    "(not P)",
    "type(P)",
    "(type(P) == 'table' and P or E)",
    "(type(P) == 'number' and P + 1)",
    "shared",
    "kept",
    "same(P)",
    "ls.json.encode(P)",
    "(P ~= nil)",
    "P[1]",
    "select(2, 0, P)",
    "H(A, A)",
    "(H(A))",
    "H(H(A, A))",
    "{ H(A) }",
  },
  S = {
    "P = E",
    "P = E",
    "P = E",
    "d.a = E",
    "d.b = E",
    "d.c = nil",
    "u = P or u",
    "u = E or d",
    "if P then S end",
    "if type(P) == 'table' then S else S end",
    "if type(u) == 'table' then u.a = E end",
    "for _ = 1, 2 do S end",
    "P, P = P, P",
    "d.a = {} d.a.b = E",
    "d.b = d.a if type(d.b) == 'table' then d.b.c = 9 end",
    "kept = E",
    "if type(P) == 'table' then n = n + #u end d.d = n",
    "for _, v in pairs(d) do if v == P then n = n + 1 end end d.d = n",
    "for _, v in pairs(P or {}) do if type(v) == 'table' and v.a then n = n + 1 end end d.c = n",
    "for _, v in ipairs(P) do if type(v) == 'number' then n = n + v end end d.b = n",
    "for k, v in next, d do if k == 'b' and type(v) == 'table' then u = v end end",
    "u = d['a' .. ''] or u",
    "new.b = E",
    "new.c = A",
    "new[1] = A",
    "d.d = new",
    "d.c = { b = A }",
    "new = { a = new, b = A }",
    "mark(new.b)",
    "if P then new[P] = 1 end",
    "if P then mark(new) end",
    "if P then u = new end",
    "mark(P)",
    "if type(u) == 'table' then for k in pairs(u) do u[k] = 1 end end",
    "while type(u) == 'table' and u.a and n < 12 do u, n = u.a, n + 1 end",
    "pcall(function() d.d = 1 end)",
    "pcall(function() n = n + 1 first(shared) end)",
    "local x = E pcall(function() mark(x) x = kept end) d.c = x",
    "do local x local function f() return function() mark(x) end end x = A f()() end",
    "if P == nil then return R end",
    "msg.key = type(P)",
    "if P == 1 then msg:reject(type(P)) end",
    "for _, v in ipairs(L) do if type(v) == 'table' then V end end",
    "for _, v in ipairs(L) do if type(v) == 'table' then V V end end",
    "for k, v in pairs(L) do if k == 2 or k == 'a' then d.d = v end end",
    "local l = L for i = 1, #l do local v = l[i] if type(v) == 'table' then V end end",
    "H(A, A)",
    "H(d)",
    "H(A, H(A))",
    "u = H(A, A) or u",
    "n, u = 0, select(2, H(A, A)) or u",
    "local x, y = H(A, A) if type(x) == 'table' then x.c = y end",
    "apply(H, A)",
    "for _, v in pairs(H(A) or {}) do if type(v) == 'table' then H(v) end end",
    "if P then X end H(d)",
  },
  L = { "(type(d.a) == 'table' and d.a or {})", "(type(d.b) == 'table' and d.b or {})", "d.a" },
  V = {
    "d.d = v.a",
    "d.c = type(v.b) .. type(v.c)",
    "if v.a == 1 or v.b == v.c then d.d = 1 end",
    "if type(v.a) == 'table' then d.d = v.a.b end",
    "if type(v.b) == 'table' then d.c = #v.b end",
    "d.d = type(v[1])",
    "mark(v.c)",
    "u = v.a or u",
    "v.a = E",
    "H(v)",
  },
  H = { "first", "second", "global", "M.field", "M.inner.field", "same", "look" },
  A = { "d", "d", "d", "u", "P", "P", "new", "E" },
  X = {
    "first = mark",
    "second, first = same, second",
    "global = mark",
    "look = mark",
    "M.field = mark",
    "M.inner = { field = mark }",
    "rawset(M.inner, 'field', mark)",
    "_G['glo' .. 'bal'] = mark",
    "pcall(function() first = mark end)",
    "replace(M)",
  },
  R = {
    "d",
    "d",
    "d",
    "d",
    "d",
    "d",
    "E",
    "{ a = E, d = E }",
    "ls.drop",
    "(P and d or E)",
    "{ b = E, c = 1 }",
    "new",
    "P",
    "{ a = d, b = P }",
    "{ P, { b = A } }",
    "H(d, A)",
    "d, H(A)",
  },
}

local function expand(text, depth)
  return (
    text:gsub("%f[%w][PESRHAXLV]%f[%W]", function(symbol)
      if symbol == "P" or (symbol == "E" and depth > 2) then return path() end
      if symbol == "A" and depth > 3 then return "d" end
      return depth > 3 and symbol == "S" and "u = u" or expand(pick(GRAMMAR[symbol]), depth + 1)
    end)
  )
end

local PRELUDE = [[
local ls, shared, kept, depth = ..., { b = { c = 1 } }, nil, 0
local M, look, first, second = { inner = {} }, type, nil, nil
local msg = { reject = function() end }
local function same(value) return value end
local function mark(value) if type(value) == "table" then value.d = "marked" end end
local function apply(fn, value) return fn(value) end
local function replace(module) module.field = mark end]]

--- The count of calls ends recursion.
local HELPER = [[
function %s(%s) depth = depth + 1 if type(d) ~= "table" or depth > 20 then return u end
  local n, new = 0, { a = 1 }; u = u or d; %s; return %s end]]

local STEP = "function(d, msg) depth = 0 local u, n, new = d, 0, { a = 1 }; %s; return %s end,"

local function statements(most) return expand(("S; "):rep(math.random(0, most)) .. "u = u", 0) end

--- A script that returns its steps, and their roles.
local function random_script()
  local lines, roles = { PRELUDE }, {}
  for _, name in ipairs { "first", "second", "global", "M.field", "M.inner.field" } do
    local parameters = pick { "d, u", "d, u", "d, u", "u, d", "d, u, ..." }
    local result = expand(pick { "R", "R", "u", "P", "" }, 1)
    lines[#lines + 1] = HELPER:format(name, parameters, statements(2), result)
  end
  lines[#lines + 1] = "return {"
  for i = 1, pick { 1, 1, 2, 2, 3, 4 } do
    roles[i] = pick { "map", "map", "map", "map", "filter", "key" }
    local result = ({ filter = "P ~= 2 and (E or d)", key = "type((E))", map = "R" })[roles[i]]
    lines[#lines + 1] = STEP:format(statements(3), expand(result, 0))
  end
  if chance(0.15) then
    roles[#roles + 1] = "expand"
    lines[#lines + 1] = STEP:format(statements(1), expand(pick { "{ E, E }", "R", "P", "L" }, 0))
  end
  local source = table.concat(lines, "\n") .. "}"
  return chance(0.2) and alarm.instrument(source) or source, roles
end

---@return luastream.Operation[]
---@return table globals
local function analyse(source, roles)
  local globals, operations = environment.new("script.lua", {}), {}
  globals[alarm.NAME] = function() end
  local steps = assert(load(source, "=script", "t", globals))(ls)
  local survey = Survey.new(steps)
  for i, role in ipairs(roles) do
    operations[i] = operation.analyse({ role = role, fn = steps[i] }, { id = i }, survey)
  end
  return operations, globals
end

--- Each result as a line. Which of several faults a failure names may differ, so only its kind counts.
local function run(loop, documents)
  local batch, lines = C.ls_batch_new(nil, 0), {}
  for _, document in ipairs(documents) do
    C.ls_batch_add_value(batch, nil, C.LS_JSON, document, #document)
  end
  local cursor = C.ls_cursor_new(batch, 2 ^ 16)
  loop:advance(cursor)
  for i = 0, cursor.out.count - 1 do
    local record = cursor.out.records[i]
    lines[i + 1] = record.failure ~= nil and "failure " .. record.failure.kind
      or ("%d %s %s %s"):format(
        record.kind,
        record.piece,
        require("luastream.core").text(record.envelope.key),
        ffi.string(record.data, record.length)
      )
  end
  C.ls_batch_settle(cursor.out)
  C.ls_cursor_free(cursor)
  C.ls_batch_settle(batch)
  return lines
end

describe("partial tables and shape encoders", function()
  it("give the bytes that full tables give, for random steps on random documents", function()
    local partial_cases, helper_cases, results = 0, 0, 0
    random.cases(tonumber(os.getenv "LUASTREAM_CASES") or 1500, function()
      local documents, source, roles = {}, random_script()
      for i = 1, chance(0.02) and 400 or 20 do -- the longer ones are compiled
        documents[i] = random.document()
      end
      local expected = run(Loop.new(analyse(source, roles), true), documents)
      local operations = analyse(source, roles)
      local found = run(Loop.new(operations), documents)
      for i = 1, math.max(#expected, #found) do
        if expected[i] ~= found[i] then
          local report = "%s\n%s\nresult %d is\n%s\nbut should be\n%s"
          error(report:format(source, table.concat(roles, " "), i, found[i], expected[i]))
        end
        results = results + (found[i]:find "^failure" and 0 or 1)
      end
      if not operations[1].uses.whole then
        partial_cases = partial_cases + 1
        helper_cases = helper_cases + (operations[1].bindings and 1 or 0)
      end
    end)
    assert.is_true(
      partial_cases > 600 and helper_cases > 150 and results > 7500,
      ("the cases hardly exercise the fast path: %d, %d and %d"):format(
        partial_cases,
        helper_cases,
        results
      )
    )
  end)

  it("count the nesting of what is only moved", function()
    local source = "return { function(d) return { a = { d.a } } end }"
    local function nested(depth) return '{"a":' .. ("["):rep(depth) .. ("]"):rep(depth) .. "}" end
    local documents = { nested(250), nested(510), nested(511) }
    local operations = analyse(source, { "map" })
    assert.is_true(operations[1].uses.children.a.moved)
    local found = run(Loop.new(operations), documents)
    assert.same(run(Loop.new(operations, true), documents), found)
    assert.matches("^0", found[2])
    assert.matches("^failure", found[3])
  end)

  it("give way to full tables when code outside the plan replaces a helper", function()
    local source = "function edit(d) d.a = 1 end return { function(d) edit(d) return d end }"
    local operations, globals = analyse(source, { "map" })
    local loop = Loop.new(operations)
    assert.is_nil(operations[1].uses.whole)
    assert.matches('{"b":2,"a":1}', run(loop, { '{"b":2}' })[1], 1, true)
    function globals.edit(doc) doc.c = doc.b end
    assert.matches('{"b":2,"c":2}', run(loop, { '{"b":2}' })[1], 1, true)
  end)
end)
