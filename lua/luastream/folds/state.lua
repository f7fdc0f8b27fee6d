--- A fold's accumulators, by key. Those in use are Lua values; the rest are in a store.
---
--- A call changes its accumulator in place, so undoing one that fails means making the accumulator
--- again. A small one is frozen after each call. A large one is frozen only at a checkpoint, and the
--- calls since then are made again.
local codec = require "luastream.json.codec"
local core = require "luastream.core"
local heap = require "luastream.heap"
local scheduler = require "luastream.engine.scheduler"
local settings = require "luastream.settings"

local C = core.C

local LARGE_BYTES = 1024
--- SQLite takes no larger value.
local MOST_FROZEN = 9e8
--- After about so many bytes of new entries a step's loop is made to pause, so that the state can spill.
local GROWTH_BYTES, ENTRY_BYTES = 2 ^ 22, 200
local PAGE_ENTRIES, PAGE_BYTES = 2048, 2 ^ 20

--- Text, or false for no key.
---@alias luastream.StateKey any

--- A call that may have to be made again. Its record is in `batch`, at `position`.
---@alias luastream.Call.Logged { batch: luastream.Batch, position: integer, note: any }

---@class luastream.State
---@field store luastream.EmbeddedStore
---@field space string
---@field is_durable boolean
---@field is_concluded boolean? its results at the end of the input have been given
---@field lost string? why it is not to be trusted any more
---@field owed integer about the bytes that the next checkpoint will freeze
--- The fold that has it sets these:
---@field ttl number?
---@field now number
---@field undoes boolean else a failure is the end of it, and nothing is frozen before it spills
---@field logs_large boolean
---@field replay fun(value: any, calls: luastream.Call.Logged[], count: integer): any
---@field due_of (fun(key: string, value: any): number)?
---@field private values table<luastream.StateKey, any>
---@field private frozen table<luastream.StateKey, string>
---@field private logs table<luastream.StateKey, luastream.Call.Logged[]>
---@field private expiries table<luastream.StateKey, number>
---@field private unsaved table<luastream.StateKey, true> changed since the store, or else `agenda`, was told
---@field private agenda { at: number, tie: string }[] a heap of when keys are due, or once were
---@field private dues table<string, number> those in the agenda that hold
---@field has_more boolean the store may have keys that are not in `values`; until then it has none
---@field private touched { key: luastream.StateKey, value: any, frozen: string?, note: any }[] by this message
---@field touched_count integer
---@field private grown number since the last such pause
local State = {}
State.__index = State

---@param store luastream.EmbeddedStore
---@param space string
---@param is_durable boolean
---@return luastream.State
function State.new(store, space, is_durable)
  local self = setmetatable({
    store = store,
    space = space,
    is_durable = is_durable,
    touched = {},
    touched_count = 0,
    owed = 0,
    grown = 0,
  }, State)
  self:empty()
  self.has_more = is_durable
  return self
end

---@private
function State:empty()
  self.values, self.frozen, self.logs, self.expiries, self.unsaved = {}, {}, {}, {}, {}
  self.agenda, self.dues, self.has_more = {}, {}, true
end

---@param key luastream.StateKey
local function stored_key(key) return key and "k" .. key or "" end
State.stored_key = stored_key

---@param name string as `stored_key` gives it
---@return luastream.StateKey
function State.key_of(name) return name ~= "" and name:sub(2) end

--- Returns nil and the reason if the value is no JSON value.
---@param value any
---@return string? frozen
---@return string? problem
local function freeze(value)
  local frozen, is_plain = codec.freeze(value, math.min(settings.max_message * 8, MOST_FROZEN))
  if is_plain and #frozen * 8 < settings.max_message then return frozen end
  local _, problem = codec.encode(value, settings.max_message)
  C.ls_json_take_repairs()
  return not problem and frozen or nil, problem or not frozen and "it is too large to keep" or nil
end

-- One message -------------------------------------------------------------------------------------

