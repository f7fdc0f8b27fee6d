--- `msg`: a view of the cursor's current record. What a step changes waits in the run until it is
--- committed to the envelope of the results, so a failed call leaves no trace.
local Headers = require "luastream.engine.headers"
local codec = require "luastream.json.codec"
local core = require "luastream.core"
local ffi = require "ffi"
local key = require "luastream.key"
local packed_pairs = require "luastream.engine.pairs"

local C = core.C

---@class luastream.Changes
---@field key string|false|nil false clears it
---@field destination string?
---@field time number?
---@field headers luastream.Headers?
---@field meta table?

--- One stretch of a stage's work on a cursor.
---@class luastream.Run
---@field cursor luastream.Cursor nil once it is over
---@field step integer the node whose function runs
---@field rejected string|false
---@field changes luastream.Changes|false
---@field notes table<integer, any> by position among the results, from 0
---@field takes_parts boolean? its operation may reject a part
---@field rejected_parts table<integer, string>? the reasons, by the number of the part
---@field given any
---@field writes luastream.Dependency[]? what its results must wait for

---@class luastream.Message
---@field key string?
---@field time number
---@field headers luastream.Headers
---@field meta table
---@field source luastream.Position
---@field attempt integer
---@field rail integer?
---@field parts luastream.Message[]? those of a list, which can only be read and rejected
---@field bytes fun(self: luastream.Message): string
---@field reject fun(self: luastream.Message, reason?: any)

---@class luastream.Position
---@field path string?
---@field bucket string?
---@field object string?
---@field entry string?
---@field line integer?
---@field topic string?
---@field partition integer?
---@field offset integer?

local message = {}

---@param cursor luastream.Cursor
---@return luastream.Run
function message.run(cursor)
  return { cursor = cursor, step = 0, rejected = false, changes = false, notes = {} }
end

--- The bucket and the key, if a path is that of an object.
---@param path string?
---@return string? bucket
---@return string? key
function message.object_of(path)
  if path and path:sub(1, 5) == "s3://" then return path:match "^s3://([^/]*)/(.*)$" end
end

---@param record luastream.Record
---@return luastream.Position
function message.position(record)
  local envelope = record.envelope
  local topic, path = core.text(envelope.topic), core.text(envelope.path)
  local bucket, object = message.object_of(path)
  return {
    path = path,
    bucket = bucket,
    object = object,
    entry = core.text(envelope.entry),
    line = record.line > 0 and record.line or nil,
    topic = topic,
    partition = topic and envelope.partition,
    offset = topic and envelope.offset,
  }
end

---@return luastream.Run
local function run_of(msg)
  local run = type(msg) == "table" and rawget(msg, "_run")
  if not run then error("call it with a colon, as in msg:reject(reason)", 3) end
  if not run.cursor or run.cursor.visited ~= msg._number then
    error("a msg is valid only until its step returns; keep the values that you need", 3)
  end
  return run
end

---@param run luastream.Run
---@return luastream.Changes
local function changes_of(run)
  run.changes = run.changes or {}
  return run.changes --[[@as luastream.Changes]]
end

--- In `meta`, text stays as it is after this mark; anything else is JSON.
local RAW = "'"

local function unpack_meta(slice)
  local meta = {}
  for _, pair in ipairs(packed_pairs.unpack(slice)) do
    local value = pair.value
    meta[pair.name] = value:sub(1, 1) == RAW and value:sub(2) or codec.decode(value)
  end
  return meta
end

