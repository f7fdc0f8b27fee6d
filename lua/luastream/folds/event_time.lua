local time = require "luastream.library.time"

--- Of the year 0.
local FIRST_SECOND = -62167219200

--- A message's time: epoch seconds, as a number or as text, or RFC 3339. Raises if it is neither.
---@param value any
---@param name string what to call it
---@return number seconds
return function(value, name)
  local kind = type(value)
  local seconds = kind == "number" and value or kind == "cdata" and tonumber(tostring(value))
  if kind == "string" then
    local ok, parsed = pcall(value:find "^%d+%.?%d*$" and tonumber or time.parse, value)
    seconds = ok and parsed
  end
  if seconds and seconds >= FIRST_SECOND then return seconds end
  local found = kind == "string" and ("%q"):format(value:sub(1, 64))
    or (kind == "nil" or kind == "userdata") and "missing or null"
    or kind == "table" and "a table"
    or tostring(value)
  error(("%s is %s, but a time is epoch seconds or RFC 3339 text"):format(name, found), 0)
end
