local C = require("luastream.core").C
local buffer = require "string.buffer"
local ffi = require "ffi"

local base64 = {}

local scratch = buffer.new()

---@param convert function
---@param text string
---@return string?
local function through(convert, text)
  local into = scratch:reset():reserve(#text * 4 / 3 + 8)
  local length = convert(text, #text, into)
  return length >= 0 and ffi.string(into, length) or nil
end

---@param bytes string
---@return string
function base64.encode(bytes)
  if type(bytes) ~= "string" then
    error(("ls.base64.encode: expected text, not %s"):format(type(bytes)), 0)
  end
  return through(C.ls_base64_encode, bytes) --[[@as string]]
end

local URL_SAFE = { ["-"] = "+", ["_"] = "/" }

--- Also takes the URL alphabet, white space and missing padding. Raises on anything else.
---@param text string
---@return string
function base64.decode(text)
  if type(text) ~= "string" then
    error(("ls.base64.decode: expected text, not %s"):format(type(text)), 0)
  end
  local digits = text
    :gsub("[%s_-]", function(byte) return URL_SAFE[byte] or "" end)
    :match "^([%w+/]*)=?=?$"
  local padding = digits and -#digits % 4
  local bytes = digits and padding < 3 and through(C.ls_base64_decode, digits .. ("="):rep(padding))
  if not bytes then error("ls.base64.decode: the text is not base64", 0) end
  return bytes:sub(1, #bytes - padding)
end

return base64
