--- The bytecode pass: finds which fields of one parameter a function reads and writes. It follows
--- access by constant names; any other use of a value means all of it, and so does any opcode that
--- is not listed here. It may only ever cost speed.
local bytecode = require "luastream.fusion.bytecode"
local ffi = require "ffi"
local paths = require "luastream.fusion.paths"
local util = require "jit.util"

--- A register holds a set: the paths that it may be, and these marks for other values.
local OTHER, LOOKS_ONLY = "other", "looks only"
local UNKNOWN = { [OTHER] = true }

--- A loop that walks down a document would make paths without end.
local MOST_DEPTH, MOST_STEPS = 8, 20000
local FIRST_ARGUMENT = ffi.abi "gc64" and 2 or 1
local SEES_LOCALS = { [debug.getlocal] = true }

---@class luastream.Flow the registers at one instruction
---@field registers table<integer, table<luastream.Paths|string, true>>
---@field fn function
---@field root luastream.Paths
---@field may_return boolean
---@field literals table<luastream.Instruction, luastream.Paths> the tables that it makes, followed alike
---@field returned table<luastream.Paths|string, true>
local Flow = {}
Flow.__index = Flow

---@param visit fun(path: luastream.Paths)
function Flow:each_path(register, visit)
  for value in pairs(self.registers[register] or UNKNOWN) do
    if type(value) == "table" then visit(value) end
  end
end

local function make_whole(path) path.whole = true end

function Flow:use(first, last)
  for register = first, last or first do
    self:each_path(register, make_whole)
  end
end

function Flow:forget(first, last)
  for register in pairs(self.registers) do
    if register >= first and register <= (last or first) then self.registers[register] = nil end
  end
end

--- `type(value)` is the one call that needs nothing inside its argument.
function Flow:load(register, value)
  self.registers[register] = rawequal(value, type) and { [LOOKS_ONLY] = true } or nil
end

function Flow:call(base, argument_count)
  local callee = self.registers[base] or UNKNOWN
  if not callee[LOOKS_ONLY] or next(callee, (next(callee))) then
    self:use(base)
    self:use(base + FIRST_ARGUMENT, base + FIRST_ARGUMENT + argument_count - 1)
  end
  self:forget(base, math.huge)
end

--- What each opcode does to the registers. A rule that returns true gives up on the function.
---@type table<string, fun(flow: luastream.Flow, i: luastream.Instruction): boolean?>
local rules = {}

local function rule(names, effect)
  for name in names:gmatch "%S+" do
    rules[name] = effect
  end
end

rule("ISEQV ISNEV ISEQS ISNES ISEQN ISNEN ISEQP ISNEP IST ISF ISTC ISFC", function() end)
rule("USETS USETN USETP UCLO JMP LOOP ISNEXT ITERL RET0", function() end)
rule("NOT KSTR KCDATA KSHORT KNUM KPRI", function(flow, i) flow:forget(i.a) end)
rule("KNIL", function(flow, i) flow:forget(i.a, i.d) end)
rule("VARG", function(flow, i) flow:forget(i.a, math.huge) end)
rule("MOV", function(flow, i) flow.registers[i.a] = flow.registers[i.d] end)
rule("TSETM", function(flow, i) flow:use(i.a - 1) end)
rule("USETV", function(flow, i) flow:use(i.d) end)
rule("GSET", function(flow, i) flow:use(i.a) end)
rule("CALL", function(flow, i) flow:call(i.a, i.c - 1) end)
rule("CALLM", function(flow, i) flow:call(i.a, i.c) end)
rule("CALLT", function(flow, i) flow:call(i.a, i.d - 1) end)
rule("CALLMT", function(flow, i) flow:call(i.a, i.d) end)
rule("RET", function(flow, i) flow:use(i.a, i.a + i.d - 2) end)
rule("RETM", function(flow, i) flow:use(i.a, i.a + i.d - 1) end)
rule("UGET", function(flow, i) flow:load(i.a, select(2, debug.getupvalue(flow.fn, i.d + 1))) end)
rule(
  "GGET",
  function(flow, i) flow:load(i.a, rawget(getfenv(flow.fn), bytecode.constant(flow.fn, i.d))) end
)

--- Rules for opcodes that use some operands, and then may overwrite register A.
local function uses(operands, overwrites)
  return function(flow, i)
    for operand in operands:gmatch "." do
      flow:use(i[operand])
    end
    if overwrites then flow:forget(i.a) end
  end
end

rule("ISLT ISGE ISLE ISGT", uses "ad")
rule("TSETB", uses "ab")
rule("TSETV", uses "abc")
rule("UNM LEN", uses("d", true))
rule("ADDVN SUBVN MULVN DIVVN MODVN ADDNV SUBNV MULNV DIVNV MODNV TGETB", uses("b", true))
rule("ADDVV SUBVV MULVV DIVVV MODVV POW TGETV", uses("bc", true))

