--- Topics on the benchmark's own broker, which starts when the first one is made.
local clock = require "clock"
local ffi = require "ffi"
local process = require "process"
local rdkafka = require "kafka.rdkafka"
local services = require "services"

local C = rdkafka.C
local BROKER_RESOURCE, LATEST = 4, -1
local PATIENCE_SECONDS = 30

local brokers, admin, answers

local function request(send, item)
  send(admin, ffi.new("void *[1]", item), 1, nil, answers)
  local answer = C.rd_kafka_queue_poll(answers, PATIENCE_SECONDS * 1000)
  assert(answer ~= nil and C.rd_kafka_event_error(answer) == 0, "the broker does not answer")
  C.rd_kafka_event_destroy(answer)
end

--- By default the files of a deleted topic stay for a minute, and runs would pile up on the disk.
local function hasten_deletion()
  local node = C.rd_kafka_ConfigResource_new(BROKER_RESOURCE, "1")
  C.rd_kafka_ConfigResource_set_config(node, "log.segment.delete.delay.ms", "200")
  request(C.rd_kafka_AlterConfigs, node)
end

--- Librdkafka remembers that a topic was unknown, as a new one is for a moment.
local function refresh_metadata()
  local metadata = ffi.new "void *[1]"
  assert(C.rd_kafka_metadata(admin, true, nil, metadata, PATIENCE_SECONDS * 1000) == 0)
  C.rd_kafka_metadata_destroy(metadata[0])
end

local function start_broker()
  services.need("kcat", "kcat")
  brokers = services.start("kafka", "KAFKA_BROKERS")
  admin = rdkafka.client(rdkafka.PRODUCER, brokers, { ["allow.auto.create.topics"] = "false" })
  answers = C.rd_kafka_queue_new(admin)
  hasten_deletion()
end

local Topic = {}
Topic.__index = Topic

local made = 0

--- A new, empty topic, with its `brokers`, `name` and `address`.
function Topic.new(partitions)
  if not brokers then start_broker() end
  made = made + 1
  local name = "bench-" .. made
  local topic = setmetatable({
    brokers = brokers,
    name = name,
    address = ("kafka://%s/%s"):format(brokers, name),
    partitions = partitions,
  }, Topic)
  request(C.rd_kafka_CreateTopics, C.rd_kafka_NewTopic_new(name, partitions, 1, nil, 0))
  local deadline = clock.now() + PATIENCE_SECONDS
  while not topic:count() do
    assert(clock.now() < deadline, "the broker made no topic")
    clock.sleep(0.02)
    refresh_metadata()
  end
  return topic
end

function Topic:delete() request(C.rd_kafka_DeleteTopics, C.rd_kafka_DeleteTopic_new(self.name)) end

--- How many records it holds, by one request. Nil while a partition has no leader.
function Topic:count()
  local ends = C.rd_kafka_topic_partition_list_new(self.partitions)
  for partition = 0, self.partitions - 1 do
    C.rd_kafka_topic_partition_list_add(ends, self.name, partition).offset = LATEST
  end
  local count = C.rd_kafka_offsets_for_times(admin, ends, PATIENCE_SECONDS * 1000) == 0 and 0 or nil
  for i = 0, self.partitions - 1 do
    count = count and ends.elements[i].err == 0 and count + tonumber(ends.elements[i].offset) or nil
  end
  C.rd_kafka_topic_partition_list_destroy(ends)
  return count
end

--- Adds the lines of a file, keyed by their numbers. A client that keeps keys keeps partitions too.
function Topic:load(path, copies)
  local command = [[awk '{ print NR "\t" $0 }' %s | kcat -P -b %s -t %s -K '\t']]
    .. " -X partitioner=murmur2_random -X linger.ms=100"
  process.run(command:format((path .. " "):rep(copies), self.brokers, self.name))
end

--- A shell command that prints `[partition, key, value]` for each record, partition by partition.
function Topic:dump_command()
  local command = [[for partition in $(seq 0 %d); do kcat -C -q -e -b %s -t %s -p $partition]]
    .. [[ -f '[%%p,"%%k",%%s]\n' -X fetch.wait.max.ms=10]]
    .. " -X queued.min.messages=10000000 -X queued.max.messages.kbytes=1000000; done"
  return command:format(self.partitions - 1, self.brokers, self.name)
end

return Topic
