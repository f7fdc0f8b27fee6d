--- The bytecode pass: finds which fields of one parameter a function reads and writes, by running
--- the rules of `flow` to a fixed point, through the function and the helpers that it calls. An opcode
--- without a rule means all of the parameter. The pass may only ever cost speed.
local Flow = require "luastream.fusion.flow"
local Moves = require "luastream.fusion.moves"
local bytecode = require "luastream.fusion.bytecode"
local paths = require "luastream.fusion.paths"
local util = require "jit.util"

local UNKNOWN, rules = Flow.UNKNOWN, Flow.rules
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

--- What one run of the pass shares between a step and its helpers.
---@class luastream.Pass
---@field survey luastream.Survey
---@field follows_calls boolean
---@field literals table<luastream.Instruction, luastream.Paths> the tables that code makes, followed alike
---@field moves luastream.Moves
---@field code table<function, luastream.Instruction[]>
---@field entered table<function, true?> those that are being followed
---@field bindings table<luastream.Binding, true> all by which helpers were found
---@field has_followed boolean?
---@field steps_left integer
local Pass = {}
Pass.__index = Pass

--- Runs the rules to a fixed point. Returns the function's first result, or nil if it cannot be followed.
---@param fn function
---@param arguments table<integer, luastream.Values> by register
---@return luastream.Values?
function Pass:follow(fn, arguments)
  self.code[fn] = self.code[fn] or bytecode.instructions(fn)
  local captured = bytecode.captured(fn)
  if not captured then return nil end
  local flow = setmetatable({ fn = fn, pass = self, returned = {} }, Flow)
  local before, waiting = { arguments }, { 1 }
  local function arrive(pc, registers)
    if not pc or (before[pc] and not join(before[pc], registers)) then return end
    before[pc], waiting[#waiting + 1] = before[pc] or copy(registers), pc
  end
  while waiting[1] do
    local pc = table.remove(waiting)
    local i = self.code[fn][pc]
    flow.registers, self.steps_left = copy(before[pc]), self.steps_left - 1
    if self.steps_left < 0 or not rules[i.op] then return nil end
    -- A closure may read or assign what it has captured, at any time.
    for register in pairs(captured) do
      flow:escape(register)
      flow:forget(register)
    end
    rules[i.op](flow, i)
    local first, second = successors(i, pc)
    arrive(second, flow.registers)
    -- `a or b` copies its operand, but only on the way to the jump.
    if i.op == "ISTC" or i.op == "ISFC" then rules.MOV(flow, i) end
    arrive(first, flow.registers)
  end
  return flow.returned
end

--- As `follow`, for a helper.
---@param helper function
---@param arguments table<integer, luastream.Values>
---@return luastream.Values?
function Pass:follow_call(helper, arguments)
  if self.entered[helper] or util.funcinfo(helper).isvararg then return nil end
  self.entered[helper], self.has_followed = true, true
  local result = self:follow(helper, arguments)
  self.entered[helper] = nil
  return result and next(result) and result
end

--- The helper that an instruction loads for certain, if it does.
---@param fn function
---@param pc integer
---@return luastream.Values?
function Pass:helper_at(fn, pc)
  local helper, bindings = self.survey:function_at(fn, pc)
  if not (helper and bindings and self.follows_calls) then return nil end
  for _, binding in ipairs(bindings) do
    self.bindings[binding] = true
  end
  return { [helper] = true }
end

--- The keys that a result can have, if the function only returns tables that it has made itself.
---@param returned luastream.Values
---@return table<string, true>?
local function result_keys(returned)
  local keys = {}
  for value in pairs(returned) do
    if type(value) == "table" and value.is_literal and not (value.whole or value.has_positions) then
      for name in paths.each(value) do
        keys[name] = true
      end
    elseif value ~= Flow.NOTHING then
      return nil
    end
  end
  return keys
end

---@class luastream.UsageOptions
---@field survey luastream.Survey one that covers the function
---@field may_return? boolean returning the parameter itself uses none of it
---@field result? "encoded"|"tested" all that becomes of the function's result; else it may be kept
---@field follows_calls? boolean

--- The fields of a parameter that `fn` uses.
---@param fn function
---@param parameter integer from 1
---@param how luastream.UsageOptions
---@return luastream.Paths
---@return table<string, true>? result_keys
---@return table<luastream.Binding, true>? bindings on which those rest, if a call was followed
return function(fn, parameter, how)
  local info = util.funcinfo(fn)
  if not info.bytecodes then return paths.root(true) end
  if parameter > info.params then return paths.root(info.isvararg) end
  local root = paths.root()
  local pass = setmetatable({
    survey = how.survey,
    follows_calls = how.follows_calls or false,
    literals = {},
    moves = Moves.new(),
    code = {},
    entered = { [fn] = true },
    bindings = {},
    steps_left = MOST_STEPS,
  }, Pass)
  local returned = pass:follow(fn, { [parameter - 1] = { [root] = true } })
  if not returned or bytecode.reaches(fn, function(value) return SEES_LOCALS[value] end) then
    return paths.root(true)
  end
  for value in pairs(returned) do
    local is_handed_back = value == root and how.may_return
    if type(value) == "table" and not (value.is_literal or is_handed_back) then
      if how.result == "tested" then
        value.tested = true
      elseif how.result == "encoded" and not value.inside then
        value.moved = true
      else
        paths.make_whole(value)
      end
    end
  end
  pass.moves:settle(how.result == "encoded")
  return root, result_keys(returned), pass.has_followed and pass.bindings or nil
end
