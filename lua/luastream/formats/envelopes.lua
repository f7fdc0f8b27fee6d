--- Whole messages as lines of JSON, as they pass between nodes. Bytes that are not UTF-8 stand as
--- `{"base64": ...}`.
local base64 = require "luastream.library.base64"
local codec = require "luastream.json.codec"
local core = require "luastream.core"
local ffi = require "ffi"
local message = require "luastream.engine.message"
local packed_pairs = require "luastream.engine.pairs"
local script = require "luastream.script"

local C = core.C

local FIELDS = require "luastream.set" "json text key time headers"

local envelopes = {}

---@param bytes any
---@return any
local function wrapped(bytes)
  local is_binary = type(bytes) == "string" and C.ls_utf8_prefix(bytes, #bytes) < #bytes
  return is_binary and { base64 = base64.encode(bytes) } or bytes
end

--- Raises if it stands for no bytes.
---@param value any
---@param what string
---@return string?
local function unwrapped(value, what)
  if value == nil or rawequal(value, codec.null) then return nil end
  local encoded = type(value) == "table" and value.base64
  return type(value) == "string" and value
    or encoded and base64.decode(encoded)
    or error(('%s must be a string, or {"base64": ...}'):format(what), 0)
end

---@param record luastream.Record
---@return string
function envelopes.json_of(record)
  local envelope, headers = record.envelope, nil
  for i, header in ipairs(packed_pairs.unpack(envelope.headers)) do
    headers = headers or {}
    headers[i] = { wrapped(header.name), wrapped(header.value) }
  end
  return (
    assert(codec.encode {
      [record.kind == C.LS_TEXT and "text" or "json"] = wrapped(message.bytes_of(record)),
      key = wrapped(core.text(envelope.key)),
      time = envelope.time - envelope.time == 0 and envelope.time or nil,
      headers = headers,
    })
  )
end

---@param batch luastream.Batch
---@param line string
---@return luastream.Record
local function add(batch, line)
  local given, headers = codec.decode(line), {}
  if type(given) ~= "table" or not next(given) then
    error("it must be a JSON object with fields", 0)
  end
  for field in pairs(given) do
    if not FIELDS[field] then error("its fields can be json or text, key, time and headers", 0) end
  end
  for i, header in ipairs(given.headers or {}) do
    headers[i] = {
      name = assert(unwrapped(header[1], "a header's name")),
      value = unwrapped(header[2], "its value") or codec.null,
    }
  end
  local text, json, envelope =
    unwrapped(given.text, "text"), unwrapped(given.json, "json"), C.ls_batch_envelope(batch, nil)
  envelope.time = given.time or envelope.time
  message.store(batch, envelope.key, unwrapped(given.key, "key"))
  message.store(batch, envelope.headers, packed_pairs.pack(headers))
  local bytes, kind =
    text or json or "null", text and C.LS_TEXT or json and C.LS_RAW or C.LS_TOMBSTONE
  return C.ls_batch_add_value(
    batch,
    ffi.new("ls_record", { envelope = envelope }),
    kind,
    bytes,
    #bytes
  )
end

--- Adds the message of a line, with an envelope of its own. Returns nil and the reason if it is none.
---@param batch luastream.Batch
---@param line string
---@return luastream.Record?
---@return string? problem
function envelopes.add(batch, line) return script.try(add, batch, line) end

return envelopes
