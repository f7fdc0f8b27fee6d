--- The format of dead letters: writing one, and restoring the message from it.
local base64 = require "luastream.library.base64"
local codec = require "luastream.json.codec"
local core = require "luastream.core"
local ffi = require "ffi"
local message = require "luastream.engine.message"
local packed_pairs = require "luastream.engine.pairs"
local time = require "luastream.library.time"

local C, null = core.C, codec.null

local OBJECT_END, LIST_END = ("}]"):byte(1, 2)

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
  put_json(cursor, '"source":{')
  if path.data ~= nil then put_bytes(cursor, '"path":', path.data, path.length) end
  if entry.data ~= nil then put_bytes(cursor, '"entry":', entry.data, entry.length) end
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

--- Adds a letter to the cursor's `out`.
---@param cursor luastream.Cursor one without a limit
---@param origin luastream.Record the message as it entered the guarded steps
---@param err luastream.Error
function letters.write(cursor, origin, err)
  local envelope, now = origin.envelope, math.floor(C.ls_now() * 1000)
  if now ~= stamp.at then
    stamp.at, stamp.text = now, time.format(now / 1000)
  end
  put_json(cursor, "{")
  put_bytes(cursor, '"record":', origin.data, origin.length)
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
  put_text(cursor, '"failed_at":', stamp.text)
  if origin.kind == C.LS_TEXT then put_json(cursor, '"format":"text",') end
  if origin.failure ~= nil and origin.failure.truncated then
    put_json(cursor, '"truncated":true,')
  end
  cursor.envelope = envelope
  C.ls_cursor_put_last(cursor, true)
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
