--- Any Lua value as a tree to print. What is JSON looks just as a sink would write it.
local Reply = require("luastream.library.http").Reply
local codec = require "luastream.json.codec"

---@class luastream.Tree
---@field text string a leaf's, or the bracket that opens a list or an object
---@field role string? a leaf's
---@field items luastream.Tree[]?
---@field keys string[]? an object's, as JSON
---@field left_out integer? items

local tree = {}

local MOST_BYTES, MOST_ITEMS, MOST_DEPTH = 2 ^ 20, 1000, 32
--- Tables may share their parts, and so unfold without end. Only this many are walked, and this much
--- JSON parsed.
local MOST_TABLES, MOST_BYTES_IN_ALL = 200, 2 ^ 24

---@param json string
---@param at integer
---@return string token
---@return integer next
local function token_at(json, at)
  local first = json:find("[^%s,:]", at) --[[@as integer]]
  local last = select(2, json:find("^[%w.+-]+", first)) or first
  if json:byte(first) == ('"'):byte() then
    repeat
      last = json:find('["\\]', last + 1) --[[@as integer]]
      local is_escape = json:byte(last) ~= json:byte(first)
      if is_escape then last = last + 1 end
    until not is_escape
  end
  return json:sub(first, last), last + 1
end

--- The value of valid JSON that begins at a position, or nil at a closing bracket.
---@param json string
---@param from integer
---@return luastream.Tree?
---@return integer next
local function parse(json, from)
  local token, at = token_at(json, from)
  if token == "]" or token == "}" then return nil, at end
  if token ~= "[" and token ~= "{" then
    local role = token:find '^"' and "string" or token:find "^%a" and "word" or "number"
    return { text = token, role = role }, at
  end
  local node = { text = token, items = {}, keys = token == "{" and {} or nil }
  while true do
    local item
    item, at = parse(json, at)
    if not item then return node, at end
    if node.keys then
      node.keys[#node.keys + 1], item, at = item.text, parse(json, at)
    end
    node.items[#node.items + 1] = item
  end
end

---@param a any
---@param b any
local function comes_first(a, b)
  if type(a) ~= type(b) then return type(a) < type(b) end
  if type(a) == "number" then return a < b end
  return tostring(a) < tostring(b)
end

--- The first keys of a table in order, how many it has, and whether it is a list.
---@param value table
---@return any[], integer, boolean
local function keys_of(value)
  local keys, count, is_list = {}, 0, true
  for key in next, value do
    count = count + 1
    is_list = is_list and rawget(value, count) ~= nil
    if count <= MOST_ITEMS then keys[count] = key end
  end
  for i = 1, is_list and #keys or 0 do
    keys[i] = i
  end
  table.sort(keys, comes_first)
  return keys, count, is_list and count > 0
end

--- What a value that is no plain data calls itself.
---@param value any
---@return string?
local function name_of(value)
  local behaviour = type(value) == "table" and debug.getmetatable(value)
  if behaviour and rawget(behaviour, "__tostring") then return tostring(value) end
  if type(value) == "function" or type(value) == "thread" then
    return ("<%s>"):format(type(value))
  end
  if value == nil or rawequal(value, codec.tombstone) then return tostring(value) end
end

---@param value any
---@param walk { above: table<table, true>, tables: integer, bytes: integer }
---@param depth integer
---@return luastream.Tree
local function grow(value, walk, depth)
  local name = walk.above[value] and "<cycle>" or name_of(value)
  if name then return { text = name, role = "word" } end
  if type(value) == "table" and getmetatable(value) == Reply then
    value = { status = value.status, headers = value.headers, body = value.body }
  end
  local json = codec.encode(value, type(value) == "table" and MOST_BYTES or nil)
  walk.bytes = walk.bytes + #(json or "")
  if json then return (assert(parse(json, 1))) end
  if type(value) ~= "table" then return { text = tostring(value), role = "word" } end

  walk.tables = walk.tables + 1
  if depth > MOST_DEPTH or walk.tables > MOST_TABLES then
    return { text = "<table>", role = "word" }
  end
  local keys, count, is_list = keys_of(value)
  local node = { text = is_list and "[" or "{", items = {}, keys = not is_list and {} or nil }
  walk.above[value] = true
  for i, key in ipairs(keys) do
    if walk.bytes > MOST_BYTES_IN_ALL then break end
    if node.keys then
      node.keys[i] = type(key) == "string" and codec.encode(key) or tostring(key)
    end
    node.items[i] = grow(rawget(value, key), walk, depth + 1)
  end
  walk.above[value], node.left_out = nil, count > #node.items and count - #node.items or nil
  return node
end

---@param value any
---@return luastream.Tree
function tree.of(value) return grow(value, { above = {}, tables = 0, bytes = 0 }, 0) end

return tree