rule("CAT", function(flow, i)
  flow:use(i.b, i.c)
  flow:forget(i.a)
end)

rule("FORI FORL", function(flow, i)
  flow:use(i.a, i.a + 2)
  flow:forget(i.a, i.a + 3)
end)

rule("ITERC ITERN", function(flow, i)
  flow:use(i.a - 3, i.a - 1)
  flow:forget(i.a, math.huge)
end)

--- A closure may have captured any register.
rule("FNEW", function(flow, i)
  flow:forget(i.a)
  return util.funcinfo(bytecode.constant(flow.fn, i.d)).upvalues > 0
end)

rule("TGETS", function(flow, i)
  local fields = { [OTHER] = true }
  flow:each_path(i.b, function(path)
    if path.depth == MOST_DEPTH then return make_whole(path) end
    local field = paths.child(path, bytecode.constant(flow.fn, i.c))
    field.read, fields[field] = true, true
  end)
  flow.registers[i.a] = fields
end)

rule("TSETS", function(flow, i)
  flow:use(i.a)
  flow:each_path(
    i.b,
    function(path) paths.child(path, bytecode.constant(flow.fn, i.c)).written = true end
  )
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

--- The instructions that can follow. A test is followed by its jump, which it takes or skips.
---@param i luastream.Instruction
---@param pc integer
---@return integer?, integer?
local function successors(i, pc)
  local op = i.op
  if op:find "^RET" or op == "CALLT" or op == "CALLMT" then return nil end
  if op == "JMP" or op == "UCLO" or op == "ISNEXT" then return i.target end
  if op == "FORI" or op == "FORL" or op == "ITERL" then return pc + 1, i.target end
  return pc + 1, op:find "^IS" and pc + 2 or nil
end

local function copy(registers)
  local result = {}
  for register, values in pairs(registers) do
    result[register] = values
  end
  return result
end

--- Adds what `arriving` may hold to `known`. Sets are shared, so they are replaced, never changed.
---@return boolean grew
local function join(known, arriving)
  local grew = false
  for _, side in ipairs { copy(known), arriving } do
    for register in pairs(side) do
      for value in pairs(arriving[register] or UNKNOWN) do
        if not (known[register] or UNKNOWN)[value] then
          known[register] = copy(known[register] or UNKNOWN)
          known[register][value], grew = true, true
        end
      end
    end
  end
  return grew
end

--- Runs the rules to a fixed point. Returns false if the function cannot be followed.
---@param flow luastream.Flow
---@param instructions luastream.Instruction[]
local function follow(flow, instructions)
  local before, waiting = { flow.registers }, { 1 }
  local function arrive(pc, registers)
    if not pc or (before[pc] and not join(before[pc], registers)) then return end
    before[pc], waiting[#waiting + 1] = before[pc] or copy(registers), pc
  end
  for _ = 1, MOST_STEPS do
    local pc = table.remove(waiting)
    if not pc then return true end
    local i = instructions[pc]
    flow.registers = copy(before[pc])
    if not rules[i.op] or rules[i.op](flow, i) then return false end
    local first, second = successors(i, pc)
    if not first and i.op ~= "RET0" and i.op ~= "RET1" then flow.returned[OTHER] = true end
    arrive(second, flow.registers)
    -- `a or b` copies its operand, but only on the way to the jump.
    if i.op == "ISTC" or i.op == "ISFC" then rules.MOV(flow, i) end
    arrive(first, flow.registers)
  end
  return false
end

--- The keys that a result can have, if the function only returns tables that it has made itself.
---@param flow luastream.Flow
---@return table<string, true>?
local function result_keys(flow)
  local keys = {}
  for value in pairs(flow.returned) do
    if type(value) == "string" or not value.is_literal or value.whole then return nil end
    for name in paths.each(value) do
      keys[name] = true
    end
  end
  return keys
end

--- The fields of a parameter that `fn` uses.
---@param fn function
---@param parameter integer from 1
---@param may_return? boolean whether returning the parameter itself uses none of it
---@return luastream.Paths
---@return table<string, true>? result_keys
return function(fn, parameter, may_return)
  local instructions, info = bytecode.instructions(fn), util.funcinfo(fn)
  if not instructions then return paths.root(true) end
  if parameter > info.params then return paths.root(info.isvararg) end
  local root = paths.root()
  local registers = { [parameter - 1] = { [root] = true } }
  local flow = { fn = fn, root = root, may_return = may_return or false, registers = registers, literals = {}, returned = {} }
  local followed = follow(setmetatable(flow, Flow), instructions)
  if not followed or bytecode.reaches(fn, SEES_LOCALS) then return paths.root(true) end
  return root, result_keys(flow)
end
