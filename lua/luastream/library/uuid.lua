local C = require("luastream.core").C
local ffi = require "ffi"

--- One system call brings the randomness for many.
local WORDS = 1024
local pool, used = ffi.new("int32_t[?]", WORDS), WORDS

--- A random UUID (version 4).
---@return string
return function()
  if used == WORDS then
    C.ls_random_bytes(ffi.cast("uint8_t *", pool), WORDS * 4)
    used = 0
  end
  local second, third = pool[used + 1], pool[used + 2]
  used = used + 4
  return ("%s-%s-4%s-%s-%s%s"):format(
    bit.tohex(pool[used - 4]),
    bit.tohex(bit.rshift(second, 16), 4),
    bit.tohex(second, 3),
    bit.tohex(bit.bor(bit.rshift(third, 18), 0x8000), 4),
    bit.tohex(third, 4),
    bit.tohex(pool[used - 1])
  )
end
