--- Finds what a script's code can still assign once it has loaded, so that the bytecode pass knows
--- which function a name like `clean` or `util.clean` will stand for.
---
--- It visits all the code that the plan can come to. A table that this code only ever takes named
--- fields from cannot change. Any other use *exposes* it, with all that it holds.
local bytecode = require "luastream.fusion.bytecode"
local script = require "luastream.script"
local set = require "luastream.set"
local util = require "jit.util"

--- An upvalue of a function, or a field of a table, and what it held.
---@class luastream.Binding
---@field holder function|table
---@field key integer|string
---@field value any

---@class luastream.Survey
---@field private waiting any[]
---@field private exposed table<any, true>
---@field private assigned table<any, true> the ids of upvalues, and the names of globals
---@field private names table<function, table<integer, luastream.Binding[]>> by their last instruction
---@field private is_blind boolean the code could assign anything
local Survey = {}
Survey.__index = Survey

local IS_OBJECT = set "function table userdata thread"
local SETS_UPVALUE = set "USETV USETS USETN USETP"

--- These run code that is not there yet, or reach variables without naming them.
local BLINDING = {}
for name in pairs(set "dofile getfenv load loadfile loadstring module require setfenv") do
  BLINDING[_G[name]] = true
end
for name, fn in pairs(debug) do
  BLINDING[fn] = name ~= "traceback"
end
local LOADERS = "=luastream.engine.environment"

---@param holder function|table
---@param key integer|string
---@return any
local function value_at(holder, key)
  if type(holder) == "table" then return rawget(holder, key) end
  return (
    select(2, debug.getupvalue(holder, key --[[@as integer]]))
  )
end

---@return luastream.Binding
local function bind(holder, key)
  return { holder = holder, key = key, value = value_at(holder, key) }
end

---@private
function Survey:expose(value)
  if not IS_OBJECT[type(value)] or self.exposed[value] then return end
  self.exposed[value], self.waiting[#self.waiting + 1] = true, value
end

--- Follows a variable through the fields that the next instructions take from it, as in `a.b.c`.
---@private
---@param code function
---@param instructions luastream.Instruction[]
---@param pc integer where the variable is loaded
---@param variable luastream.Binding
---@return luastream.Binding[] name
---@return integer last_pc
function Survey:read_name(code, instructions, pc, variable)
  local name, value, register = { variable }, variable.value, instructions[pc].a
  while type(value) == "table" and not debug.getmetatable(value) do
    local i = instructions[pc + 1]
    if i.op ~= "TGETS" or i.a ~= register or i.b ~= register or i.is_target then break end
    name[#name + 1] = bind(value, bytecode.constant(code, i.c))
    value, pc = name[#name].value, pc + 1
  end
  self:expose(value)
  return name, pc
end

--- Which upvalue of `fn` one of `code` may be. Code inside a function tells that only by its name.
---@param fn function
---@param code function
---@param operand integer
---@return integer?
local function upvalue_of(fn, code, operand)
  if code == fn then return operand + 1 end
  for number = 1, util.funcinfo(fn).upvalues do
    if debug.getupvalue(fn, number) == util.funcuvname(code, operand) then return number end
  end
end

---@private
---@param fn function
---@param code function its own, or that of a closure that it makes
function Survey:visit_code(fn, code)
  local instructions, names = assert(bytecode.instructions(code)), {}
  for pc, i in ipairs(instructions) do
    local upvalue = (i.op == "UGET" or SETS_UPVALUE[i.op])
      and upvalue_of(fn, code, i.op == "UGET" and i.d or i.a)
    if i.op == "GGET" or (i.op == "UGET" and upvalue) then
      local variable = upvalue and bind(fn, upvalue)
        or bind(getfenv(fn), bytecode.constant(code, i.d))
      local name, last_pc = self:read_name(code, instructions, pc, variable)
      names[last_pc] = name
    elseif upvalue then
      self.assigned[debug.upvalueid(fn, upvalue)] = true
    elseif i.op == "GSET" then
      self.assigned[bytecode.constant(code, i.d)] = true
    elseif i.op == "FNEW" then
      self:visit_code(fn, bytecode.constant(code, i.d))
    end
  end
  if code == fn then self.names[fn] = names end
end

---@private
---@param fn function
function Survey:visit_function(fn)
  local is_stripped = debug.getupvalue(fn, 1) == "" and script.owns(fn)
  if BLINDING[fn] or is_stripped or debug.getinfo(fn, "S").source == LOADERS then
    self.is_blind = true
  elseif script.owns(fn) then
    if debug.getmetatable(getfenv(fn)) then self:expose(getfenv(fn)) end
    self:visit_code(fn, fn)
  else
    -- It may wrap a function of the script's, or a coroutine.
    for number = 1, util.funcinfo(fn).upvalues do
      local value = value_at(fn, number)
      if type(value) == "thread" or type(value) == "function" and script.owns(value) then
        self:expose(value)
      end
    end
  end
end

---@param roots any[] all that the script has handed over to be called, at any depth
---@return luastream.Survey
function Survey.new(roots)
  local self = { waiting = {}, exposed = {}, assigned = {}, names = {}, is_blind = false }
  setmetatable(self, Survey):expose { roots, debug.getmetatable "" }
  while self.waiting[1] do
    local value = table.remove(self.waiting)
    self:expose(debug.getmetatable(value))
    if type(value) == "thread" then self.is_blind = true end
    if type(value) == "function" then self:visit_function(value) end
    for key, field in next, type(value) == "table" and value or {} do
      self:expose(key)
      self:expose(field)
    end
  end
  return self
end

--- Whether some code assigns to an upvalue, or to a global, by its name.
---@param holder function|table
---@param key integer|string
---@return boolean
function Survey:is_assigned(holder, key)
  local id = type(holder) == "function" and debug.upvalueid(holder, key --[[@as integer]]) or key
  return self.assigned[id] or false
end

--- The function of the script's that an instruction loads, if it will always be that one.
---@param fn function
---@param pc integer
---@return function?
---@return luastream.Binding[]? bindings that lead to it
function Survey:function_at(fn, pc)
  local name = not self.is_blind and self.names[fn] and self.names[fn][pc]
  local value = name and name[#name].value
  if not name or type(value) ~= "function" or not script.owns(value) then return nil end
  for _, binding in ipairs(name) do
    local holder = binding.holder
    if self:is_assigned(holder, binding.key) then return nil end
    if type(holder) == "table" and self.exposed[holder] then return nil end
  end
  return value, name
end

--- Whether bindings are as they were. Code outside the plan, such as a spec's, may have changed them.
---@param bindings table<luastream.Binding, true>
---@return boolean
function Survey.still_hold(bindings)
  for binding in pairs(bindings) do
    if not rawequal(value_at(binding.holder, binding.key), binding.value) then return false end
  end
  return true
end

return Survey
