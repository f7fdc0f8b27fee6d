--- `msg.headers`: names and values in order, where a name may repeat.
local codec = require "luastream.json.codec"
local key = require "luastream.key"

---@class luastream.Headers
---@field pairs luastream.Pair[]
local Headers = {}
Headers.__index = Headers

function Headers.__newindex()
  error("msg.headers is no plain table; use msg.headers:set(name, value)", 2)
end

---@param list luastream.Pair[]
---@return luastream.Headers
function Headers.new(list) return setmetatable({ pairs = list }, Headers) end

--- The last value of the name, or nil.
---@param name string
---@return any
function Headers:get(name)
  for i = #self.pairs, 1, -1 do
    if self.pairs[i].name == name then return self.pairs[i].value end
  end
  return nil
end

--- Appends a header. A number becomes its digits, and nil becomes `ls.null`.
---@param name string
---@param value any
function Headers:add(name, value)
  if type(name) ~= "string" then error("a header's name must be text", 2) end
  if type(value) == "table" or type(value) == "function" then
    error("a header's value must be text, a number or ls.null", 2)
  end
  self.pairs[#self.pairs + 1] = { name = name, value = key.text(value) or codec.null }
end

--- Removes every header of the name.
---@param name string
function Headers:remove(name)
  for i = #self.pairs, 1, -1 do
    if self.pairs[i].name == name then table.remove(self.pairs, i) end
  end
end

--- Replaces every header of the name by one, at the end.
---@param name string
---@param value any
function Headers:set(name, value)
  self:remove(name)
  self:add(name, value)
end

--- A new list of `{ name = ..., value = ... }`.
---@return luastream.Pair[]
function Headers:list()
  local list = codec.mark_list {}
  for i, pair in ipairs(self.pairs) do
    list[i] = { name = pair.name, value = pair.value }
  end
  return list
end

return Headers