---@return string? packed
---@return string? problem
local function pack_meta(meta)
  local list = {}
  for name, value in pairs(meta) do
    if type(name) ~= "string" then return nil, "the keys of msg.meta must be text" end
    local text, problem = type(value) == "string" and RAW .. value or nil, nil
    if not text then
      text, problem = codec.encode(value, nil, "msg.meta." .. name)
    end
    if problem then return nil, problem end
    list[#list + 1] = { name = name, value = text }
  end
  return packed_pairs.pack(list)
end

local methods = {}

---@param record luastream.Record
---@return string?
function message.bytes_of(record)
  return record.kind ~= C.LS_TOMBSTONE and ffi.string(record.data, record.length) or nil
end

local function reason_of(reason) return reason == nil and "rejected" or tostring(reason) end

function methods.bytes(msg) return message.bytes_of(run_of(msg).cursor.record) end

function methods.reject(msg, reason)
  local run = run_of(msg)
  run.rejected = run.rejected or reason_of(reason)
end

--- The messages in a list.
---@param envelope any
---@return luastream.Record[]
function message.parts_of(envelope)
  local parts = {}
  for i = 0, envelope.part_count - 1 do
    parts[#parts + 1] = envelope.parts[i].failure == nil and envelope.parts + i or nil
  end
  return parts
end

---@type table<string, fun(record: luastream.Record): any>
local part_getters = {
  key = function(record) return (core.text(record.envelope.key)) end,
  time = function(record) return record.envelope.time end,
  attempt = function(record) return record.envelope.attempt end,
  source = message.position,
  headers = function(record) return Headers.new(packed_pairs.unpack(record.envelope.headers)) end,
  meta = function(record) return unpack_meta(record.envelope.meta) end,
}

local part_methods = {}

function part_methods.bytes(part) return run_of(part) and message.bytes_of(part._record) end

function part_methods.reject(part, reason)
  local run = run_of(part)
  if not run.takes_parts then
    error("only map, flat_map, filter, lookup and consume can reject a part", 2)
  end
  run.rejected_parts = run.rejected_parts or {}
  run.rejected_parts[part._part] = run.rejected_parts[part._part] or reason_of(reason)
end

local Part = {}

function Part.__index(part, name)
  local getter = part_getters[name]
  if not getter then return part_methods[name] end
  return run_of(part) and getter(part._record)
end

function Part.__newindex()
  error("a part cannot be changed; set this on the result of a flat_map", 2)
end

---@type table<string, fun(run: luastream.Run, envelope: any, msg: table): any>
local getters = {
  rail = function(_, envelope) return envelope.rail > 0 and envelope.rail or nil end,
  parts = function(run, envelope, msg)
    if envelope.part_count == 0 then return nil end
    local parts = rawget(msg, "_parts") or {}
    for i, record in ipairs(parts[1] and {} or message.parts_of(envelope)) do
      parts[i] =
        setmetatable({ _run = run, _number = msg._number, _part = i, _record = record }, Part)
    end
    rawset(msg, "_parts", parts)
    return parts
  end,
  attempt = function(_, envelope) return envelope.attempt end,
  source = function(run) return message.position(run.cursor.record) end,
  time = function(run, envelope) return run.changes and run.changes.time or envelope.time end,
  key = function(run, envelope)
    if run.changes and run.changes.key ~= nil then return run.changes.key or nil end
    return core.text(envelope.key) or nil
  end,
  headers = function(run, envelope)
    local changes = changes_of(run)
    changes.headers = changes.headers or Headers.new(packed_pairs.unpack(envelope.headers))
    return changes.headers
  end,
  meta = function(run, envelope)
    local changes = changes_of(run)
    changes.meta = changes.meta or unpack_meta(envelope.meta)
    return changes.meta
  end,
}

---@param run luastream.Run
---@param value any
function message.set_key(run, value) changes_of(run).key = key.text(value) or false end

---@param run luastream.Run
---@param topic string
function message.set_destination(run, topic) changes_of(run).destination = topic end

local SETTABLE_TYPES = { time = "number", meta = "table" }

local Message = {}

function Message.__index(msg, name)
  local getter = getters[name]
  if not getter then return methods[name] end
  local run = run_of(msg)
  return getter(run, run.cursor.envelope, msg)
end

function Message.__newindex(msg, name, value)
  local run = run_of(msg)
  if name == "key" then return message.set_key(run, value) end
  if not SETTABLE_TYPES[name] then
    error(("msg.%s cannot be set; set msg.key, msg.time or a field of msg.meta"):format(name), 2)
  elseif type(value) ~= SETTABLE_TYPES[name] then
    error(("msg.%s must be a %s"):format(name, SETTABLE_TYPES[name]), 2)
  end
  changes_of(run)[name] = value
end

---@param run luastream.Run
---@return luastream.Message
function message.new(run)
  return (setmetatable({ _run = run, _number = run.cursor.visited }, Message))
end

--- Sets a slice to a copy of `text` that lives as long as the batch; nil makes it absent.
---@param batch luastream.Batch
---@param slice any
---@param text string?
function message.store(batch, slice, text) C.ls_batch_store(batch, slice, text, text and #text or 0) end

--- Gives the results of the current record what the steps changed.
---@param run luastream.Run
---@return string? problem
function message.commit(run)
  local changes, out = changes_of(run), run.cursor.out
  local envelope = C.ls_batch_envelope(out, run.cursor.envelope)
  envelope.time = changes.time or envelope.time
  if changes.key ~= nil then message.store(out, envelope.key, changes.key or nil) end
  if changes.destination then message.store(out, envelope.destination, changes.destination) end
  if changes.headers then
    message.store(out, envelope.headers, packed_pairs.pack(changes.headers.pairs))
  end
  if changes.meta then
    local packed, problem = pack_meta(changes.meta)
    if problem then return problem end
    message.store(out, envelope.meta, packed)
  end
  run.cursor.envelope, run.changes = envelope, false
end

return message
