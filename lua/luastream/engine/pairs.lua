--- A list of names and values in one string: the form of headers and of `meta` between stages. Each
--- name and value is a 32-bit length and its bytes; a length of -1 is a null value.
local codec = require "luastream.json.codec"
local ffi = require "ffi"

---@alias luastream.Pair { name: string, value: any }

local length = ffi.new "int32_t[1]"

local function with_length(text)
  length[0] = text == codec.null and -1 or #text
  return ffi.string(length, 4) .. (text == codec.null and "" or text)
end

local packed_pairs = {}

---@param list luastream.Pair[]
---@return string? packed nil for an empty list
function packed_pairs.pack(list)
  local parts = {}
  for i, pair in ipairs(list) do
    parts[i] = with_length(pair.name) .. with_length(pair.value)
  end
  return parts[1] and table.concat(parts)
end

---@param slice any an `ls_slice`
---@return luastream.Pair[]
function packed_pairs.unpack(slice)
  local list, at = {}, 0
  local function read()
    ffi.copy(length, slice.data + at, 4)
    local size = math.max(length[0], 0)
    at = at + 4 + size
    return length[0] < 0 and codec.null or ffi.string(slice.data + at - size, size)
  end
  while at < slice.length do
    local name = read()
    list[#list + 1] = { name = name, value = read() }
  end
  return list
end

return packed_pairs
