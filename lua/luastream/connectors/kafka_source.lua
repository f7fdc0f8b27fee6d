--- Kafka topics as a source.
local core = require "luastream.core"
local ffi = require "ffi"
local kafka = require "luastream.connectors.kafka"
local schema = require "luastream.schema"
local script = require "luastream.script"
local settings = require "luastream.settings"
local tally = require "luastream.engine.tally"
local time = require "luastream.library.time"

local C = core.C

local STARTS = { earliest = C.LS_EARLIEST, latest = C.LS_LATEST }
local KINDS = { json = C.LS_RAW, text = C.LS_TEXT, bytes = C.LS_TEXT, dead_letter = C.LS_JSON }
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

local kafka_source = {
  options = schema.join({
    schema.name(
      "group",
      { doc = "the consumer group; without one every partition is read, and nothing is committed" }
    ),
    start_type(
      "start",
      { default = "earliest", doc = "where a partition begins if the group has no offset for it" }
    ),
    schema.boolean(
      "until_end",
      { default = false, doc = "read what is there at the start, and end" }
    ),
    schema.choice("format", {
      default = "json",
      values = { "json", "text", "bytes", "dead_letter" },
      doc = "as `text` or `bytes`, each record is a string",
    }),
  }, kafka.options),
}

---@param owner string
---@param address luastream.Address
---@param options table
---@param creates_topic? boolean
---@return luastream.Endpoint
function kafka_source.declare(owner, address, options, creates_topic)
  local topics = kafka.topics(owner, address)
  if not topics[1] then
    script.fail("%s: the address needs a topic, as in kafka://localhost:9092/orders", owner)
  end
  return {
    connector = kafka_source,
    address = address,
    options = options,
    label = address.label,
    topics = topics,
    replayable = true,
    remembers = options.group ~= nil,
    is_raw = options.format == "json",
    properties = kafka.properties(owner, address, options, {
      -- Librdkafka wants a name even from a consumer that joins no group.
      ["group.id"] = options.group or "luastream",
      ["enable.auto.commit"] = options.group ~= nil,
      ["enable.auto.offset.store"] = false,
      ["enable.partition.eof"] = true,
      ["auto.commit.interval.ms"] = 250,
      ["auto.offset.reset"] = "earliest",
      ["allow.auto.create.topics"] = creates_topic,
      ["session.timeout.ms"] = math.min(
        10000,
        tonumber((options.rdkafka or {})["max.poll.interval.ms"]) or math.huge
      ),
      ["heartbeat.interval.ms"] = 1000,
      -- After a broker's restart, librdkafka 2.0 may wait this long on a connection that it has dropped.
      ["socket.timeout.ms"] = 10000,
      ["fetch.max.bytes"] = math.max(
        8 * 2 ^ 20,
        tonumber((options.rdkafka or {})["message.max.bytes"]) or 0
      ),
      -- A busy partition whose queue is full waits this long behind a fetch for the idle ones.
      ["fetch.wait.max.ms"] = 25,
      ["fetch.error.backoff.ms"] = 100,
      ["fetch.queue.backoff.ms"] = C.rd_kafka_version() >= 0x020200ff and 5 or nil,
    }),
  }
end

---@param endpoint luastream.Endpoint
function kafka_source.check(endpoint)
  endpoint.endless = endpoint.is_queue or not (endpoint.options.until_end or settings.until_end)
end

---@param endpoint luastream.Endpoint
---@param id integer
---@param port luastream.Port
---@param on_hopeless fun(report: string)
---@return luastream.Reading
function kafka_source.start(endpoint, id, port, on_hopeless)
  local options, how = endpoint.options, ffi.new "ls_kafka_source_options" --[[@as any]]
  endpoint.arrays = { kafka.to_c(endpoint.properties), core.strings(endpoint.topics) }
  how.properties, how.topics = endpoint.arrays[1], endpoint.arrays[2]
  how.start, how.max_message, how.id, how.kind =
    options.start, settings.max_message, id, KINDS[options.format]
  how.commits, how.until_end = endpoint.remembers, not endpoint.endless
  how.tells_lag = settings.is_observed or false
  tally.add("bytes_total", math.huge)
  local consumer = C.ls_kafka_source(core.context.job, port, how)
  return {
    stop = function() C.ls_kafka_source_stop(consumer) end,
    catch_up = function() C.ls_kafka_source_catch_up(consumer) end,
    free = function()
      C.ls_job_free_connector(core.context.job, consumer)
      C.ls_job_free_sources(core.context.job, port)
    end,
    health = kafka.health(endpoint, on_hopeless),
  }
end

return kafka_source