--- Raises if the store cannot be read.
---@param key luastream.StateKey
---@return any
function State:get(key)
  local value = self.values[key]
  if value == nil and self.has_more then
    local frozen, expires = self.store:get(self.space, stored_key(key))
    if not frozen then return nil end
    value = codec.thaw(frozen)
    self.values[key], self.frozen[key] = value, self.undoes and frozen or nil
    self.expiries[key] = expires < math.huge and expires or nil
  end
  local expires = self.expiries[key]
  if not expires or expires > self.now then return value end
  self.values[key], self.frozen[key], self.logs[key], self.expiries[key] = nil, nil, nil, nil
  return nil
end

--- The value for a call to change. `offer` follows, and then `accept` or `undo`.
---@param key luastream.StateKey
---@param note? any for `replay`
---@return any
function State:take(key, note)
  local value, count = self:get(key), self.touched_count + 1
  local slot = self.touched[count]
  if not slot then
    slot = {}
    self.touched[count] = slot
  end
  slot.key, slot.note, self.touched_count = key, note, count
  return value
end

--- Gives the key last taken its next value. Returns why that cannot be, if so.
---@param value any
---@return string?
function State:offer(value)
  local slot = self.touched[self.touched_count]
  slot.value = value
  if not self.undoes then return nil end
  local before, problem = self.logs_large and self.frozen[slot.key], nil
  if before and #before > LARGE_BYTES then
    slot.frozen = nil
  else
    slot.frozen, problem = freeze(value)
  end
  return problem
end

