--- What topics and embedded streams share, so that one can stand in for the other.
local C = require("luastream.core").C
local key = require "luastream.key"
local schema = require "luastream.schema"
local script = require "luastream.script"
local settings = require "luastream.settings"
local time = require "luastream.library.time"

local STARTS = { earliest = C.LS_EARLIEST, latest = C.LS_LATEST }
--- As seconds this is the year 5138, so it must be milliseconds.
local ABSURD_SECONDS = 1e11

local start_type = schema.type(
  '"earliest", "latest", epoch seconds or RFC 3339 text',
  function(value)
    if type(value) == "string" and STARTS[value:lower()] then return STARTS[value:lower()] end
    local ok, seconds = true, tonumber(value)
    if not seconds then
      ok, seconds = pcall(time.parse, value)
    end
    return ok and seconds >= 0 and seconds < ABSURD_SECONDS and math.floor(seconds * 1000 + 0.5)
      or nil
  end
)

local records = {
  --- By a source's `format`.
  KINDS = { json = C.LS_RAW, text = C.LS_TEXT, bytes = C.LS_TEXT, dead_letter = C.LS_JSON },
  start = start_type(
    "start",
    { default = "earliest", doc = "where a partition begins if the group has no offset for it" }
  ),
  source_options = {
    schema.boolean(
      "until_end",
      { default = false, doc = "read what is there at the start, and end" }
    ),
    schema.choice("format", {
      default = "json",
      values = { "json", "text", "bytes", "dead_letter" },
      doc = "as `text` or `bytes`, each record is a string",
    }),
  },
  sink_options = {
    schema.key("key", { doc = "instead of `msg.key`" }),
    schema.choice("format", {
      values = { "json", "text", "bytes" },
      doc = "by default a string that a step made is written as it is, and anything else as JSON",
    }),
  },
}

---@param connector table
---@param address luastream.Address
---@param options table
---@return luastream.Endpoint
function records.source(connector, address, options)
  return {
    connector = connector,
    address = address,
    options = options,
    label = address.label,
    replayable = true,
    remembers = options.group ~= nil,
    has_places = true,
    is_raw = options.format == "json",
  }
end

---@param connector table
---@param address luastream.Address
---@param options table
---@return luastream.Endpoint
function records.sink(connector, address, options)
  return {
    connector = connector,
    address = address,
    options = options,
    label = address.label,
    routing = options.key and { { role = "key", fn = key.getter(options.key) } },
    takes_raw = options.format == nil or options.format == "json",
    has_headers = true,
  }
end

---@param endpoint luastream.Endpoint a source
function records.check(endpoint)
  endpoint.endless = endpoint.is_queue or not (endpoint.options.until_end or settings.until_end)
end

--- Dead letters in a retry queue would be tried again without end.
---@param endpoint luastream.Endpoint a sink
---@param name string the same however its address is spelled
---@param where string?
---@param claims { outputs: table }
function records.check_letters(endpoint, name, where, claims)
  if not endpoint.options.takes_letters then return end
  local earlier = claims.outputs[name]
  if earlier and earlier.is_queue ~= endpoint.options.is_queue then
    script.fail_at(
      where,
      "%s cannot be both a retry queue and a place for dead letters",
      endpoint.label
    )
  end
  claims.outputs[name] = endpoint.options
end

return records
