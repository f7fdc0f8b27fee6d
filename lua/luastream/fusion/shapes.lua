--- Encoders for the new documents that a stage makes, generated from the first few. They compile
--- into the stage's trace, which the full encoder cannot. One that meets anything unforeseen adds
--- nothing and leaves the document to the full encoder, so it can only change speed.
local C = require("luastream.core").C
local codec = require "luastream.json.codec"

--- The keys seen in a new table, each with the shape of the new tables seen there.
---@alias luastream.Shape table<string, table>

local MOST_KEYS, MOST_DEPTH, MOST_VERSIONS, MOST_MISSES = 64, 4, 12, 256

local provenance = codec.provenance

---@param value any
local function is_new_object(value)
  return type(value) == "table" and not provenance[value] and type((next(value))) == "string"
end

--- Adds a table's keys to a shape. Returns how many more `room` allows; negative if it has no shape.
---@param shape luastream.Shape
---@param object table
---@param room integer
---@param depth integer
---@return integer
local function learn(shape, object, room, depth)
  for name, value in next, object do
    if type(name) ~= "string" or C.ls_utf8_prefix(name, #name) < #name or room < 0 then
      return -1
    end
    room = room - (shape[name] and 0 or 1)
    shape[name] = shape[name] or {}
    if is_new_object(value) and depth < MOST_DEPTH then
      room = learn(shape[name], value, room, depth + 1)
    end
  end
  return room
end

--- Writes any member. Returns false if the full encoder should say what is wrong with it.
local function put_other(cursor, prefix, value, depth)
  local json = type(value) == "boolean" and tostring(value)
    or rawequal(value, codec.null) and "null"
    or type(provenance[value]) == "string" and provenance[value]
    or codec.encode(value, cursor.max_message, nil, depth)
  if not json then return false end
  C.ls_cursor_put_json(cursor, prefix, #prefix)
  C.ls_cursor_put_json(cursor, json, #json)
  C.ls_cursor_put_json(cursor, ",", 1)
  return true
end

--- One member of `t$`.
local MEMBER = [[
do local value = rawget(t$, NAME) local kind = type(value) if kind ~= "nil" then
  STEP
  if kind == "string" then
    if not C.ls_cursor_put_string(cursor, PREFIX, LENGTH, value, #value) then return false end
  elseif kind == "number" then
    if not C.ls_cursor_put_number(cursor, PREFIX, LENGTH, value) then return false end
  NESTED
  elseif not put_other(cursor, PREFIX, value, $) then return false end
end end]]

local NESTED = [[
elseif kind == "table" and not provenance[value] and rawget(value, 1) == nil then
  C.ls_cursor_put_json(cursor, %q, %d)
  local t%d = value
  %s
  C.ls_cursor_put_end(cursor, ("}"):byte())]]

--- The code that writes the members of `tDEPTH`.
---@param shape luastream.Shape
---@param depth integer
---@param closed? boolean the table is known to have no other keys
---@return string
local function members_code(shape, depth, closed)
  -- `k` takes a step for each member that is there, so it ends at the last key unless there are more.
  local names, lines, step = {}, { "local k" }, ("k = next(t%d, k)"):format(depth)
  for name in pairs(shape) do
    names[#names + 1] = name
  end
  table.sort(names)
  for _, name in ipairs(names) do
    local prefix, inner = codec.encode(name) .. ":", shape[name]
    lines[#lines + 1] = MEMBER:gsub("%$", depth):gsub("%u%u%u+", {
      NAME = ("%q"):format(name),
      PREFIX = ("%q"):format(prefix),
      LENGTH = #prefix,
      STEP = closed and "" or step,
      NESTED = not next(inner) and ""
        or NESTED:format(prefix .. "{", #prefix + 1, depth + 1, members_code(inner, depth + 1)),
    })
  end
  lines[#lines + 1] = not closed and step .. " if k ~= nil then return false end" or nil
  return table.concat(lines, "\n")
end

local ENCODER = [[
local C, provenance, put_other = ...
local type, next, rawget = type, next, rawget
return function(cursor, t1)
  C.ls_cursor_put_json(cursor, "{", 1)
  %s
  return true
end]]

--- Makes the `emit` of one stage, which falls back on `emit_in_full`.
---@param emit_in_full fun(cursor: luastream.Cursor, value: any): string?
---@param known_keys? table<string, true> all that a result can have, which saves counting them
---@return fun(cursor: luastream.Cursor, value: any): string?
return function(emit_in_full, known_keys)
  local shape, room, versions, misses, encode = {}, MOST_KEYS, 0, 0, nil

  local function relearn(value)
    misses = misses + 1
    local room_before = room
    if misses > MOST_MISSES or not is_new_object(value) then return end
    room = learn(shape, value, learn(shape, known_keys or {}, room, 1), 1)
    if room == room_before then return end
    versions, encode = versions + 1, nil
    if room < 0 or versions > MOST_VERSIONS then
      misses = math.huge
      return
    end
    local source = ENCODER:format(members_code(shape, 1, known_keys ~= nil))
    encode = assert(loadstring(source, "=luastream.shape"))(C, provenance, put_other)
  end

  -- A table with known keys is new. One that is never a key itself, the JIT need not make at all.
  return function(cursor, value)
    if
      type(value) == "table"
      and misses <= MOST_MISSES
      and (known_keys or not provenance[value])
    then
      if encode and C.ls_cursor_put_last(cursor, encode(cursor, value)) then return end
      relearn(value)
    end
    return emit_in_full(cursor, value)
  end
end
