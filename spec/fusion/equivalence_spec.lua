local C = require("luastream.core").C
local Loop = require "luastream.fusion.loop"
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

--- `P` is a path, `E` an expression and `S` a statement.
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
    "if P then new[P] = 1 end",
    "if P then mark(new) end",
    "if P then u = new end",
    "mark(P)",
    "if type(u) == 'table' then for k in pairs(u) do u[k] = 1 end end",
    "while type(u) == 'table' and u.a and n < 12 do u, n = u.a, n + 1 end",
    "pcall(function() d.d = 1 end)",
    "if P == nil then return R end",
    "msg.key = type(P)",
    "if P == 1 then msg:reject(type(P)) end",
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
  },
}

local function expand(text, depth)
  return (
    text:gsub("%f[%w][PESR]%f[%W]", function(symbol)
      if symbol == "P" or (symbol == "E" and depth > 2) then return path() end
      return depth > 3 and symbol == "S" and "u = u" or expand(pick(GRAMMAR[symbol]), depth + 1)
    end)
  )
end

local STEP = [[
local ls, shared, kept = ..., { b = { c = 1 } }, nil
local function same(value) return value end
local function mark(value) if type(value) == "table" then value.d = "marked" end end
return function(d, msg) local u, n, new = d, 0, { a = 1 }; %s; return %s end]]

local function random_steps()
  local steps = {}
  for i = 1, pick { 1, 1, 2, 2, 3, 4 } do
    local role = pick { "map", "map", "map", "map", "filter", "key" }
    local result = role == "filter" and "P ~= 2 and (E or true)"
      or role == "key" and "type(E)"
      or "R"
    steps[i] = {
      role = role,
      source = STEP:format(expand(("S; "):rep(math.random(0, 3)) .. "u = u", 0), expand(result, 0)),
    }
  end
  if chance(0.15) then
    steps[#steps + 1] =
      { role = "expand", source = STEP:format("u = u", expand(pick { "{ E, E }", "R" }, 0)) }
  end
  return steps
end

--- Each result as a line. Which of several faults a failure names may differ, so only its kind counts.
local function run(steps, documents, full_tables)
  local operations, lines = {}, {}
  for i, step in ipairs(steps) do
    operations[i] = operation.analyse(
      { role = step.role, fn = assert(loadstring(step.source))(ls) },
      { id = i }
    )
  end
  local batch = C.ls_batch_new(nil, 0)
  for _, document in ipairs(documents) do
    C.ls_batch_add_value(batch, nil, C.LS_JSON, document, #document)
  end
  local cursor = C.ls_cursor_new(batch, 2 ^ 16)
  Loop.new(operations, full_tables):advance(cursor)
  for i = 0, cursor.out.count - 1 do
    local record = cursor.out.records[i]
    lines[i + 1] = record.failure ~= nil and "failure " .. record.failure.kind
      or ("%d %s %s"):format(
        record.kind,
        require("luastream.core").text(record.envelope.key),
        ffi.string(record.data, record.length)
      )
  end
  C.ls_batch_settle(cursor.out)
  C.ls_cursor_free(cursor)
  C.ls_batch_settle(batch)
  return lines, operations
end

describe("partial tables and shape encoders", function()
  it("give the bytes that full tables give, for random steps on random documents", function()
    local partial_cases, results = 0, 0
    random.cases(tonumber(os.getenv "LUASTREAM_CASES") or 1500, function()
      local steps, documents = random_steps(), {}
      for i = 1, chance(0.02) and 400 or 20 do -- the longer ones are compiled
        documents[i] = random.document()
      end
      local expected = run(steps, documents, true)
      local found, operations = run(steps, documents, false)
      for i = 1, math.max(#expected, #found) do
        if expected[i] ~= found[i] then
          local sources = {}
          for n, step in ipairs(steps) do
            sources[n] = step.role .. " " .. step.source:match "return function.*"
          end
          error(
            ("%s\nresult %d is\n%s\nbut should be\n%s"):format(
              table.concat(sources, "\n"),
              i,
              found[i],
              expected[i]
            )
          )
        end
        results = results + (found[i]:find "^failure" and 0 or 1)
      end
      partial_cases = partial_cases + (operations[1].uses.whole and 0 or 1)
    end)
    assert.is_true(
      partial_cases > 750 and results > 7500,
      "the cases hardly exercise the fast path"
    )
  end)
end)
