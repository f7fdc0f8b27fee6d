--- The messages that records stand for, as they entered the guarded steps. An origin is known by its
--- serial and its tag, which hold for every copy of it.

---@class luastream.Origin
---@field record luastream.Record
---@field route integer

--- By serial, then by tag. It has messages, and lists whose parts are all in it.
---@alias luastream.OriginSet table<number, table<number, true>>

local origins = {
  --- How many ways through merges one handler can tell apart.
  MOST_ROUTES = 512,
}

local entries = 0

--- Makes a record an origin that differs from the others of its serial.
---@param record luastream.Record
function origins.distinguish(record)
  entries = entries % 2 ^ 31 + 1
  record.entry = entries
end

---@param record luastream.Record
---@return luastream.Record
local function origin_of(record) return record.origin ~= nil and record.origin or record end

---@param origin luastream.Record
---@param route integer
local function tag_of(origin, route) return origin.entry * origins.MOST_ROUTES + route end

--- Among records of one serial, it is equal for those that came of one origin by one way.
---@param record luastream.Record
---@param route? integer that of the list whose part it is
---@return number
function origins.tag(record, route) return tag_of(origin_of(record), (route or 0) + record.route) end

---@param set luastream.OriginSet
---@param origin luastream.Origin
---@return boolean
function origins.has(set, origin)
  local tags = set[origin.record.serial]
  return tags ~= nil and tags[tag_of(origin.record, origin.route)] == true
end

--- Adds what a record stands for: one message, or each part of a list. Returns those that are new.
---@param set luastream.OriginSet
---@param record luastream.Record
---@param added? luastream.Origin[]
---@param route? integer
---@return luastream.Origin[] added
function origins.add(set, record, added, route)
  local origin, tag = origin_of(record), origins.tag(record, route)
  local tags = set[origin.serial] or {}
  added, route = added or {}, (route or 0) + record.route
  if tags[tag] then return added end
  set[origin.serial], tags[tag] = tags, true
  if not origin.gathered then added[#added + 1] = { record = origin, route = route } end
  for i = 0, origin.gathered and origin.envelope.part_count - 1 or -1 do
    local part = origin.envelope.parts + i
    if part.failure == nil then origins.add(set, part, added, route) end
  end
  return added
end

--- Makes the test of whether all that a record stands for is in a set, which must not change meanwhile.
---@param set luastream.OriginSet
---@return fun(record: luastream.Record): boolean
function origins.covered_by(set)
  local lists = {}
  return function(record)
    local origin, tag = origin_of(record), origins.tag(record)
    if not origin.gathered then
      return set[origin.serial] ~= nil and set[origin.serial][tag] == true
    end
    if lists[tag] == nil then
      lists[tag] = true
      for _, part in ipairs(origins.add({}, record)) do
        lists[tag] = lists[tag] and origins.has(set, part)
      end
    end
    return lists[tag]
  end
end

return origins
