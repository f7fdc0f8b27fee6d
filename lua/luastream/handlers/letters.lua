--- The format of dead letters: writing one, and restoring the message from it.
local base64 = require "luastream.library.base64"
local codec = require "luastream.json.codec"
local core = require "luastream.core"
local ffi = require "ffi"
local message = require "luastream.engine.message"
local packed_pairs = require "luastream.engine.pairs"
local time = require "luastream.library.time"

local C, null = core.C, codec.null

local letters = {}

--- Sets `name` to the text or, if that is not UTF-8, `name_base64` to its bytes.
local function put_bytes(holder, name, text)
  if type(text) == "string" and C.ls_utf8_prefix(text, #text) < #text then
    holder[name .. "_base64"] = base64.encode(text)
  else
    holder[name] = text or null
  end
  return holder
end

---@return string?
local function get_bytes(holder, name)
  local text, encoded = holder[name], holder[name .. "_base64"]
  if type(encoded) == "string" then return base64.decode(encoded) end
  return type(text) == "string" and text or nil
end

--- Many letters fail within one millisecond.
local stamp = { at = 0, text = "" }

---@param origin luastream.Record the message as it entered the guarded steps
---@param err luastream.Error
---@return string json
function letters.write(origin, err)
  local envelope, now = origin.envelope, math.floor(C.ls_now() * 1000)
  if now ~= stamp.at then
    stamp.at, stamp.text = now, time.format(now / 1000)
  end
  local letter = {
    error = err.message,
    kind = err.kind,
    step = err.step,
    source = message.position(origin),
    attempts = envelope.attempt,
    failed_at = stamp.text,
    headers = codec.mark_list {},
    format = origin.kind == C.LS_TEXT and "text" or nil,
    truncated = origin.failure ~= nil and origin.failure.truncated or nil,
  }
  put_bytes(letter, "record", ffi.string(origin.data, origin.length))
  put_bytes(letter, "key", core.text(envelope.key))
  for i, header in ipairs(packed_pairs.unpack(envelope.headers)) do
    letter.headers[i] = put_bytes(put_bytes({}, "name", header.name), "value", header.value)
  end
  return assert(codec.encode(letter))
end

--- Adds the message that a letter holds to `out`, in place of the record that the letter came in.
---@param out luastream.Batch
---@param carrier luastream.Record
---@param letter any
function letters.restore(out, carrier, letter)
  local bytes = type(letter) == "table" and get_bytes(letter, "record")
  if not bytes then error("this is no dead letter: it has no record", 0) end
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
  message.store(out, envelope.path, get_bytes(source, "path"))
  message.store(out, envelope.entry, get_bytes(source, "entry"))

  local kind = letter.format == "text" and C.LS_TEXT or C.LS_JSON
  local record = C.ls_batch_add_value(out, carrier, kind, bytes, #bytes)
  record.envelope, record.origin = envelope, nil
  record.line = type(source.line) == "number" and source.line or 0
end

return letters
