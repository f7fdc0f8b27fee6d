/* The yardstick for Kafka: librdkafka alone copies one topic to another, until it is killed.
 * usage: bare_loop BROKERS GROUP INPUT OUTPUT
 * Its properties are luastream's, except that an offset is stored when its record is read. */
#include <librdkafka/rdkafka.h>
#include <stdio.h>
#include <stdlib.h>

enum {
  POLL_MS = 100,
  RECORDS_PER_CHORE = 1000,
  FIRST_VERSION_THAT_REFILLS = 0x020200ff,
};

typedef struct {
  const char *name, *value;
} property;

static const property common_properties[] = {
    {"log_level", "3"},
    {"socket.nagle.disable", "true"},
    {"socket.keepalive.enable", "true"},
    {"topic.metadata.refresh.interval.ms", "30000"},
    {0},
};

/* All partitions share one queue here, so its limits are the sum of luastream's. */
static const property consumer_properties[] = {
    {"auto.offset.reset", "earliest"},
    {"auto.commit.interval.ms", "250"},
    {"enable.partition.eof", "true"},
    {"session.timeout.ms", "10000"},
    {"heartbeat.interval.ms", "1000"},
    {"fetch.max.bytes", "8388608"},
    {"fetch.wait.max.ms", "25"},
    {"fetch.error.backoff.ms", "100"},
    {"max.partition.fetch.bytes", "262144"},
    {"queued.max.messages.kbytes", "16384"},
    {"queued.min.messages", "40000"},
    {0},
};

static const property producer_properties[] = {
    {"enable.idempotence", "true"},
    {"enable.gapless.guarantee", "true"},
    {"partitioner", "murmur2_random"},
    {"message.timeout.ms", "0"},
    {"batch.num.messages", "10000"},
    {"batch.size", "1000000"},
    {"linger.ms", "5"},
    {"queue.buffering.max.kbytes", "8192"}, /* the window of luastream's sink */
    {0},
};

static _Noreturn void fail(const char *reason) {
  (void)fprintf(stderr, "bare_loop: %s\n", reason);
  exit(EXIT_FAILURE);
}

static void set(rd_kafka_conf_t *conf, const char *name, const char *value) {
  char problem[512];
  if (rd_kafka_conf_set(conf, name, value, problem, sizeof problem)) fail(problem);
}

static rd_kafka_conf_t *configure(const char *brokers, const property *own) {
  rd_kafka_conf_t *conf = rd_kafka_conf_new();
  set(conf, "bootstrap.servers", brokers);
  for (const property *each = common_properties; each->name; each++)
    set(conf, each->name, each->value);
  for (const property *each = own; each->name; each++) set(conf, each->name, each->value);
  return conf;
}

static rd_kafka_t *open_client(rd_kafka_type_t type, rd_kafka_conf_t *conf) {
  char problem[512];
  rd_kafka_t *client = rd_kafka_new(type, conf, problem, sizeof problem);
  if (!client) fail(problem);
  return client;
}

static rd_kafka_t *open_consumer(const char *brokers, const char *group, const char *topic) {
  rd_kafka_conf_t *conf = configure(brokers, consumer_properties);
  set(conf, "group.id", group);
  if (rd_kafka_version() >= FIRST_VERSION_THAT_REFILLS) set(conf, "fetch.queue.backoff.ms", "5");
  rd_kafka_t *consumer = open_client(RD_KAFKA_CONSUMER, conf);
  rd_kafka_poll_set_consumer(consumer);
  rd_kafka_topic_partition_list_t *topics = rd_kafka_topic_partition_list_new(1);
  rd_kafka_topic_partition_list_add(topics, topic, RD_KAFKA_PARTITION_UA);
  if (rd_kafka_subscribe(consumer, topics)) fail("cannot subscribe");
  rd_kafka_topic_partition_list_destroy(topics);
  return consumer;
}

static void on_report(rd_kafka_t *producer, const rd_kafka_message_t *message, void *unused) {
  (void)producer, (void)unused;
  if (message->err) fail(rd_kafka_err2str(message->err));
}

static rd_kafka_t *open_producer(const char *brokers) {
  rd_kafka_conf_t *conf = configure(brokers, producer_properties);
  rd_kafka_conf_set_dr_msg_cb(conf, on_report);
  return open_client(RD_KAFKA_PRODUCER, conf);
}

static void forward(rd_kafka_t *producer, rd_kafka_topic_t *topic,
                    const rd_kafka_message_t *record) {
  for (;;) {
    rd_kafka_resp_err_t error = rd_kafka_producev(
        producer, RD_KAFKA_V_RKT(topic), RD_KAFKA_V_MSGFLAGS(RD_KAFKA_MSG_F_COPY),
        RD_KAFKA_V_KEY(record->key, record->key_len),
        RD_KAFKA_V_VALUE(record->payload, record->len),
        RD_KAFKA_V_TIMESTAMP(rd_kafka_message_timestamp(record, NULL)), RD_KAFKA_V_END);
    if (!error) return;
    if (error != RD_KAFKA_RESP_ERR__QUEUE_FULL) fail(rd_kafka_err2str(error));
    rd_kafka_poll(producer, POLL_MS);
  }
}

/* An older librdkafka sleeps for up to a second once its queue is full. Luastream wakes it with
 * this call, and a yardstick that slept would be too easy to beat. */
static void prompt_refill(rd_kafka_t *consumer) {
  if (rd_kafka_version() < FIRST_VERSION_THAT_REFILLS)
    rd_kafka_sasl_set_credentials(consumer, "", "");
}

int main(int count, char **words) {
  if (count != 5) fail("usage: bare_loop BROKERS GROUP INPUT OUTPUT");
  rd_kafka_t *producer = open_producer(words[1]);
  rd_kafka_topic_t *output = rd_kafka_topic_new(producer, words[4], NULL);
  rd_kafka_t *consumer = open_consumer(words[1], words[2], words[3]);
  for (size_t polls = 1;; polls++) {
    rd_kafka_message_t *record = rd_kafka_consumer_poll(consumer, POLL_MS);
    if (!record || polls % RECORDS_PER_CHORE == 0) {
      rd_kafka_poll(producer, 0);
      prompt_refill(consumer);
    }
    if (!record) continue;
    if (!record->err) {
      forward(producer, output, record);
    } else if (record->err != RD_KAFKA_RESP_ERR__PARTITION_EOF) {
      fail(rd_kafka_message_errstr(record));
    }
    rd_kafka_message_destroy(record);
  }
}
