--- Sends records through a relay at a steady rate, and times each until it has been read back.
--- The time counts from when a record was due, so a stall shows in every record that it delays.
local clock = require "clock"
local documents = require "documents"
local rdkafka = require "kafka.rdkafka"
local settings = require "settings"

local C = rdkafka.C
local PARTITION, COPY = 0, 2

local RATE, RECORDS_PER_BURST = 10000, 10
local UNTIMED_RECORDS, TIMED_RECORDS = RATE, 3 * RATE
local DISTINCT_EVENTS, PATIENCE_SECONDS = 1000, 60

local Probe = {}
Probe.__index = Probe

local function open(input, output)
  local self = setmetatable({ events = {}, sent = 0 }, Probe)
  documents.events(
    DISTINCT_EVENTS,
    settings.documents,
    function(json, id) self.events[id] = json end
  )
  self.producer = rdkafka.client(
    rdkafka.PRODUCER,
    input.brokers,
    { ["linger.ms"] = "0", ["enable.idempotence"] = "true" }
  )
  self.consumer = rdkafka.client(rdkafka.CONSUMER, output.brokers, { ["fetch.wait.max.ms"] = "25" })
  self.input = C.rd_kafka_topic_new(self.producer, input.name, nil)
  self.output = C.rd_kafka_topic_new(self.consumer, output.name, nil)
  assert(C.rd_kafka_consume_start(self.output, PARTITION, 0) == 0)
  return self
end

function Probe:close()
  C.rd_kafka_consume_stop(self.output, PARTITION)
  C.rd_kafka_topic_destroy(self.output)
  C.rd_kafka_topic_destroy(self.input)
  C.rd_kafka_destroy(self.consumer)
  C.rd_kafka_destroy(self.producer)
end

function Probe:send()
  local json, key = self.events[self.sent % DISTINCT_EVENTS], tostring(self.sent)
  assert(C.rd_kafka_produce(self.input, PARTITION, COPY, json, #json, key, #key, nil) == 0)
  self.sent = self.sent + 1
end

--- Returns whether a record came within a millisecond.
function Probe:receive()
  local record = C.rd_kafka_consume(self.output, PARTITION, 1)
  if record == nil then return false end
  assert(record.err == 0, "the probe cannot read")
  C.rd_kafka_message_destroy(record)
  return true
end

--- Returns the delay of each record, in seconds. They come back in the order that they were sent.
function Probe:exchange(count)
  local started, sent, delays = clock.now(), 0, {}
  local function due(index) return started + (index - index % RECORDS_PER_BURST) / RATE end
  while #delays < count do
    local now = clock.now()
    assert(now < due(count) + PATIENCE_SECONDS, "the probe's records did not come back")
    while sent < count and due(sent) <= now do
      self:send()
      sent = sent + 1
    end
    if self:receive() then delays[#delays + 1] = clock.now() - due(#delays) end
  end
  return delays
end

local probe = {}

--- The 99th percentile in milliseconds, between two empty topics of one partition.
function probe.p99(input, output)
  local self = open(input, output)
  self:exchange(1) -- comes back once the relay has joined its group
  self:exchange(UNTIMED_RECORDS)
  local delays = self:exchange(TIMED_RECORDS)
  self:close()
  table.sort(delays)
  return delays[math.ceil(#delays * 0.99)] * 1000
end

return probe
