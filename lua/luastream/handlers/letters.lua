--- The format of dead letters: writing one, and restoring the message from it.
local Headers = require "luastream.engine.headers"
local base64 = require "luastream.library.base64"
local codec = require "luastream.json.codec"
local core = require "luastream.core"
local ffi = require "ffi"
local message = require "luastream.engine.message"
local packed_pairs = require "luastream.engine.pairs"
local time = require "luastream.library.time"

local C, null = core.C, codec.null

local OBJECT_END, LIST_END = ("}]"):byte(1, 2)

--- In bytes, for letters that a broker finds too large.
local LONGEST_CUT, LONGEST_ERROR, LEAST_GAIN = 2 ^ 18, 4096, 64

local letters = {}

---@param cursor luastream.Cursor
---@param json string
local function put_json(cursor, json) C.ls_cursor_put_json(cursor, json, #json) end

---@param cursor luastream.Cursor
---@param prefix string
---@param text string
local function put_text(cursor, prefix, text)
  C.ls_cursor_put_string(cursor, prefix, #prefix, text, #text)
end

--- Writes a member that holds text or null or, under `NAME_base64`, bytes that are not UTF-8.
---@param cursor luastream.Cursor
---@param prefix string the member's key and colon
---@param data any
---@param length integer
local function put_bytes(cursor, prefix, data, length)
  if data == nil then return put_json(cursor, prefix .. "null,") end
  if C.ls_utf8_prefix(data, length) < length then
    return put_text(
      cursor,
      prefix:sub(1, -3) .. '_base64":',
      base64.encode(ffi.string(data, length))
    )
  end
  C.ls_cursor_put_string(cursor, prefix, #prefix, data, length)
end

---@param cursor luastream.Cursor
---@param packed any an `ls_slice`
local function put_headers(cursor, packed)
  local separator = '"headers":[{'
  for _, header in ipairs(packed_pairs.unpack(packed)) do
    local value = header.value ~= null and header.value or nil
    put_json(cursor, separator)
    put_bytes(cursor, '"name":', header.name, #header.name)
    put_bytes(cursor, '"value":', value, value and #value or 0)
    C.ls_cursor_put_end(cursor, OBJECT_END)
    separator = "{"
  end
  C.ls_cursor_put_end(cursor, LIST_END)
end

---@param cursor luastream.Cursor
---@param origin luastream.Record
local function put_source(cursor, origin)
  local path, entry = origin.envelope.path, origin.envelope.entry
  local bucket, object = message.object_of(core.text(path))
  put_json(cursor, '"source":{')
  if path.data ~= nil then put_bytes(cursor, '"path":', path.data, path.length) end
  if bucket and object then
    put_bytes(cursor, '"bucket":', bucket, #bucket)
    put_bytes(cursor, '"object":', object, #object)
  end
  if entry.data ~= nil then put_bytes(cursor, '"entry":', entry.data, entry.length) end
  if origin.envelope.topic.data ~= nil then
    put_bytes(cursor, '"topic":', origin.envelope.topic.data, origin.envelope.topic.length)
    C.ls_cursor_put_number(cursor, '"partition":', #'"partition":', origin.envelope.partition)
    C.ls_cursor_put_number(cursor, '"offset":', #'"offset":', origin.envelope.offset)
  end
  if origin.line > 0 then C.ls_cursor_put_number(cursor, '"line":', #'"line":', origin.line) end
  C.ls_cursor_put_end(cursor, OBJECT_END)
end

---@return string?
local function get_bytes(holder, name)
  local text, encoded = holder[name], holder[name .. "_base64"]
  if type(encoded) == "string" then return base64.decode(encoded) end
  return type(text) == "string" and text or nil
end

--- Many letters fail within one millisecond.
local stamp = { at = 0, text = "" }

---@return string
local function failed_at()
  local now = math.floor(C.ls_now() * 1000)
  if now ~= stamp.at then
    stamp.at, stamp.text = now, time.format(now / 1000)
  end
  return stamp.text
end

--- A letter keeps its message's key. Its time is now: a topic drops what is old.
---@param out luastream.Batch
---@param origin luastream.Record
---@return any envelope
local function envelope_for(out, origin)
  local envelope = C.ls_batch_envelope(out, origin.envelope)
  envelope.time, envelope.destination.data = C.ls_now(), nil
  return envelope
end

---@param origin luastream.Record
local function is_truncated(origin) return origin.failure ~= nil and origin.failure.truncated end

--- Adds a letter to the cursor's `out`.
---@param cursor luastream.Cursor one without a limit
---@param origin luastream.Record the message as it entered the guarded steps
---@param err luastream.Error
---@param travels? boolean the sink writes keys, headers and times too
function letters.write(cursor, origin, err, travels)
  local envelope = origin.envelope
  put_json(cursor, "{")
  put_bytes(
    cursor,
    '"record":',
    origin.kind ~= C.LS_TOMBSTONE and origin.data or nil,
    origin.length
  )
  put_bytes(cursor, '"key":', envelope.key.data, envelope.key.length)
  if envelope.headers.length > 0 then
    put_headers(cursor, envelope.headers)
  else
    put_json(cursor, '"headers":[],')
  end
  put_text(cursor, '"error":', err.message)
  put_text(cursor, '"kind":', err.kind)
  put_text(cursor, '"step":', err.step)
  put_source(cursor, origin)
  C.ls_cursor_put_number(cursor, '"attempts":', #'"attempts":', envelope.attempt)
  put_text(cursor, '"failed_at":', failed_at())
  if origin.kind == C.LS_TEXT then put_json(cursor, '"format":"text",') end
  if is_truncated(origin) then put_json(cursor, '"truncated":true,') end
  if travels then
    envelope = envelope_for(cursor.out, origin)
    message.store(cursor.out, envelope.headers, nil)
  end
  cursor.envelope, cursor.record.serial, cursor.record.piece = envelope, origin.serial, origin.piece
  C.ls_cursor_put_last(cursor, true)
end

--- As `write`, but adds the message itself, with the rest in headers if those travel.
---@param cursor luastream.Cursor
---@param origin luastream.Record
---@param err luastream.Error
---@param travels? boolean
function letters.write_bare(cursor, origin, err, travels)
  local letter = C.ls_batch_add_value(cursor.out, origin, origin.kind, origin.data, origin.length)
  if not travels then return end
  local headers = Headers.new(packed_pairs.unpack(origin.envelope.headers))
  headers:set("luastream-error", err.message:sub(1, LONGEST_ERROR))
  headers:set("luastream-kind", err.kind)
  headers:set("luastream-step", err.step)
  headers:set("luastream-source", codec.encode(message.position(origin)))
  headers:set("luastream-attempts", origin.envelope.attempt)
  headers:set("luastream-failed-at", failed_at())
  if is_truncated(origin) then headers:set("luastream-truncated", true) end
  local envelope = envelope_for(cursor.out, origin)
  message.store(cursor.out, envelope.headers, packed_pairs.pack(headers.pairs))
  letter.envelope = envelope
end

--- The start of `bytes`: half at most, and not part of a character.
---@param bytes string
---@return string
local function shorten(bytes)
  local length = math.min(math.floor(#bytes / 2), LONGEST_CUT)
  local whole = C.ls_utf8_prefix(bytes, length)
  return bytes:sub(1, whole > length - 4 and whole or length)
end

--- Adds a shorter letter, which says that it was cut. Returns false if there is nothing left to cut.
---@param out luastream.Batch
---@param letter luastream.Record
---@param has_envelope boolean
---@return boolean
function letters.cut(out, letter, has_envelope)
  local text, envelope =
    ffi.string(letter.data, letter.length), C.ls_batch_envelope(out, letter.envelope)
  local before = #text
  if has_envelope then
    local fields = codec.decode(text)
    local kept = shorten(get_bytes(fields, "record") or "")
    fields[fields.record and "record" or "record_base64"] = fields.record and kept
      or base64.encode(kept)
    fields.error, fields.truncated = fields.error:sub(1, LONGEST_ERROR), true
    text = assert(codec.encode(fields))
  else
    local headers = Headers.new(packed_pairs.unpack(envelope.headers))
    headers:set("luastream-truncated", true)
    message.store(out, envelope.headers, packed_pairs.pack(headers.pairs))
    text = shorten(text)
  end
  if #text > before - LEAST_GAIN then return false end
  C.ls_batch_add_value(out, letter, C.LS_TEXT, text, #text).envelope = envelope
  return true
end

--- Sets where a message first came from.
---@param out luastream.Batch
---@param record luastream.Record
---@param envelope any its own
---@param source table as in a letter
function letters.restore_source(out, record, envelope, source)
  local is_kafka = type(source.partition) == "number" and type(source.offset) == "number"
  message.store(out, envelope.path, get_bytes(source, "path"))
  message.store(out, envelope.entry, get_bytes(source, "entry"))
  message.store(out, envelope.topic, is_kafka and get_bytes(source, "topic") or nil)
  if is_kafka then
    envelope.partition, envelope.offset = source.partition, source.offset
  end
  record.envelope, record.origin = envelope, nil
  record.line = type(source.line) == "number" and source.line or 0
end

--- Adds the message that a letter holds to `out`, in place of the record that the letter came in.
---@param out luastream.Batch
---@param carrier luastream.Record
---@param letter any
function letters.restore(out, carrier, letter)
  local bytes = type(letter) == "table" and get_bytes(letter, "record")
  local is_tombstone = type(letter) == "table" and letter.record == null and letter.kind ~= nil
  if not bytes and not is_tombstone then error("this is no dead letter: it has no record", 0) end
  if letter.truncated == true then
    error("the dead letter holds only the start of its message", 0)
  end
  if letter.kind == "decode" and letter.format == "text" then
    error("the dead letter holds a row that could not be read; mend its file instead", 0)
  end

  local envelope, headers = C.ls_batch_envelope(out, carrier.envelope), {}
  for i, header in ipairs(type(letter.headers) == "table" and letter.headers or {}) do
    headers[i] =
      { name = get_bytes(header, "name") or "", value = get_bytes(header, "value") or null }
  end
  message.store(out, envelope.key, get_bytes(letter, "key"))
  message.store(out, envelope.headers, packed_pairs.pack(headers))
  local source = type(letter.source) == "table" and letter.source or message.position(carrier)
  local kind = is_tombstone and C.LS_TOMBSTONE or letter.format == "text" and C.LS_TEXT or C.LS_RAW
  bytes = bytes or "null"
  letters.restore_source(
    out,
    C.ls_batch_add_value(out, carrier, kind, bytes, #bytes),
    envelope,
    source
  )
end

return letters
