--- Reads a Lua function's instructions, and finds what it refers to.
local opcode_names = require "luastream.opcodes"
local script = require "luastream.script"
local set = require "luastream.set"
local util = require "jit.util"

---@class luastream.Instruction
---@field pc integer
---@field op string
---@field a integer
---@field b integer
---@field c integer
---@field d integer
---@field target integer where it jumps to, if it does
---@field is_target boolean? another may jump to it

local bytecode = {}

local NAME_WIDTH, JUMP_BIAS = 6, 0x8000
local IS_OBJECT = set "function table userdata cdata thread"

--- Nil for a C function.
---@param fn function
---@return luastream.Instruction[]?
function bytecode.instructions(fn)
  local count = util.funcinfo(fn).bytecodes
  if not count then return nil end
  local list = {}
  for pc = 1, count - 1 do
    local word = assert(util.funcbc(fn, pc))
    local at, d = bit.band(word, 0xFF) * NAME_WIDTH, bit.rshift(word, 16)
    list[pc] = {
      pc = pc,
      op = opcode_names:sub(at + 1, at + NAME_WIDTH):match "%S+",
      a = bit.band(bit.rshift(word, 8), 0xFF),
      b = bit.rshift(d, 8),
      c = bit.band(d, 0xFF),
      d = d,
      target = pc + 1 + d - JUMP_BIAS,
    }
  end
  for _, i in ipairs(list) do
    if list[i.target] then list[i.target].is_target = true end
  end
  return list
end

--- A string, table or prototype that an operand names.
---@param fn function
---@param operand integer
---@return any
function bytecode.constant(fn, operand) return util.funck(fn, -operand - 1) end

--- The strings in a function's code, and in the functions inside it.
---@param fn function
---@param found table<string, true>
local function collect_names(fn, found)
  for i = 0, (util.funcinfo(fn).gcconsts or 0) - 1 do
    local constant = bytecode.constant(fn, i)
    if type(constant) == "string" then found[constant] = true end
    if type(constant) == "proto" then collect_names(constant, found) end
  end
  return found
end

--- Whether `fn` can come to a target, through upvalues, globals and the fields that its
--- code names. It errs towards yes, but does not follow keys that are computed.
---@param fn function
---@param is_target fun(value: any): boolean
---@return boolean
function bytecode.reaches(fn, is_target)
  local names, tables, seen, waiting = {}, {}, {}, { fn }
  local function meet(value)
    if IS_OBJECT[type(value)] and not seen[value] then
      seen[value], waiting[#waiting + 1] = true, value
    end
  end
  repeat
    local value = table.remove(waiting)
    if is_target(value) then return true end
    if type(value) == "table" then
      tables[#tables + 1] = value
      meet(rawget(value, 1))
      meet(getmetatable(value) and rawget(debug.getmetatable(value), "__index"))
    elseif type(value) == "function" and script.owns(value) then
      collect_names(value, names)
      meet(getfenv(value))
      for i = 1, util.funcinfo(value).upvalues do
        meet(select(2, debug.getupvalue(value, i)))
      end
    end
    for _, holder in ipairs(#waiting == 0 and tables or {}) do
      for name in pairs(names) do
        meet(rawget(holder, name))
      end
    end
  until #waiting == 0
  return false
end

return bytecode
