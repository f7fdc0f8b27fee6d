--- Kafka topics as a source.
local core = require "luastream.core"
local ffi = require "ffi"
local kafka = require "luastream.connectors.kafka"
local records = require "luastream.connectors.records"
local schema = require "luastream.schema"
local script = require "luastream.script"
local settings = require "luastream.settings"
local tally = require "luastream.engine.tally"

local C = core.C

local kafka_source = {
  options = schema.join({
    schema.name(
      "group",
      { doc = "the consumer group; without one every partition is read, and nothing is committed" }
    ),
    records.start,
  }, records.source_options, kafka.options),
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
  local endpoint = records.source(kafka_source, address, options)
  endpoint.topics = topics
  endpoint.properties = kafka.properties(owner, address, options, {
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
  })
  return endpoint
end

kafka_source.check = records.check

---@param endpoint luastream.Endpoint
---@return string? problem
function kafka_source.prepare(endpoint)
  return endpoint.options.folds and require("luastream.store").open():claim()
end

---@param endpoint luastream.Endpoint
---@param id integer
---@param port luastream.Port
---@param on_hopeless fun(report: string)
---@return luastream.Reading
function kafka_source.start(endpoint, id, port, on_hopeless)
  local options, how = endpoint.options, ffi.new "ls_kafka_source_options" --[[@as any]]
  if options.folds then
    how.store, how.folds = require("luastream.store").open().handle, options.folds
    -- It must be told of all its partitions at once, and pass over no record.
    endpoint.properties["partition.assignment.strategy"] = "range"
    endpoint.properties["auto.offset.reset"] = "error"
  end
  if endpoint.starts_afresh then id = math.random(2 ^ 24, 2 ^ 31) end -- no earlier reader's
  endpoint.arrays = { kafka.to_c(endpoint.properties), core.strings(endpoint.topics) }
  how.properties, how.topics = endpoint.arrays[1], endpoint.arrays[2]
  how.start, how.max_message, how.id, how.kind =
    options.start, settings.max_message, id, records.KINDS[options.format]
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
