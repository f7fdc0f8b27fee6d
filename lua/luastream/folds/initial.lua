--- Keeps the keys of a fold from sharing a table that the script holds, such as a constant that each
--- accumulator starts from.
local bytecode = require "luastream.fusion.bytecode"
local codec = require "luastream.json.codec"
local settings = require "luastream.settings"

local DEEPEST = 1000

local SHARED =
  "the function changes a table that several accumulators share; make a new one for each, or have the option initial return it"

local initial = {}

---@type table<table, string> the tables that first calls have returned, frozen as they were then
local returned = setmetatable({}, { __mode = "k" })

---@type table<table, true> the tables that folds' functions could come to when they were declared
local held = setmetatable({}, { __mode = "k" })

--- Notes the tables of the script's that a function could return.
---@param fn function
function initial.watch(fn)
  bytecode.reaches(fn, function(value)
    if type(value) == "table" then held[value] = true end
    return false
  end)
end

--- A copy that shares no table with `value`, which need not be JSON yet.
---@param value any
---@param depth? integer
---@return any
function initial.copy(value, depth)
  if type(value) ~= "table" then return value end
  depth = depth or 1
  if depth > DEEPEST then
    error("the first accumulator holds a cycle, or is nested too deeply", 0)
  end
  local copy = codec.provenance[value] and codec.copy(value, settings.max_message) or {}
  for name, inner in pairs(value) do
    if copy[name] == nil then copy[name] = initial.copy(inner, depth + 1) end
  end
  return setmetatable(copy, getmetatable(value))
end

--- Raises if a table in `value` has changed since it was last returned. Returns false if `value` cannot
--- be an accumulator.
---@param value table
---@return boolean
local function note(value)
  local frozen = codec.freeze(value, settings.max_message)
  if not frozen then return false end
  if (returned[value] or frozen) ~= frozen then error(SHARED, 0) end
  returned[value] = frozen
  if codec.provenance[value] then return true end
  for _, inner in pairs(value) do
    if type(inner) == "table" then note(inner) end
  end
  return true
end

--- The accumulator to keep of a table that a call has returned. Copying it is too late if a first call
--- has changed a shared table, since the next key starts from that, so this raises then.
---@param result table
---@param is_first boolean the call was given nil
---@return table
function initial.own(result, is_first)
  local may_be_shared = is_first and note(result) or returned[result] or held[result]
  return may_be_shared and initial.copy(result) or result
end

return initial
