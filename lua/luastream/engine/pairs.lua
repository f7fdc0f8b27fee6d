--- A list of names and values in one string: the form of headers and of `meta` between stages. Each
--- name and value is a 32-bit length and its bytes; a length of -1 is a null value.
local buffer = require "string.buffer"
local codec = require "luastream.json.codec"
local ffi = require "ffi"

---@alias luastream.Pair { name: string, value: any }

local length = ffi.new "int32_t[1]"

local packed = buffer.new()

local function put(text)
  length[0] = text == codec.null and -1 or #text
  packed:putcdata(length, 4)
  if text ~= codec.null then packed:put(text) end
end

---@return any text
---@return integer next
local function get(slice, at)
  ffi.copy(length, slice.data + at, 4)
  if length[0] < 0 then return codec.null, at + 4 end
  return ffi.string(slice.data + at + 4, length[0]), at + 4 + length[0]
end

local packed_pairs = {}

---@param list luastream.Pair[]
---@return string? packed nil for an empty list
function packed_pairs.pack(list)
  for _, pair in ipairs(list) do
    put(pair.name)
    put(pair.value)
  end
  return list[1] and packed:get()
end

--- Whether bytes from outside are a packed list.
---@param bytes string
---@return boolean
function packed_pairs.is_packed(bytes)
  local at, count = 0, 0
  while at + 4 <= #bytes do
    ffi.copy(length, ffi.cast("const char *", bytes) + at, 4)
    if length[0] < 0 then return false end
    at, count = at + 4 + length[0], count + 1
  end
  return at == #bytes and count % 2 == 0
end

---@param slice any an `ls_slice`
---@return luastream.Pair[]
function packed_pairs.unpack(slice)
  local list, at = {}, 0
  while at < slice.length do
    local pair = {}
    pair.name, at = get(slice, at)
    pair.value, at = get(slice, at)
    list[#list + 1] = pair
  end
  return list
end

return packed_pairs
