--- What each opcode does with the values in a function's registers, as far as the bytecode pass
--- cares. A register holds a set of what its value may be: paths, and the marks below.
local bytecode = require "luastream.fusion.bytecode"
local ffi = require "ffi"
local paths = require "luastream.fusion.paths"
local util = require "jit.util"

local OTHER, SCALAR = "other", "scalar"
--- The functions that neither change nor keep their argument.
local TYPE, PAIRS, NEXT = "type", "pairs", "next"
local MARKS = { [type] = TYPE, [pairs] = PAIRS, [ipairs] = PAIRS, [next] = NEXT }
local UNKNOWN = { [OTHER] = true }

--- A loop that walks down a document would make paths without end.
local MOST_DEPTH = 8
local FIRST_ARGUMENT = ffi.abi "gc64" and 2 or 1

---@alias luastream.Values table<luastream.Paths|string, true> shared, so never changed

---@class luastream.Flow
---@field registers table<integer, luastream.Values> at one instruction; unknown ones are absent
---@field fn function
---@field root luastream.Paths
---@field may_return boolean
---@field literals table<luastream.Instruction, luastream.Paths> the tables that it makes, followed alike
---@field returned luastream.Values
local Flow = { OTHER = OTHER, UNKNOWN = UNKNOWN }
Flow.__index = Flow

---@param visit fun(path: luastream.Paths)
function Flow:each_path(register, visit)
  for value in pairs(self.registers[register] or UNKNOWN) do
    if type(value) == "table" then visit(value) end
  end
end

--- Whether a register holds nothing but `mark`.
function Flow:is(register, mark)
  local values = self.registers[register] or UNKNOWN
  return values[mark] and not next(values, (next(values)))
end

--- A change to something inside a scanned value may be a change to any of it.
---@param path luastream.Paths
local function make_whole(path) (path.inside or path).whole = true end

--- The registers' values go where they cannot be followed.
function Flow:escape(first, last)
  for register = first, last or first do
    self:each_path(register, make_whole)
  end
end

local function mark_tested(path) path.tested = true end

function Flow:test(register) self:each_path(register, mark_tested) end

function Flow:forget(first, last)
  for register in pairs(self.registers) do
    if register >= first and register <= (last or first) then self.registers[register] = nil end
  end
end

--- What is found in a register's values, by `find` for each path. Of other values nothing is known.
---@param find fun(path: luastream.Paths): luastream.Paths
---@return luastream.Values
function Flow:within(register, find)
  local found = {}
  for value in pairs(self.registers[register] or UNKNOWN) do
    found[type(value) == "table" and not value.is_literal and (value.inside and value or find(value)) or OTHER] =
      true
  end
  return found
end

--- Marks a path as read throughout, and returns what stands for anything inside it.
---@param path luastream.Paths
local function scan(path)
  path.scanned = path.scanned or { inside = path }
  return path.scanned
end

--- An operator looks at its operands. An unknown one may have a metamethod that does more.
---@param ... integer registers
---@return luastream.Values result
function Flow:operate(...)
  local is_plain = true
  for _, register in ipairs { ... } do
    for value in pairs(self.registers[register] or UNKNOWN) do
      is_plain = is_plain and value ~= OTHER and not (type(value) == "table" and value.is_literal)
    end
  end
  for _, register in ipairs { ... } do
    self:each_path(register, function(path)
      if not is_plain or not path.inside then make_whole(path) end
    end)
  end
  return is_plain and { [SCALAR] = true } or UNKNOWN
end

function Flow:load(register, value)
  self.registers[register] = type(value) == "function"
      and MARKS[value]
      and { [MARKS[value]] = true }
    or nil
end

---@param starts_loop? boolean it has one argument, and three results
function Flow:call(base, argument_count, starts_loop)
  local first = base + FIRST_ARGUMENT
  local iterated = starts_loop and self:is(base, PAIRS) and (self.registers[first] or UNKNOWN)
  if not iterated and not self:is(base, TYPE) then
    self:escape(base)
    self:escape(first, first + argument_count - 1)
  end
  self:test(first)
  if iterated then self:within(first, scan) end
  self:forget(base, math.huge)
  if iterated then
    self.registers[base], self.registers[base + 1] = { [NEXT] = true }, iterated
  end
end

--- By opcode. A rule that returns true gives up on the function.
---@type table<string, fun(flow: luastream.Flow, i: luastream.Instruction): boolean?>
Flow.rules = {}

local function rule(names, effect)
  for name in names:gmatch "%S+" do
    Flow.rules[name] = effect
  end
end

