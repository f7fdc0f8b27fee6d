--- The test broker as others see it: kcat reads it, and librdkafka's own calls do the rest.
local cjson = require "cjson"
local ffi = require "ffi"
local servers = require "servers"

ffi.cdef [[
  typedef struct { char *topic; int32_t partition; int64_t offset; void *metadata; size_t size;
                   void *opaque; int err; void *private; } spec_partition;
  typedef struct { int count, size; spec_partition *elements; } spec_partitions;
  void *rd_kafka_conf_new(void);
  int rd_kafka_conf_set(void *conf, const char *name, const char *value, char *problem, size_t room);
  void *rd_kafka_new(int type, void *conf, char *problem, size_t room);
  void rd_kafka_destroy(void *handle);
  void *rd_kafka_queue_new(void *handle);
  void *rd_kafka_queue_poll(void *queue, int milliseconds);
  void rd_kafka_queue_destroy(void *queue);
  void rd_kafka_event_destroy(void *event);
  void *rd_kafka_NewTopic_new(const char *name, int partitions, int copies, char *problem, size_t room);
  int rd_kafka_NewTopic_set_config(void *topic, const char *name, const char *value);
  void rd_kafka_NewTopic_destroy(void *topic);
  void rd_kafka_CreateTopics(void *handle, void **topics, size_t count, void *options, void *queue);
  spec_partitions *rd_kafka_topic_partition_list_new(int size);
  void rd_kafka_topic_partition_list_add_range(spec_partitions *list, const char *topic, int first, int last);
  void rd_kafka_topic_partition_list_destroy(spec_partitions *list);
  int rd_kafka_committed(void *handle, spec_partitions *list, int milliseconds);
  int rd_kafka_offsets_for_times(void *handle, spec_partitions *list, int milliseconds);
  void *rd_kafka_headers_new(size_t size);
  int rd_kafka_header_add(void *headers, const char *name, ptrdiff_t name_length, const char *value, ptrdiff_t length);
  int rd_kafka_producev(void *handle, ...);
  int rd_kafka_flush(void *handle, int milliseconds);
]]

local C = ffi.C
local PRODUCER, CONSUMER, COPY, LATEST = 0, 1, 2, -1
local END, TOPIC, PARTITION, VALUE, KEY, FLAGS, TIMESTAMP, HEADERS = 0, 1, 3, 4, 5, 7, 8, 10

local kafka = {}

local function with_client(kind, properties, use)
  local conf = C.rd_kafka_conf_new()
  properties["bootstrap.servers"], properties.log_level = os.getenv "KAFKA_BROKERS", "0"
  for name, value in pairs(properties) do
    assert(C.rd_kafka_conf_set(conf, name, value, nil, 0) == 0, name)
  end
  local handle = C.rd_kafka_new(kind, conf, nil, 0)
  local result = use(handle)
  C.rd_kafka_destroy(handle)
  return result
end

local Topic = {}
Topic.__index = Topic

--- A topic that need not exist. `%s` in a format gives its address.
function kafka.named(name)
  local address = ("kafka://%s/%s"):format(os.getenv "KAFKA_BROKERS", name)
  return setmetatable({ name = name, address = address, partitions = 4 }, Topic)
end

function Topic:__tostring() return self.address end

--- Makes a new topic.
function kafka.topic(partitions, config)
  local topic = kafka.named(servers.unique "t")
  topic.partitions = partitions or 1
  with_client(PRODUCER, {}, function(handle)
    local queue, request =
      C.rd_kafka_queue_new(handle), C.rd_kafka_NewTopic_new(topic.name, topic.partitions, 1, nil, 0)
    for name, value in pairs(config or {}) do
      C.rd_kafka_NewTopic_set_config(request, name, value)
    end
    C.rd_kafka_CreateTopics(handle, ffi.new("void *[1]", request), 1, nil, queue)
    C.rd_kafka_event_destroy(C.rd_kafka_queue_poll(queue, 30000))
    C.rd_kafka_NewTopic_destroy(request)
    C.rd_kafka_queue_destroy(queue)
  end)
  return topic
