--- JSON text to Lua values and back. A decoded table remembers its text for as long as it lives, so
--- whatever is not changed is written as it was read.
local big_integer = require "luastream.json.big_integer"
local native = require "luastream.json.native"

local provenance = setmetatable({}, { __mode = "k" })

local tombstone = newproxy(true)
do
  local function refuse()
    error("the doc is a tombstone, a record without a value; test for doc == ls.tombstone", 2)
  end
  local behaviour = getmetatable(tombstone)
  behaviour.__index, behaviour.__newindex = refuse, refuse
  function behaviour.__tostring() return "ls.tombstone" end
end

--- A function that fails returns nil and the reason.
---@class luastream.Codec
---@field decode fun(text: string): any, string?
--- `path` names the value in a failure, and `depth` is how deeply it will be nested.
---@field encode fun(value: any, max_length?: integer, path?: string, depth?: integer): string?, string?
--- The value of a node of the cursor's current record.
---@field load fun(cursor: luastream.Cursor, node: integer): any
--- A list of the cursor's record that is only to be looked at: its objects have just the members named,
--- and lists inside it are empty. `escapes` is for its elements, and then follows each name. Nothing is
--- returned if what escapes would be a table.
---@field outline fun(cursor: luastream.Cursor, node: integer, escapes: boolean?, ...: string|boolean?): table?
--- Adds a result for the cursor's current record.
---@field emit fun(cursor: luastream.Cursor, value: any): true?, string?
--- Adds one for each element that is not `skipped`, or none if it fails.
---@field emit_each fun(cursor: luastream.Cursor, list: table, skipped: any): true?, string?
--- By position in a list of results: the number of the part that each stands for, and whether it is
--- that part's own doc.
---@field owners fun(cursor: luastream.Cursor, list: table): table<integer, integer>, table<integer, boolean>
--- A deep copy that is written as the table is; nil if it has a cycle or more than `most` values.
---@field copy fun(value: table, most: integer): table?
--- A value as bytes from which `thaw` makes one that behaves alike, and whether it is sure to be JSON;
--- nothing if it holds a function or a cycle, or is too large.
---@field freeze fun(value: any, most_bytes: number): string?, boolean?
---@field thaw fun(frozen: string): any
local codec = native.bind(provenance, big_integer.from_digits, big_integer.digits, tombstone)

--- The doc of a record that has a key but no value.
codec.tombstone = tombstone

--- Tables that were decoded or marked as lists; others are written by their keys alone. One that has
--- a string here stands in for that JSON text.
codec.provenance = provenance

--- The same value as `cjson.null`.
codec.null = native.null

--- What a step returns to drop its message.
codec.drop = newproxy(true)
getmetatable(codec.drop).__tostring = function() return "ls.drop" end

--- Marks a table as a list, so that it is written as one even when it is empty.
---@param list table
---@return table list
function codec.mark_list(list)
  if not provenance[list] or (next(list) == nil and codec.encode(list) ~= "[]") then
    provenance[list] = true
  end
  return list
end

return codec
