--- A Kafka topic as a sink.
local Writer = require "luastream.engine.writer"
local core = require "luastream.core"
local failures = require "luastream.engine.failures"
local kafka = require "luastream.connectors.kafka"
local key = require "luastream.key"
local records = require "luastream.connectors.records"
local schema = require "luastream.schema"
local script = require "luastream.script"
local write_formats = require "luastream.formats.write"

local C = core.C

local topic_type = schema.predicate(
  "a topic's name, or a function",
  function(value) return type(value) == "function" or kafka.is_topic(value) end
)

---@param compression string
---@param period string
---@return luastream.Field[]
local function producing(compression, period)
  return schema.join({
    schema.choice("compression", {
      default = compression,
      values = { "none", "gzip", "snappy", "lz4", "zstd" },
      doc = "of each batch",
    }),
    schema.group("batch", {
      schema.count(
        "count",
        { default = 10000, min = 1, max = 1e6, doc = "the most records in a batch" }
      ),
      schema.size("bytes", { default = "1MB", min = 1, max = "1GB", doc = "its most bytes" }),
      schema.duration("period", {
        default = period,
        min = 0,
        max = "15m",
        doc = "the longest that a record waits for others",
      }),
    }),
  }, kafka.options)
end

local kafka_sink = {
  options = schema.join({
    topic_type(
      "topic",
      { doc = "instead of the address's; `topic(doc, msg)` may return nil for that one" }
    ),
  }, records.sink_options, producing("none", "5ms")),
  letter_options = producing("gzip", "500ms"),
}

--- What the engine writes itself is as large as the message and more, so the broker alone judges it.
local LARGEST_LETTER = 16e6

---@param choose function
---@param fallback string?
---@return table operation
local function choosing_topic(choose, fallback)
  local function check(name)
    name = key.text(name)
      or fallback
      or error("the topic function returned nothing, and the address has no topic", 0)
    return kafka.is_topic(name) and name
      or error(("%q is no topic: %s"):format(name:sub(1, 64), kafka.TOPIC_RULE), 0)
  end
  return { role = "destination", fn = choose, after = check }
end

---@param owner string
---@param address luastream.Address
---@param options table
---@return luastream.Endpoint
function kafka_sink.declare(owner, address, options)
  local topics = kafka.topics(owner, address)
  if topics[2] then
    script.fail("%s: give one topic; to write to several, use the stream twice", owner)
  end
  if not topics[1] and not options.topic then
    script.fail("%s: the address needs a topic, as in kafka://localhost:9092/orders", owner)
  end
  local properties = kafka.properties(owner, address, options, {
    ["enable.idempotence"] = true,
    ["partitioner"] = "murmur2_random",
    ["message.timeout.ms"] = 0,
    ["message.max.bytes"] = options.takes_letters and LARGEST_LETTER or 1e6,
    ["topic.metadata.propagation.max.ms"] = 5000,
    ["compression.type"] = options.compression,
    ["batch.num.messages"] = options.batch.count,
    ["batch.size"] = math.floor(options.batch.bytes),
    ["linger.ms"] = options.batch.period * 1000,
  })
  local acks = properties.acks or properties["request.required.acks"] or "all"
  if acks ~= "all" and acks ~= "-1" and properties["enable.idempotence"] == "true" then
    script.fail(
      '%s: rdkafka: with acks = %s records may be lost or reordered; to accept that, set ["enable.idempotence"] = false',
      owner,
      acks
    )
  end
  properties["enable.gapless.guarantee"] = properties["enable.idempotence"]
  local endpoint = records.sink(kafka_sink, address, options)
  if type(options.topic) == "function" then
    endpoint.routing = endpoint.routing or {}
    table.insert(endpoint.routing, choosing_topic(options.topic, topics[1]))
  end
  endpoint.topics = { type(options.topic) == "string" and options.topic or topics[1] }
  endpoint.properties = properties
  return endpoint
end

---@param endpoint luastream.Endpoint
---@param where string?
---@param claims { outputs: table }
function kafka_sink.check(endpoint, where, claims)
  local name = ("kafka://%s/%s"):format(kafka.brokers(endpoint.address), endpoint.topics[1])
  records.check_letters(endpoint, name, where, claims)
end

---@param endpoint luastream.Endpoint
---@return luastream.WriteFormat
function kafka_sink.formatter(endpoint)
  local most_bytes = tonumber(endpoint.properties["message.max.bytes"])
  local convert = endpoint.options.format and write_formats[endpoint.options.format]().format
  local function screen(batch, node)
    return failures.blame(C.ls_kafka_screen(batch, most_bytes), node)
  end
  return {
    screen = screen,
    format = function(batch, node) return screen(convert and convert(batch, node) or batch, node) end,
  }
end

---@param endpoint luastream.Endpoint
---@param job luastream.Job
---@return luastream.Writer
function kafka_sink.open(endpoint, job)
  local writer = Writer.new(kafka_sink.formatter(endpoint))
  writer.health = kafka.health(endpoint, function(report)
    job:fail(report)
    job:lose(writer)
  end)
  writer.refuses_late = true
  writer.handle = C.ls_kafka_sink(
    core.context.job,
    writer.port,
    kafka.to_c(endpoint.properties),
    endpoint.topics[1],
    endpoint.options.by_tries or false
  )
  return writer
end

return kafka_sink
