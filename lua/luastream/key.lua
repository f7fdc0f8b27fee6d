--- Keys: what names a message, a cache entry or a twin.
local big_integer = require "luastream.json.big_integer"
local codec = require "luastream.json.codec"

local key = {}

--- A value as a key: a number becomes its digits, and null is no key.
---@param value any
---@return string?
function key.text(value)
  local kind = type(value)
  if kind == "string" then return value end
  if kind == "nil" or rawequal(value, codec.null) then return nil end
  if kind == "boolean" then return tostring(value) end
  if kind == "number" and value % 1 == 0 and math.abs(value) <= 2 ^ 53 then
    return ("%d"):format(value)
  end
  return kind == "number" and codec.encode(value)
    or big_integer.digits(value)
    or error(
      ("a key must be text or a number, not %s"):format(kind == "number" and value or "a " .. kind),
      0
    )
end

--- A dotted path as the function that follows it, written so that the bytecode pass sees its fields.
---@param path string|function
---@return function
function key.getter(path)
  if type(path) == "function" then return path end
  local lines = { "local type = ... return function(value)" }
  for name in path:gmatch "[^.]+" do
    lines[#lines + 1] = 'if type(value) ~= "table" then return nil end'
    lines[#lines + 1] = name:find "^%d+$"
        and ("if value[%q] == nil then value = value[%s] else value = value[%q] end"):format(
          name,
          name,
          name
        )
      or ("value = value[%q]"):format(name)
  end
  lines[#lines + 1] = "return value end"
  return assert(loadstring(table.concat(lines, "\n"), "=luastream.key"))(type)
end

return key
