--- What each opcode does with the values in a function's registers, as far as the bytecode pass
--- cares. A register holds a set of what its value may be: paths, functions of the script's, and the
--- marks below.
local bytecode = require "luastream.fusion.bytecode"
local ffi = require "ffi"
local paths = require "luastream.fusion.paths"

local OTHER, SCALAR, NOTHING = "other", "scalar", "nothing"
--- The functions that neither change nor keep their argument.
local TYPE, PAIRS, NEXT = "type", "pairs", "next"
local MARKS = { [type] = TYPE, [pairs] = PAIRS, [ipairs] = PAIRS, [next] = NEXT }
local make_whole, scan = paths.make_whole, paths.scan
local UNKNOWN = { [OTHER] = true }

--- A loop that walks down a document would make paths without end.
local MOST_DEPTH = 8
local FIRST_ARGUMENT = ffi.abi "gc64" and 2 or 1

---@alias luastream.Values table<luastream.Paths|function|string, true> shared, so never changed

---@class luastream.Flow
---@field registers table<integer, luastream.Values> at one instruction; unknown ones are absent
---@field fn function
---@field pass luastream.Pass
---@field returned luastream.Values its first result; any others escape
local Flow = { NOTHING = NOTHING, UNKNOWN = UNKNOWN }
Flow.__index = Flow

---@param visit fun(path: luastream.Paths)
function Flow:each_path(register, visit)
  for value in pairs(self.registers[register] or UNKNOWN) do
    if type(value) == "table" then visit(value) end
  end
end

--- What a register holds, if that is one thing for certain.
function Flow:only(register)
  local values = self.registers[register] or UNKNOWN
  return not next(values, (next(values))) and next(values) or nil
end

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
---@param find fun(path: luastream.Paths): table
---@return luastream.Values
function Flow:within(register, find)
  local found = {}
  for value in pairs(self.registers[register] or UNKNOWN) do
    if type(value) == "table" and value.is_literal then value.is_looked_into = true end
    found[type(value) == "table" and not value.is_literal and find(value) or OTHER] = true
  end
  return found
end

--- Puts the values of one register in the tables of another, in the field that `field_of` gives for each.
---@param field_of fun(path: luastream.Paths): luastream.Paths? nil if it cannot be followed
function Flow:store(register, tables, field_of)
  for holder in pairs(self.registers[tables] or UNKNOWN) do
    local field = type(holder) == "table" and not holder.inside and field_of(holder)
    if type(holder) == "table" and not field then make_whole(holder) end
    self:each_path(register, function(path)
      if not field or path.inside then return make_whole(path) end
      self.pass.moves:add(path, field)
    end)
  end
end

--- An operator looks at its operands. An unknown one may have a metamethod that does more.
---@param ... integer registers
---@return luastream.Values result
function Flow:operate(...)
  local is_plain = true
  for _, register in ipairs { ... } do
    for value in pairs(self.registers[register] or UNKNOWN) do
      is_plain = is_plain and (value == SCALAR or type(value) == "table" and not value.is_literal)
    end
  end
  for _, register in ipairs { ... } do
    self:each_path(register, function(path)
      if not is_plain or not path.inside then make_whole(path) end
    end)
  end
  return is_plain and { [SCALAR] = true } or UNKNOWN
end

--- Loads an upvalue or a global.
---@param i luastream.Instruction
---@param holder function|table
---@param key integer|string
function Flow:load(i, holder, key, value)
  local mark = type(value) == "function" and MARKS[value]
  self.registers[i.a] = mark and not self.pass.survey:is_assigned(holder, key) and { [mark] = true }
    or self.pass:helper_at(self.fn, i.pc)
end

--- Follows a call into a helper that gets a path. Returns its first result, or nil if it cannot.
---@return luastream.Values?
function Flow:enter(base, argument_count)
  local helper, arguments, gets_path = self:only(base), {}, false
  if type(helper) ~= "function" then return nil end
  for parameter = 0, argument_count - 1 do
    local register = base + FIRST_ARGUMENT + parameter
    arguments[parameter] = self.registers[register]
    -- Which steps see the doc shapes the plan, so it must not depend on what can be followed.
    self:each_path(register, function(path)
      gets_path, path.tested = true, true
    end)
  end
  return gets_path and self.pass:follow_call(helper, arguments) or nil
end

function Flow:give_back(register)
  for value in pairs(self.registers[register] or UNKNOWN) do
    self.returned[value] = true
  end
end

