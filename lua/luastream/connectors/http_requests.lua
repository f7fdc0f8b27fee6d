--- What the HTTP sink's requests hold: their bodies and headers.
local C = require("luastream.core").C
local client = require "luastream.clients.http"
local codec = require "luastream.json.codec"
local envelopes = require "luastream.formats.envelopes"
local ffi = require "ffi"
local packed_pairs = require "luastream.engine.pairs"
local set = require "luastream.set"

--- They are about one connection or one body, so a message's own would be wrong here.
local NOT_PASSED_ON =
  set "host connection keep-alive te trailer upgrade expect transfer-encoding content-length content-encoding content-type accept-encoding proxy-authorization authorization cookie x-http-method-override"
local LARGEST_REPLY = 2 ^ 24

local requests = {}

---@param endpoint luastream.Endpoint
local function is_batching(endpoint) return next(endpoint.options.batch) ~= nil end

---@param endpoint luastream.Endpoint
---@param parcel luastream.Parcel
---@param position integer
---@return luastream.Entry
function requests.entry(endpoint, parcel, position)
  local record, format = parcel.batch.records + position, endpoint.options.format
  local text = format == "messages" and envelopes.json_of(record)
    or ffi.string(record.data, record.length)
  local is_quoted = record.kind == C.LS_TEXT
    and (format == "json" or (is_batching(endpoint) and not format))
  return {
    parcel = parcel,
    position = position,
    text = is_quoted and assert(codec.encode(text)) or text,
  }
end

--- The script's headers and, as far as HTTP can carry them, a lone message's.
---@param endpoint luastream.Endpoint
---@param record luastream.Record
---@return table?
local function headers_for(endpoint, record)
  local own = endpoint.options.headers
  if
    is_batching(endpoint)
    or not endpoint.options.message_headers
    or record.envelope.headers.length == 0
  then
    return own
  end
  local headers, taken = {}, {}
  for name, value in pairs(own or {}) do
    headers[name], taken[name:lower()] = value, true
  end
  for _, header in ipairs(packed_pairs.unpack(record.envelope.headers)) do
    local name = header.name
    if
      client.is_header_name(name)
      and not taken[name:lower()]
      and not NOT_PASSED_ON[name:lower()]
    then
      local value = type(header.value) == "string" and header.value or ""
      headers[name] = headers[name] or {}
      table.insert(headers[name], (value:gsub("%c", client.encode)))
    end
  end
  return headers
end

---@param endpoint luastream.Endpoint
---@param entries luastream.Entry[]
---@return luastream.HttpRequest
function requests.of(endpoint, entries)
  local given, texts = endpoint.options, {}
  local record = entries[1].parcel.batch.records + entries[1].position
  for i, entry in ipairs(entries) do
    texts[i] = entry.text
  end
  local body, content_type = texts[1], "application/json"
  if given.format == "lines" or given.format == "messages" then
    body, content_type = table.concat(texts, "\n") .. "\n", "application/x-ndjson"
  elseif is_batching(endpoint) then
    body = "[" .. table.concat(texts, ",") .. "]"
  elseif record.kind == C.LS_TEXT and not given.format then
    body, content_type = client.body(body)
  end
  return {
    method = given.method,
    url = endpoint.address,
    headers = client.header_lines(headers_for(endpoint, record), content_type),
    body = body,
    timeout = given.timeout,
    max_reply = LARGEST_REPLY,
    ca_file = given.ca_file,
  }
end

return requests
