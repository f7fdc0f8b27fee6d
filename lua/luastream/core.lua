--- The C core, and this Lua state's place in it.
local ffi = require "ffi"

ffi.cdef(require "luastream.cdef")

---@alias luastream.Batch any `ls_batch *`
---@alias luastream.Record any `ls_record *`
---@alias luastream.Cursor any `ls_cursor *`
---@alias luastream.Port any `ls_port`

local core = {
  ---@type any
  C = ffi.C,
  ---@type any
  context = ffi.cast("ls_context *", require "luastream.context"),
}

---@param slice any an `ls_slice`
---@return string? text nil if the slice is absent
function core.text(slice)
  if slice.data ~= nil then return ffi.string(slice.data, slice.length) end
end

--- Frees a C string, and returns its text.
---@param pointer any
---@return string
function core.take_text(pointer)
  local text = ffi.string(pointer)
  core.C.free(pointer)
  return text
end

--- The system's words for an errno; by default, the latest.
---@param number? integer
---@return string
function core.strerror(number) return ffi.string(core.C.strerror(number or ffi.errno())) end

--- A C array, ended by null, that borrows the strings of `list`.
---@param list string[]
---@return any
function core.strings(list)
  local array = ffi.new("const char *[?]", #list + 1)
  for i, text in ipairs(list) do
    array[i - 1] = text
  end
  return array
end

return core
