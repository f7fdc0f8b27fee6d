--- Lets another node find out that documents it has read were cut, although the stream has grown again.
--- It quotes the `mark` that it got with them: this store's identity, and how many cuts there had been.
local C = require("luastream.core").C
local codec = require "luastream.json.codec"
local uuid = require "luastream.library.uuid"

local SPACE, IDENTITY = "server:cuts", ""

local history = {}

--- A stream's cuts, as `{ number, location }`, without those that a later one has undercut.
---@param store luastream.EmbeddedStore
---@param name string
---@return number[][]
local function cuts_of(store, name) return (codec.decode(store:get(SPACE, name) or "[]")) end

--- Gives the store an identity, unless it has one.
---@param store luastream.EmbeddedStore
function history.begin(store)
  if store:get(SPACE, IDENTITY) then return end
  local change = store:change()
  store.put(change, SPACE, IDENTITY, uuid():sub(1, 8))
  store:commit(change)
end

--- Adds to a change that a stream is cut from a location on, or deleted.
---@param store luastream.EmbeddedStore
---@param change luastream.Change
---@param name string
---@param location number?
function history.cut(store, change, name, location)
  local cuts = cuts_of(store, name)
  local number = (cuts[1] and cuts[#cuts][1] or 0) + 1
  while cuts[1] and cuts[#cuts][2] >= (location or 0) do
    cuts[#cuts] = nil
  end
  cuts[#cuts + 1] = { number, location or 0 }
  store.put(change, SPACE, name, codec.encode(cuts))
  if location then C.ls_change_cut(change, name, location) end
  if not location then C.ls_change_drop(change, name) end
end

--- The stream's mark, and the first location that has changed since an earlier one.
---@param store luastream.EmbeddedStore
---@param name string
---@param earlier string?
---@return string mark
---@return number changed_from
function history.since(store, name, earlier)
  local identity, cuts = store:get(SPACE, IDENTITY), cuts_of(store, name)
  local known, count = (earlier or ""):match "^(%x+)%.(%d+)$"
  local changed_from = earlier and known ~= identity and 0 or math.huge
  for _, cut in ipairs(count and cuts or {}) do
    if cut[1] > tonumber(count) then changed_from = math.min(changed_from, cut[2]) end
  end
  return ("%s.%d"):format(identity, cuts[1] and cuts[#cuts][1] or 0), changed_from
end

return history
