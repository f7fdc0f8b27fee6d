--- The messages that records stand for, as they entered the guarded steps.
local ffi = require "ffi"

---@class luastream.Origin
---@field record luastream.Record
---@field route integer

--- A set of origins, which holds from one batch to the next.
---@alias luastream.OriginSet table<number, table<number, true>>

local origins = {
  --- How many ways through merges one handler can tell apart.
  MOST_ROUTES = 512,
}

---@param record luastream.Record
---@return luastream.Record
local function origin_of(record) return record.origin ~= nil and record.origin or record end

--- Equal for the records of one batch that came of one record by one way.
---@param record luastream.Record
---@return number
function origins.family(record)
  -- A record is larger than 32 bytes, which leaves room after its address for the route.
  return tonumber(ffi.cast("intptr_t", origin_of(record))) + record.route / 16
end

--- Lists what a record stands for: one message, or each part of a batch. One may be there twice.
---@param record luastream.Record
---@param found? luastream.Origin[]
---@param route? integer
---@return luastream.Origin[] found
function origins.of(record, found, route)
  local origin = origin_of(record)
  found, route = found or {}, (route or 0) + record.route
  if not origin.gathered then found[#found + 1] = { record = origin, route = route } end
  local previous
  for i = 0, origin.gathered and origin.envelope.part_count - 1 or -1 do
    local part = origin.envelope.parts + i
    if part.failure == nil and origins.family(part) ~= previous then
      previous = origins.family(part)
      origins.of(part, found, route)
    end
  end
  return found
end

---@param origin luastream.Origin
local function tag(origin) return origin.record.entry * origins.MOST_ROUTES + origin.route end

---@param set luastream.OriginSet
---@param origin luastream.Origin
---@return boolean
function origins.has(set, origin)
  local tags = set[origin.record.serial]
  return tags ~= nil and tags[tag(origin)] == true
end

--- Returns false if it was there already.
---@param set luastream.OriginSet
---@param origin luastream.Origin
---@return boolean
function origins.add(set, origin)
  if origins.has(set, origin) then return false end
  local serial = origin.record.serial
  set[serial] = set[serial] or {}
  set[serial][tag(origin)] = true
  return true
end

--- Makes the test of whether all that a record stands for is in the set, for the records of one batch.
---@param set luastream.OriginSet
---@return fun(record: luastream.Record): boolean
function origins.covered_by(set)
  local known = {}
  return function(record)
    local origin = origin_of(record)
    if not origin.gathered and not set[origin.serial] then return false end
    local family = origins.family(record)
    if known[family] == nil then
      known[family] = true
      for _, each in ipairs(origins.of(record)) do
        known[family] = known[family] and origins.has(set, each)
      end
    end
    return known[family]
  end
end

return origins