rule("ISEQS ISNES ISEQN ISNEN ISEQP ISNEP", function(flow, i) flow:test(i.a) end)
rule("IST ISF ISTC ISFC", function(flow, i) flow:test(i.d) end)
rule("ISEQV ISNEV", function(flow, i)
  flow:test(i.a)
  flow:test(i.d)
end)
rule("NOT", function(flow, i)
  flow:test(i.d)
  flow.registers[i.a] = { [SCALAR] = true }
end)
rule("USETS USETN USETP UCLO JMP LOOP ISNEXT ITERL RET0", function() end)
rule("KSTR KSHORT KNUM KPRI", function(flow, i) flow.registers[i.a] = { [SCALAR] = true } end)
rule("KCDATA", function(flow, i) flow:forget(i.a) end)
rule("KNIL", function(flow, i) flow:forget(i.a, i.d) end)
rule("VARG", function(flow, i) flow:forget(i.a, math.huge) end)
rule("MOV", function(flow, i) flow.registers[i.a] = flow.registers[i.d] end)
rule("UGET", function(flow, i) flow:load(i.a, select(2, debug.getupvalue(flow.fn, i.d + 1))) end)
rule(
  "GGET",
  function(flow, i) flow:load(i.a, rawget(getfenv(flow.fn), bytecode.constant(flow.fn, i.d))) end
)

rule("USETV", function(flow, i) flow:escape(i.d) end)
rule("GSET", function(flow, i) flow:escape(i.a) end)
rule("TSETM", function(flow, i) flow:escape(i.a - 1) end)
rule("RET", function(flow, i) flow:escape(i.a, i.a + i.d - 2) end)
rule("RETM", function(flow, i) flow:escape(i.a, i.a + i.d - 1) end)
rule("CALL", function(flow, i) flow:call(i.a, i.c - 1, i.c == 2 and i.b == 4) end)
rule("CALLM", function(flow, i) flow:call(i.a, i.c) end)
rule("CALLT", function(flow, i) flow:call(i.a, i.d - 1) end)
rule("CALLMT", function(flow, i) flow:call(i.a, i.d) end)

rule("ISLT ISGE ISLE ISGT", function(flow, i) flow:operate(i.a, i.d) end)
rule("UNM", function(flow, i) flow.registers[i.a] = flow:operate(i.d) end)
rule(
  "ADDVN SUBVN MULVN DIVVN MODVN ADDNV SUBNV MULNV DIVNV MODNV",
  function(flow, i) flow.registers[i.a] = flow:operate(i.b) end
)
rule(
  "ADDVV SUBVV MULVV DIVVV MODVV POW",
  function(flow, i) flow.registers[i.a] = flow:operate(i.b, i.c) end
)

rule("CAT", function(flow, i)
  flow:escape(i.b, i.c)
  flow:forget(i.a)
end)

rule(
  "LEN",
  function(flow, i)
    flow.registers[i.a] = flow:within(i.d, scan)[OTHER] and UNKNOWN or { [SCALAR] = true }
  end
)

rule("FORI FORL", function(flow, i)
  flow:escape(i.a, i.a + 2)
  flow:forget(i.a, i.a + 2)
  flow.registers[i.a + 3] = { [SCALAR] = true }
end)

rule("ITERC ITERN", function(flow, i)
  local values = flow:is(i.a - 3, NEXT) and flow:within(i.a - 2, scan) or nil
  flow:escape(values and i.a - 1 or i.a - 3, i.a - 1)
  flow:forget(i.a, math.huge)
  flow.registers[i.a + 1] = values
end)

--- A closure may have captured any register.
rule("FNEW", function(flow, i)
  flow:forget(i.a)
  return util.funcinfo(bytecode.constant(flow.fn, i.d)).upvalues > 0
end)

rule("TGETB TGETV", function(flow, i)
  if i.op == "TGETV" then flow:escape(i.c) end
  flow.registers[i.a] = flow:within(i.b, scan)
end)

rule("TGETS", function(flow, i)
  flow.registers[i.a] = flow:within(i.b, function(path)
    path.whole = path.whole or path.depth == MOST_DEPTH or nil
    local field = path.depth == MOST_DEPTH and path
      or paths.child(path, bytecode.constant(flow.fn, i.c))
    field.read = true
    return field
  end)
end)

rule("TSETB TSETV", function(flow, i)
  flow:escape(i.a)
  flow:escape(i.b)
  if i.op == "TSETV" then flow:escape(i.c) end
end)

rule("TSETS", function(flow, i)
  flow:escape(i.a)
  flow:each_path(i.b, function(path)
    if path.inside then return make_whole(path) end
    paths.child(path, bytecode.constant(flow.fn, i.c)).written = true
  end)
end)

rule("TNEW TDUP", function(flow, i)
  local literal = flow.literals[i] or paths.root()
  for name in pairs(i.op == "TDUP" and bytecode.constant(flow.fn, i.d) or {}) do
    if type(name) == "string" then paths.child(literal, name).written = true end
    literal.whole = literal.whole or type(name) ~= "string"
  end
  flow.literals[i], flow.registers[i.a], literal.is_literal = literal, { [literal] = true }, true
end)

rule("RET1", function(flow, i)
  for value in pairs(flow.registers[i.a] or UNKNOWN) do
    flow.returned[value] = true
  end
  flow:each_path(i.a, function(path)
    if not path.is_literal and (path ~= flow.root or not flow.may_return) then make_whole(path) end
  end)
end)

return Flow
