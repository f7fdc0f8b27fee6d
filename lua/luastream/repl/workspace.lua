--- The variables of the prompt, and the entries that have made them what they are.
local Redis = require "luastream.library.redis"
local chain = require "luastream.repl.chain"
local codec = require "luastream.json.codec"
local entries = require "luastream.repl.entry"

local LARGE_BYTES, MOST_FROZEN = 2 ^ 18, 2 ^ 28

---@class luastream.Workspace
---@field variables table<string, any>
---@field entries luastream.Typed[] those that have run
---@field package running luastream.Typed
local Workspace = {}
Workspace.__index = Workspace

---@return luastream.Workspace
function Workspace.new()
  ---@type table<string, any>
  local given = setmetatable({ ls = require "luastream" }, { __index = _G })
  local self =
    setmetatable({ entries = {}, variables = setmetatable({}, { __index = given }) }, Workspace)
  given[entries.RESULTS] = function(...) return ... end
  given[entries.KEEP_LOCALS] = function()
    for i = 1, math.huge do
      local name, value = debug.getlocal(2, i)
      if not name or name:find "^%(" then return end
      self.variables[name], self.running.assigns[name] = value, true
    end
  end
  return self
end

--- A copy of each table that can be reached from a value. A connection changes by itself.
---@param value any
---@return table<table, table>
local function copy_tables(value)
  local copies, waiting = {}, { value }
  while waiting[1] ~= nil do
    local each = table.remove(waiting)
    if type(each) == "table" and not copies[each] and getmetatable(each) ~= Redis then
      local copy = {}
      for key, item in next, each do
        copy[key], waiting[#waiting + 1] = item, type(item) == "table" and item or nil
      end
      copies[each] = copy
    end
  end
  return copies
end

---@param copies table<table, table>
---@return boolean
local function has_changed(copies)
  for original, copy in pairs(copies) do
    for _, holder in ipairs { original, copy } do
      for key in next, holder do
        if not rawequal(rawget(original, key), copy[key]) then return true end
      end
    end
  end
  return false
end

--- Returns a test of whether anything inside a value has changed since. Large plain data, such as a
--- look-up table, is compared as bytes, which is many times quicker than a copy.
---@param value any
---@return fun(): boolean
local function watch(value)
  local frozen = type(value) == "table" and codec.freeze(value, MOST_FROZEN)
  if frozen and #frozen > LARGE_BYTES then
    return function() return codec.freeze(value, MOST_FROZEN) ~= frozen end
  end
  local copies = copy_tables(value)
  return function() return has_changed(copies) end
end

--- The variables that an entry may come to, also through the functions and tables of earlier ones.
---@private
---@param entry luastream.Typed
---@param reached table<string, true>
---@return table<string, true> reached
function Workspace:reach(entry, reached)
  for _, names in ipairs { entry.reads, entry.reads_later } do
    for name in pairs(names) do
      local is_new = not reached[name]
      reached[name] = true
      for _, earlier in ipairs(is_new and self.entries or {}) do
        if earlier.changes[name] then self:reach(earlier, reached) end
      end
    end
  end
  return reached
end

--- Notes an entry that has run, as one that changes what it assigns.
---@param entry luastream.Typed
---@param old table<string, any> the variables before it
function Workspace:note(entry, old)
  entry.changes, entry.replaced, entry.position = {}, {}, #self.entries + 1
  self.entries[entry.position] = entry
  for name in pairs(entry.assigns) do
    entry.changes[name], entry.replaced[name] = true, chain.call_of(old[name]) and old[name]
  end
  if entry.text:find "^ls%.configure" then entry.changes.ls = true end
end

local function pack(...) return { n = select("#", ...), ... } end

--- Runs an entry and returns its results. One that raises is not noted, since no script could have it.
---@param entry luastream.Typed
---@return table results with their number as `n`
function Workspace:run(entry)
  local variables, old, watches = self.variables, {}, {}
  for name, value in pairs(variables) do
    old[name] = value
  end
  for name in pairs(self:reach(entry, {})) do
    watches[name] = watch(name ~= "ls" and old[name])
  end
  self.running = entry
  local results = pack(setfenv(entry.chunk, variables)())
  self:note(entry, old)
  for name, is_changed in pairs(watches) do
    if not rawequal(old[name], rawget(variables, name)) or is_changed() then
      entry.changes[name] = true
    end
  end
  return results
end

--- Takes back an entry's assignment to a variable.
---@param entry luastream.Typed
---@param name string
function Workspace:revert(entry, name)
  self.variables[name], entry.assigns[name], entry.changes[name] = entry.replaced[name], nil, nil
end

return Workspace
