--- Digests, as lower-case hex.
local C = require("luastream.core").C
local ffi = require "ffi"
local key = require "luastream.key"

local hash = {}

local digest, hex = ffi.new "uint8_t[32]", ffi.new "char[64]"
local DIGITS = ffi.new("const char[17]", "0123456789abcdef")

local function digest_as_hex()
  for i = 0, 31 do
    hex[i * 2], hex[i * 2 + 1] = DIGITS[bit.rshift(digest[i], 4)], DIGITS[bit.band(digest[i], 15)]
  end
  return ffi.string(hex, 64)
end

--- A number counts as its digits.
---@param value any
---@return string
local function bytes_of(value)
  if getmetatable(value) == "buffer" then return value end
  return type(value) ~= "table" and key.text(value)
    or error("ls.hash: expected text or a number", 0)
end

---@param text string|number|string.buffer
---@return string
function hash.sha256(text)
  text = bytes_of(text)
  C.ls_sha256(text, #text, digest)
  return digest_as_hex()
end

---@param secret string
---@param text string|number
---@return string
function hash.hmac_sha256(secret, text)
  secret, text = bytes_of(secret), bytes_of(text)
  C.ls_hmac_sha256(secret, #secret, text, #text, digest)
  return digest_as_hex()
end

return hash
