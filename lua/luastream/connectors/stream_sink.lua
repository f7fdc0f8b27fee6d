--- An embedded stream as a sink.
local Store = require "luastream.store"
local Writer = require "luastream.engine.writer"
local core = require "luastream.core"
local ffi = require "ffi"
local records = require "luastream.connectors.records"
local schema = require "luastream.schema"
local write_formats = require "luastream.formats.write"

local C = core.C

local retention_type = schema.type('a duration, or a size such as "10GiB"', function(value)
  local seconds = schema.seconds(value)
  local bytes = not seconds and schema.bytes(value)
  if (seconds or bytes or 0) > 0 then return { seconds = seconds, bytes = bytes or nil } end
end)

local letter_options = {
  retention_type("retention", {
    doc = "while it is written, delete what is older, or what is beyond this size, read or not; by default nothing",
  }),
  schema.boolean("exactly_once", {
    default = true,
    doc = "false accepts repeats after a crash, for steps that are otherwise refused",
  }),
}

local stream_sink = {
  options = schema.join(records.sink_options, letter_options),
  letter_options = letter_options,
}

---@param _ string
---@param address luastream.Address
---@param options table
---@return luastream.Endpoint
function stream_sink.declare(_, address, options)
  local endpoint = records.sink(stream_sink, address, options)
  endpoint.topics, endpoint.is_stream = { address.path }, true
  return endpoint
end

---@param endpoint luastream.Endpoint
---@param where string?
---@param claims { outputs: table }
function stream_sink.check(endpoint, where, claims)
  records.check_letters(endpoint, endpoint.label, where, claims)
end

---@param endpoint luastream.Endpoint
---@return luastream.WriteFormat
function stream_sink.formatter(endpoint)
  return endpoint.options.format and write_formats[endpoint.options.format]() or {}
end

---@param endpoint luastream.Endpoint
---@return luastream.Writer?
---@return string? problem
function stream_sink.open(endpoint)
  local store, options = Store.open(), endpoint.options
  local problem = store:claim()
  if problem then return nil, problem end
  local writer, retention = Writer.new(stream_sink.formatter(endpoint)), options.retention or {}
  local how = ffi.new "ls_stream_sink_options" --[[@as any]]
  how.stream, how.ledger = endpoint.address.path, options.ledger
  how.seconds, how.bytes = retention.seconds or math.huge, retention.bytes or math.huge
  writer.handle = C.ls_stream_sink(core.context.job, writer.port, store.handle, how)
  return writer
end

return stream_sink
