--- A message in a retry queue: its bytes, key and headers as they were, and one more header, the
--- stamp, with all else that the next attempt needs.
local base64 = require "luastream.library.base64"
local codec = require "luastream.json.codec"
local core = require "luastream.core"
local letters = require "luastream.handlers.letters"
local message = require "luastream.engine.message"
local packed_pairs = require "luastream.engine.pairs"

local C = core.C

local HEADER = "luastream-retry"

--- Later releases must read what earlier ones queued.
---@class luastream.Stamp
---@field owner string? the group of the retry that queued it
---@field due number epoch seconds
---@field tries integer under this handler
---@field attempt integer in all
---@field route integer
---@field from string? the sources of that route
---@field passed integer how many of the steps that are asked only once it has come through
---@field time number?
---@field source luastream.Position?
---@field meta string? packed, in base64
---@field format "text"?

local stamps = {}

--- Adds a message to `mail`. Its Kafka time is now: a topic drops what is old.
---@param mail luastream.Batch
---@param origin luastream.Record
---@param stamp luastream.Stamp with the handler's own fields
function stamps.add(mail, origin, stamp)
  local envelope = C.ls_batch_envelope(mail, origin.envelope)
  stamp.attempt, stamp.time, stamp.source =
    envelope.attempt, envelope.time, message.position(origin)
  stamp.meta = envelope.meta.length > 0 and base64.encode(assert(core.text(envelope.meta))) or nil
  stamp.format = origin.kind == C.LS_TEXT and "text" or nil
  if stamp.time - stamp.time ~= 0 then stamp.time = nil end
  local headers = packed_pairs.unpack(envelope.headers)
  headers[#headers + 1] = { name = HEADER, value = assert(codec.encode(stamp)) }
  message.store(mail, envelope.headers, packed_pairs.pack(headers))
  envelope.time, envelope.tries, envelope.destination.data = C.ls_now(), stamp.tries, nil
  C.ls_batch_add_value(mail, origin, origin.kind, origin.data, origin.length).envelope = envelope
end

---@param value any
---@param least number
---@return number
local function at_least(value, least)
  return type(value) == "number" and value > least and value or least
end

--- The stamp of a record. One that someone else put in the queue is due now, for its second try.
---@param record luastream.Record
---@return luastream.Stamp stamp
---@return luastream.Pair[] headers the others
function stamps.read(record)
  local headers = packed_pairs.unpack(record.envelope.headers)
  local last = headers[#headers]
  local found = last
    and last.name == HEADER
    and type(last.value) == "string"
    and codec.decode(table.remove(headers).value)
  local stamp = type(found) == "table" and found or {}
  stamp.due, stamp.tries, stamp.attempt =
    at_least(stamp.due, 0), at_least(stamp.tries, 1), at_least(stamp.attempt, 1)
  stamp.route, stamp.passed = at_least(stamp.route, 0), at_least(stamp.passed, 0)
  return stamp, headers
end

--- Adds the message of a queued record to `out`, as it was when it last failed.
---@param out luastream.Batch
---@param record luastream.Record
---@param stamp luastream.Stamp
---@param headers luastream.Pair[]
function stamps.restore(out, record, stamp, headers)
  local restored, envelope = C.ls_batch_add(out, record), C.ls_batch_envelope(out, record.envelope)
  local has_meta, meta = pcall(base64.decode, stamp.meta)
  message.store(out, envelope.headers, packed_pairs.pack(headers))
  message.store(out, envelope.meta, has_meta and packed_pairs.is_packed(meta) and meta or nil)
  envelope.attempt, envelope.time =
    stamp.attempt, type(stamp.time) == "number" and stamp.time or envelope.time
  if stamp.format == "text" then restored.kind = C.LS_TEXT end
  letters.restore_source(
    out,
    restored,
    envelope,
    type(stamp.source) == "table" and stamp.source or message.position(record)
  )
end

return stamps