---@private
---@param slot table
---@param batch luastream.Batch
function State:accept_one(slot, batch)
  local key = slot.key
  if self.values[key] == nil then
    self.grown = self.grown + ENTRY_BYTES + #(key or "") + #(slot.frozen or "")
  end
  self.values[key] = slot.value
  if self.ttl or self.expiries[key] then self.expiries[key] = self.ttl and self.now + self.ttl end
  if not self.undoes then return end
  self.unsaved[key] = true
  if slot.frozen then
    self.frozen[key] = slot.frozen
    return
  end
  local log = self.logs[key] or {}
  self.logs[key], self.owed = log, self.owed + (log[1] and 0 or #self.frozen[key])
  log[#log + 1] = { batch = batch, position = batch.count - 1, note = slot.note }
end

--- Has what was offered count. It may let other tasks run.
---@param batch luastream.Batch its last record is the message, and it lasts until the next `verify`
function State:accept(batch)
  self:accept_one(self.touched[1], batch)
  if self.touched_count > 1 then
    for i = 2, self.touched_count do
      self:accept_one(self.touched[i], batch)
    end
  end
  self.touched_count = 0
  if self.grown < GROWTH_BYTES then return end
  self.grown = 0
  scheduler.make_way()
end

--- The value as of the last freeze and so many calls after it.
---@private
---@param key luastream.StateKey
---@param count? integer by default all
---@return any
function State:rebuilt(key, count)
  local frozen, log = self.frozen[key], self.logs[key]
  if not frozen then return nil end
  if not log then return codec.thaw(frozen) end
  local ok, value = pcall(self.replay, codec.thaw(frozen), log, count or #log)
  if ok then return value end
  self.lost = ("a call that had worked failed when it was made again, to undo another: %s"):format(
    value
  )
  error(self.lost, 0)
end

--- Puts back what a message that has failed has taken, if anything.
function State:undo()
  local count = self.touched_count
  self.touched_count = 0
  for i = 1, count do
    local key = self.touched[i].key
    self.values[key] = self:rebuilt(key)
  end
end

-- Checkpoints -------------------------------------------------------------------------------------

--- The first of a key's logged calls after which its value is no JSON value.
---@private
---@param key luastream.StateKey
---@return integer
function State:first_spoiling(key)
  local low, high = 1, #self.logs[key]
  while low < high do
    local middle = math.floor((low + high) / 2)
    if freeze(self:rebuilt(key, middle)) then
      low = middle + 1
    else
      high = middle
    end
  end
  return low
end

--- Freezes the large values. A call that has made one no JSON value is undone, and given to `blame`.
---@param blame fun(call: luastream.Call.Logged, problem: string)
function State:verify(blame)
  for key, log in pairs(self.logs) do
    local frozen, problem = freeze(self.values[key])
    while problem do
      local culprit = self:first_spoiling(key)
      problem = select(2, freeze(self:rebuilt(key, culprit))) or problem
      blame(table.remove(log, culprit), problem)
      self.values[key] = self:rebuilt(key)
      frozen, problem = freeze(self.values[key])
    end
    self.frozen[key], self.logs[key] = frozen, nil
  end
  self.owed = 0
end

--- Sets a value outside any call. Nil removes it.
---@param key luastream.StateKey
---@param value any
function State:set(key, value)
  self.values[key], self.unsaved[key] = value, true
  self.frozen[key] = value ~= nil and assert(codec.freeze(value, MOST_FROZEN)) or nil
end

--- Adds what has changed to `change`, after `verify`.
---@param change luastream.Change
function State:save(change)
  for key in pairs(self.undoes and self.has_more and self.unsaved or self.values) do
    local name, value = stored_key(key), self.values[key]
    local frozen = self.frozen[key]
      or value ~= nil and assert(codec.freeze(value, MOST_FROZEN))
      or nil
    local due = frozen and key and self.due_of and self.due_of(key, value) or math.huge
    local expires = self.expiries[key] or math.huge
    C.ls_change_put(change, self.space, name, #name, frozen, #(frozen or ""), expires, due)
  end
  self.unsaved = {}
end

--- Leaves all to the store, after `verify`. Raises if that fails.
function State:spill()
  local change = self.store:change()
  self:save(change)
  self:empty()
  local problem = self.store:submit(change):await()
  if problem then error(problem, 0) end
end

-- Reading what is saved ---------------------------------------------------------------------------

--- A saved entry.
---@alias luastream.Saved { key: luastream.StateKey, value: any }

---@param count integer
---@param bytes integer
local function has_room(count, bytes) return count < PAGE_ENTRIES and bytes < PAGE_BYTES end

---@private
---@param limit number? the latest that may be due
---@param begin function
---@return luastream.Saved[] page
---@return number? next when the entry after them is due, if there is one
function State:page(limit, begin, ...)
  local bytes, following = 0, nil
  local page = self.store:list(begin, function(found, count)
    local is_wanted = has_room(count, bytes) and found.due <= (limit or math.huge)
    bytes, following = bytes + found.value.length, not is_wanted and found.due or nil
    return is_wanted
  end, self.space, ...)
  for i, found in ipairs(page) do
    page[i] = { key = State.key_of(found.name), value = codec.thaw(found.value) }
  end
  return page, following
end

--- Some entries in the order of their keys. Raises if the store fails.
---@param after luastream.StateKey? nil for the first
---@return luastream.Saved[]
function State:page_after(after)
  if not self.has_more then self:spill() end
  local from = after == nil and "" or stored_key(after) .. "\0"
  return (self:page(nil, C.ls_view_entries, from, #from))
end

--- As `page_due`, for a state that is all in memory.
---@private
---@param time number
---@return luastream.Saved[] page
---@return number? next
function State:page_of_agenda(time)
  local agenda, dues, page, bytes = self.agenda, self.dues, {}, 0
  for key in pairs(self.unsaved) do
    local due = key and self.values[key] ~= nil and self.due_of(key, self.values[key]) or nil
    if due and due ~= dues[key] then heap.add(agenda, { at = due, tie = key }) end
    dues[key] = due
  end
  self.unsaved = {}
  while agenda[1] and agenda[1].at <= time and has_room(#page, bytes) do
    local first = heap.take(agenda)
    local key = first.tie
    if dues[key] == first.at then
      page[#page + 1] = { key = key, value = self.values[key] }
      bytes, dues[key] = bytes + #self.frozen[key], nil
    end
  end
  return page, agenda[1] and agenda[1].at
end

--- Some of the entries that are due by a time, by when and then by key. The caller must `set` each.
---@param time number
---@return luastream.Saved[] page
---@return number? next no other entry is due before it; nil if there is none
function State:page_due(time)
  if not self.has_more then return self:page_of_agenda(time) end
  return self:page(time, C.ls_view_due)
end

return State
