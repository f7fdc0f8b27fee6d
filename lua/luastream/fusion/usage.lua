--- The bytecode pass: finds which fields of one parameter a function reads and writes, by running
--- the rules of `flow` to a fixed point. An opcode without a rule means all of the parameter. The
--- pass may only ever cost speed.
local Flow = require "luastream.fusion.flow"
local bytecode = require "luastream.fusion.bytecode"
local paths = require "luastream.fusion.paths"
local util = require "jit.util"

local OTHER, UNKNOWN, rules = Flow.OTHER, Flow.UNKNOWN, Flow.rules
local MOST_STEPS = 20000
local SEES_LOCALS = { [debug.getlocal] = true }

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
  local flow = {
    fn = fn,
    root = root,
    may_return = may_return or false,
    registers = registers,
    literals = {},
    returned = {},
  }
  local followed = follow(setmetatable(flow, Flow), instructions)
  if not followed or bytecode.reaches(fn, function(value) return SEES_LOCALS[value] end) then
    return paths.root(true)
  end
  return root, result_keys(flow)
end