---@param starts_loop? boolean it has one argument, and three results
function Flow:call(base, argument_count, starts_loop)
  local first = base + FIRST_ARGUMENT
  local iterated = starts_loop and self:only(base) == PAIRS and (self.registers[first] or UNKNOWN)
  local result = self:enter(base, argument_count)
  if not (result or iterated or self:only(base) == TYPE) then
    self:escape(base)
    self:escape(first, first + argument_count - 1)
  end
  self:test(first)
  if iterated then self:within(first, scan) end
  self:forget(base, math.huge)
  self.registers[base] = result
  if iterated then
    self.registers[base], self.registers[base + 1] = { [NEXT] = true }, iterated
  end
end

--- By opcode.
---@type table<string, fun(flow: luastream.Flow, i: luastream.Instruction)>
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
rule("USETS USETN USETP UCLO JMP LOOP ISNEXT ITERL", function() end)
rule("KSTR KSHORT KNUM KPRI", function(flow, i) flow.registers[i.a] = { [SCALAR] = true } end)
rule("KCDATA FNEW", function(flow, i) flow:forget(i.a) end)
rule("KNIL", function(flow, i) flow:forget(i.a, i.d) end)
rule("VARG", function(flow, i) flow:forget(i.a, math.huge) end)
rule("MOV", function(flow, i) flow.registers[i.a] = flow.registers[i.d] end)
rule(
  "UGET",
  function(flow, i) flow:load(i, flow.fn, i.d + 1, select(2, debug.getupvalue(flow.fn, i.d + 1))) end
)
rule("GGET", function(flow, i)
  local globals, name = getfenv(flow.fn), bytecode.constant(flow.fn, i.d)
  flow:load(i, globals, name, rawget(globals, name))
end)

rule("USETV", function(flow, i) flow:escape(i.d) end)
rule("GSET", function(flow, i) flow:escape(i.a) end)

-- An opcode with an M also takes all the results of a call. Only the first of those can be a path.
rule("TSETM", function(flow, i) flow:escape(i.a - 1, i.a) end)
rule("CALL", function(flow, i) flow:call(i.a, i.c - 1, i.c == 2 and i.b == 4) end)
rule("CALLM", function(flow, i) flow:call(i.a, i.c + 1, i.c == 0 and i.b == 4) end)

rule("CALLT CALLMT", function(flow, i)
  flow:call(i.a, i.op == "CALLT" and i.d - 1 or i.d + 1)
  flow:give_back(i.a)
end)

rule("RET0", function(flow) flow.returned[NOTHING] = true end)
rule("RET1 RET RETM", function(flow, i)
  flow:give_back(i.a)
  flow:escape(i.a + 1, i.a + (i.op == "RETM" and i.d or i.d - 2))
end)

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
  local values = flow:only(i.a - 3) == NEXT and flow:within(i.a - 2, scan) or nil
  flow:escape(values and i.a - 1 or i.a - 3, i.a - 1)
  flow:forget(i.a, math.huge)
  flow.registers[i.a + 1] = values
end)

rule("TGETB TGETV", function(flow, i)
  if i.op == "TGETV" then flow:escape(i.c) end
  flow.registers[i.a] = flow:within(i.b, scan)
end)

---@param path luastream.Paths
---@param name string
---@return table
local function read_field(path, name)
  if path.inside then return paths.member(scan(path.inside), name) end
  if path.depth == MOST_DEPTH then make_whole(path) end
  local field = path.depth == MOST_DEPTH and path or paths.child(path, name)
  field.read = true
  return field
end

rule("TGETS", function(flow, i)
  local name = bytecode.constant(flow.fn, i.c)
  flow.registers[i.a] = flow.pass:helper_at(flow.fn, i.pc)
    or flow:within(i.b, function(path) return read_field(path, name) end)
end)

rule("TSETB TSETV", function(flow, i)
  if i.op == "TSETV" then flow:escape(i.c) end
  flow:store(i.a, i.b, function(path)
    path.has_positions = true
    return path.is_literal and paths.child(path, "") or nil
  end)
end)

rule("TSETS", function(flow, i)
  flow:store(i.a, i.b, function(path)
    local field = paths.child(path, bytecode.constant(flow.fn, i.c))
    field.written = true
    return field
  end)
end)

rule("TNEW TDUP", function(flow, i)
  local literal = flow.pass.literals[i] or paths.root()
  for name in pairs(i.op == "TDUP" and bytecode.constant(flow.fn, i.d) or {}) do
    if type(name) == "string" then paths.child(literal, name).written = true end
    literal.has_positions = literal.has_positions or type(name) ~= "string"
  end
  flow.pass.literals[i], flow.registers[i.a], literal.is_literal =
    literal, { [literal] = true }, true
end)

return Flow
