--- Reads a Lua function's instructions, and finds what it refers to.
local ffi = require "ffi"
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
local DUMP_SIGNATURE, IS_LOCAL = "\27LJ\2", 0x80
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

--- Reads a number that is written seven bits to a byte.
---@param dump string
---@param at integer
---@return integer number
---@return integer after
local function read_number(dump, at)
  local byte = dump:byte(at)
  if byte < 0x80 then return byte, at + 1 end
  local rest, after = read_number(dump, at + 1)
  return byte - 0x80 + rest * 0x80, after
end

--- The registers that closures inside `fn` may capture; nil if that cannot be told. Only a dump says
--- so. It has a record for each function inside, and then one for `fn`.
---@param fn function
---@return table<integer, true>?
function bytecode.captured(fn)
  local dump, captured = string.dump(fn, true), {}
  if dump:sub(1, #DUMP_SIGNATURE) ~= DUMP_SIGNATURE or not ffi.abi "le" then return nil end
  local length, record = read_number(dump, select(2, read_number(dump, #DUMP_SIGNATURE + 1)))
  while dump:byte(record + length) ~= 0 do
    -- Four bytes end with the count of upvalues. Three counts follow, the last of instructions.
    local upvalues, at, count = dump:byte(record + 3), record + 4, 0
    for _ = 1, 3 do
      count, at = read_number(dump, at)
    end
    local first = at + count * 4
    for entry = first, first + upvalues * 2 - 1, 2 do
      local register, flags = dump:byte(entry, entry + 1)
      if flags >= IS_LOCAL then captured[register] = true end
    end
    length, record = read_number(dump, record + length)
  end
  return captured
end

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