end

local function produce(handle, topic, record)
  local function int(number) return ffi.new("int", number) end
  local function size(text) return ffi.new("size_t", text and #text or 0) end
  local headers = C.rd_kafka_headers_new(0)
  for _, header in ipairs(record.headers or {}) do
    C.rd_kafka_header_add(headers, header[1], -1, header[2], header[2] and #header[2] or 0)
  end
  -- stylua: ignore
  return C.rd_kafka_producev(handle, int(TOPIC), topic, int(FLAGS), int(COPY),
    int(PARTITION), int(record.partition or -1), int(VALUE), record.value, size(record.value),
    int(KEY), record.key, size(record.key), int(TIMESTAMP), ffi.new("int64_t", record.time or 0),
    int(HEADERS), headers, int(END))
end

--- A record is its value, or `{ value, key, partition, time, headers = { { name, value } } }`.
function Topic:send(records)
  local properties = {
    ["enable.idempotence"] = "false",
    ["max.in.flight"] = "1",
    ["retry.backoff.ms"] = "10",
    ["message.max.bytes"] = "10000000",
    ["queue.buffering.max.messages"] = "2000000",
  }
  with_client(PRODUCER, properties, function(handle)
    for _, record in ipairs(records) do
      assert(
        produce(handle, self.name, type(record) == "string" and { value = record } or record) == 0
      )
    end
    assert(C.rd_kafka_flush(handle, 60000) == 0)
  end)
  return self
end

--- Sends {"n":FIRST} to {"n":LAST}, dealt out over the partitions.
function Topic:send_numbered(first, last, padding)
  local records, pad = {}, padding and (',"pad":"%s"'):format(("x"):rep(padding)) or ""
  for n = first, last do
    records[#records + 1] = {
      value = ('{"n":%d%s}'):format(n, pad),
      key = "k" .. n % self.partitions,
      partition = n % self.partitions,
    }
  end
  return self:send(records)
end

--- What kcat prints of all records, with its flags.
function Topic:kcat(flags)
  local command =
    "kcat -C -q -e -b %s -t %s -X fetch.wait.max.ms=10 -X queued.min.messages=10000000 -X queued.max.messages.kbytes=2000000 %s 2>/dev/null"
  local pipe = assert(io.popen(command:format(os.getenv "KAFKA_BROKERS", self.name, flags)))
  local text = pipe:read "*a"
  pipe:close()
  return text
end

function Topic:values() return require("sandbox").split(self:kcat "") end

--- With `payload`, `key`, `partition`, `offset`, `ts` and `headers`, as kcat gives them.
function Topic:records()
  local records = {}
  for line in self:kcat("-J"):gmatch "[^\n]+" do
    records[#records + 1] = cjson.decode(line)
  end
  return records
end

--- Adds up the offsets that `ask` finds for the partitions. Nil if the broker cannot say.
local function sum_offsets(topic, properties, ask)
  return with_client(CONSUMER, properties, function(handle)
    local list, sum = C.rd_kafka_topic_partition_list_new(0), 0
    C.rd_kafka_topic_partition_list_add_range(list, topic.name, 0, topic.partitions - 1)
    for i = 0, list.count - 1 do
      list.elements[i].offset = LATEST
    end
    local is_known = ask(handle, list, 30000) == 0
    for i = 0, list.count - 1 do
      sum = sum + math.max(tonumber(list.elements[i].offset), 0)
      is_known = is_known and list.elements[i].err == 0
    end
    C.rd_kafka_topic_partition_list_destroy(list)
    return is_known and sum or nil
  end)
end

--- The sum of a group's offsets.
function Topic:committed(group)
  return sum_offsets(self, { ["group.id"] = group }, C.rd_kafka_committed)
end

--- How many records it has.
function Topic:size() return sum_offsets(self, {}, C.rd_kafka_offsets_for_times) end

return kafka
