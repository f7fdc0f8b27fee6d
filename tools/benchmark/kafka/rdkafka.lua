--- The part of librdkafka with which the benchmark manages and watches topics.
local ffi = require "ffi"

ffi.cdef [[
  typedef struct { char *topic; int32_t partition; int64_t offset; void *metadata; size_t size;
                   void *opaque; int err; void *private; } rdkafka_partition;
  typedef struct { int count, size; rdkafka_partition *elements; } rdkafka_partitions;
  typedef struct { int err; void *topic; int32_t partition; void *payload; size_t length;
                   void *key; size_t key_length; int64_t offset; } rdkafka_message;

  void *rd_kafka_conf_new(void);
  int rd_kafka_conf_set(void *conf, const char *name, const char *value, char *problem, size_t room);
  void *rd_kafka_new(int type, void *conf, char *problem, size_t room);
  void rd_kafka_destroy(void *client);
  int rd_kafka_metadata(void *client, int all_topics, void *topic, void **metadata, int milliseconds);
  void rd_kafka_metadata_destroy(void *metadata);

  void *rd_kafka_queue_new(void *client);
  void *rd_kafka_queue_poll(void *queue, int milliseconds);
  int rd_kafka_event_error(void *event);
  void rd_kafka_event_destroy(void *event);
  void *rd_kafka_NewTopic_new(const char *name, int partitions, int copies, char *problem, size_t room);
  void *rd_kafka_DeleteTopic_new(const char *name);
  void *rd_kafka_ConfigResource_new(int type, const char *name);
  int rd_kafka_ConfigResource_set_config(void *resource, const char *name, const char *value);
  void rd_kafka_CreateTopics(void *client, void **items, size_t count, void *options, void *queue);
  void rd_kafka_DeleteTopics(void *client, void **items, size_t count, void *options, void *queue);
  void rd_kafka_AlterConfigs(void *client, void **items, size_t count, void *options, void *queue);

  rdkafka_partitions *rd_kafka_topic_partition_list_new(int size);
  rdkafka_partition *rd_kafka_topic_partition_list_add(rdkafka_partitions *list, const char *topic, int32_t partition);
  void rd_kafka_topic_partition_list_destroy(rdkafka_partitions *list);
  int rd_kafka_offsets_for_times(void *client, rdkafka_partitions *list, int milliseconds);

  void *rd_kafka_topic_new(void *client, const char *name, void *conf);
  void rd_kafka_topic_destroy(void *topic);
  int rd_kafka_produce(void *topic, int32_t partition, int flags, const char *payload, size_t length,
                       const void *key, size_t key_length, void *opaque);
  int rd_kafka_consume_start(void *topic, int32_t partition, int64_t offset);
  int rd_kafka_consume_stop(void *topic, int32_t partition);
  rdkafka_message *rd_kafka_consume(void *topic, int32_t partition, int milliseconds);
  void rd_kafka_message_destroy(rdkafka_message *message);
]]

local C = ffi.load "rdkafka"

local rdkafka = { C = C, PRODUCER = 0, CONSUMER = 1 }

function rdkafka.client(type, brokers, properties)
  local conf = C.rd_kafka_conf_new()
  local function set(name, value) assert(C.rd_kafka_conf_set(conf, name, value, nil, 0) == 0, name) end
  set("bootstrap.servers", brokers)
  set("socket.nagle.disable", "true")
  set("log_level", "3")
  for name, value in pairs(properties) do
    set(name, value)
  end
  local client = C.rd_kafka_new(type, conf, nil, 0)
  return client ~= nil and client or error "librdkafka made no client"
end

return rdkafka
