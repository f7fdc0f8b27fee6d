/* The Kafka sink. Its producer stops at the first error, so nothing overtakes what failed; a new
 * one then sends the rest in order. A broker refuses whole requests, so their records are suspects
 * only, and go one at a time through a second producer to find the guilty. */
#include "engine/sink.h"

#include <stdlib.h>

#include "connectors/kafka/client.h"
#include "connectors/kafka/records.h"
#include "engine/batch.h"

enum { WINDOW = 8 << 20, SMALLEST_REQUEST = 16 << 10, FLUSH_MS = 20 };

#define TICK_SECONDS 0.25
#define SILENCE_SECONDS 3.0
#define PAUSE_SECONDS 1.0
#define MISSING_SECONDS 10.0
#define NEW_TOPIC_SECONDS 0.1

typedef struct parcel parcel;

typedef struct {
  parcel *parcel;
  enum { UNSENT, SUSPECT, HOMELESS, SENT, DONE } state; /* homeless: its topic was not found */
  rd_kafka_resp_err_t refusal;
} record_slot;

/* A delivery, and how each of its records stands. */
struct parcel {
  parcel *next;
  ls_delivery *delivery;
  uint32_t unfinished, refused;
  record_slot slots[];
};

typedef struct {
  rd_kafka_t *handle;
  rd_kafka_topic_t *topic;
} producer;

typedef struct {
  ls_kafka_client client;
  ls_sink base;
  char *topic;
  ls_cache *missing; /* topics, under our brokers' names */
  producer bulk, single;
  parcel *oldest, **after_newest;
  parcel *sending; /* with `position`, the next record to look at */
  uint32_t position;
  size_t parcels, hurried; /* how many there are, and how many of the oldest must not linger */
  size_t sent;             /* records that await their reports */
  size_t request_bytes;    /* halved while the broker finds requests too large */
  size_t suspect_size;     /* a record this large goes alone */
  size_t oversized;        /* suspects of that, since the producer broke */
  double heard_at, resume_at;
  bool by_tries, broken, alone, closing;
} kafka_sink;

static kafka_sink *sink_of(ls_sink *base) {
  return (kafka_sink *)((char *)base - offsetof(kafka_sink, base));
}

static const ls_record *record_of(const record_slot *slot) {
  return &slot->parcel->delivery->batch->records[slot - slot->parcel->slots];
}

/* ---- Reports ---- */

static bool is_too_large(rd_kafka_resp_err_t error) {
  return error == RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE ||
         error == RD_KAFKA_RESP_ERR_RECORD_LIST_TOO_LARGE;
}

static bool blames_a_record(rd_kafka_resp_err_t error) {
  return is_too_large(error) || error == RD_KAFKA_RESP_ERR_INVALID_RECORD ||
         error == RD_KAFKA_RESP_ERR_INVALID_TIMESTAMP;
}

static bool blames_the_topic(rd_kafka_resp_err_t error) {
  return error == RD_KAFKA_RESP_ERR__UNKNOWN_TOPIC ||
         error == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART ||
         error == RD_KAFKA_RESP_ERR_TOPIC_EXCEPTION;
}

static void finish(kafka_sink *self, record_slot *slot, rd_kafka_resp_err_t refusal) {
  slot->state = DONE;
  slot->refusal = refusal;
  slot->parcel->unfinished--;
  slot->parcel->refused += refusal != RD_KAFKA_RESP_ERR_NO_ERROR;
  if (is_too_large(refusal))
    self->suspect_size = LS_MIN(self->suspect_size, ls_kafka_size(record_of(slot)));
}

/* Whether a broker has lately said that a topic does not exist. `learn` notes that it has. */
static bool is_missing(kafka_sink *self, ls_slice topic, bool learn) {
  char key[1024];
  snprintf(key, sizeof key, "%.*s %s", (int)topic.length, topic.data,
           ls_kafka_property(&self->client, "bootstrap.servers", ""));
  uint32_t length = (uint32_t)strlen(key);
  if (learn)
    ls_cache_put(self->missing, key, length, "", 0, ls_clock(), ls_clock() + MISSING_SECONDS, true);
  return ls_cache_get(self->missing, key, length, ls_clock(), key, 0) >= 0;
}

static void take_error(kafka_sink *self, record_slot *slot, rd_kafka_resp_err_t error, bool alone) {
  ls_slice chosen = record_of(slot)->envelope->destination;
  bool is_homeless = blames_the_topic(error) && chosen.data;
  if ((blames_a_record(error) && alone) || (is_homeless && is_missing(self, chosen, false))) {
    finish(self, slot, error);
    return;
  }
  slot->state = blames_a_record(error) ? SUSPECT : is_homeless ? HOMELESS : UNSENT;
  self->oversized += is_too_large(error);
  bool is_a_cause = slot->state == UNSENT && error != RD_KAFKA_RESP_ERR__PURGE_QUEUE &&
                    error != RD_KAFKA_RESP_ERR__FATAL;
  if (is_a_cause && self->resume_at < ls_clock()) {
    char reason[512];
    snprintf(reason, sizeof reason, "there is no topic \"%s\"", self->topic ? self->topic : "");
    ls_kafka_complain(&self->client, error,
                      blames_the_topic(error) ? reason : rd_kafka_err2str(error));
    self->resume_at = ls_clock() + PAUSE_SECONDS;
  }
  self->broken = true;
}

static void on_report(rd_kafka_t *handle, const rd_kafka_message_t *message, void *opaque) {
  kafka_sink *self = opaque;
  self->sent--;
  if (message->err) {
    take_error(self, message->_private, message->err, handle == self->single.handle);
  } else {
    finish(self, message->_private, RD_KAFKA_RESP_ERR_NO_ERROR);
    if (self->client.down || !self->client.worked) ls_kafka_up(&self->client);
  }
}

static void return_refused(kafka_sink *self, const parcel *done) {
  ls_batch *batch = done->delivery->batch;
  ls_batch *refused = ls_batch_derive(batch);
  for (uint32_t i = 0; i < batch->count; i++) {
    if (!done->slots[i].refusal) continue;
    ls_slice topic = batch->records[i].envelope->destination;
    if (!topic.data) topic = ls_slice_of(self->topic);
    char words[512];
    snprintf(words, sizeof words, "topic \"%.*s\": %s", (int)topic.length, topic.data,
             rd_kafka_err2str(done->slots[i].refusal));
    ls_batch_add_failure(
        refused, &batch->records[i],
        &(ls_failure){.kind = LS_REFUSED, .message = ls_slice_of(words), .late = true});
  }
  done->delivery->messages -= LS_MIN(done->refused, done->delivery->messages);
  ls_port_send(&self->base.port, LS_REFUSAL, 0, refused);
}

static void settle_oldest(kafka_sink *self, bool delivered) {
  parcel *done = self->oldest;
  self->oldest = done->next;
  if (!self->oldest) self->after_newest = &self->oldest;
  if (self->sending == done) {
    self->sending = done->next;
    self->position = 0;
  }
  self->parcels--;
  self->hurried -= self->hurried > 0;
  if (delivered && done->refused > 0) return_refused(self, done);
  ls_sink_done(&self->base, done->delivery, delivered);
  free(done);
}

/* ---- Producers ---- */

/* On librdkafka's threads too. */
static int32_t partition_by_tries(const rd_kafka_topic_t *topic, const void *key, size_t key_length,
                                  int32_t count, void *unused, void *slot) {
  (void)topic, (void)key, (void)key_length, (void)unused;
  return (int32_t)LS_MIN(record_of(slot)->envelope->tries, (uint32_t)count) - 1;
}

static void open_producer(kafka_sink *self, producer *opened) {
  rd_kafka_conf_t *conf = ls_kafka_conf(&self->client);
  rd_kafka_conf_set_dr_msg_cb(conf, on_report);
  char digits[24];
  snprintf(digits, sizeof digits, "%zu", self->request_bytes);
  rd_kafka_conf_set(conf, "batch.size", digits, NULL, 0);
  if (opened == &self->single)
    rd_kafka_conf_set(conf, "enable.gapless.guarantee", "false", NULL, 0);
  if (self->by_tries) {
    rd_kafka_conf_set(conf, "sticky.partitioning.linger.ms", "0", NULL, 0);
    rd_kafka_topic_conf_set_partitioner_cb(rd_kafka_conf_get_default_topic_conf(conf),
                                           partition_by_tries);
  }
  opened->handle = ls_kafka_open(&self->client, RD_KAFKA_PRODUCER, conf);
  if (!opened->handle) return;
  if (self->topic) opened->topic = rd_kafka_topic_new(opened->handle, self->topic, NULL);
  rd_kafka_queue_t *reports = rd_kafka_queue_get_main(opened->handle);
  ls_kafka_wake_on(&self->client, reports);
  rd_kafka_queue_destroy(reports);
}

static void close_producer(producer *closed) {
  if (closed->topic) rd_kafka_topic_destroy(closed->topic);
  if (closed->handle) rd_kafka_destroy(closed->handle);
  *closed = (producer){0};
}

/* Replaces the producers once all that they held is back. */
static void mend(kafka_sink *self) {
  if (self->sent > 0) rd_kafka_purge(self->bulk.handle, RD_KAFKA_PURGE_F_QUEUE);
  if (self->sent > 0 || ls_clock() < self->resume_at) return;
  if (self->oversized > 1) self->request_bytes = LS_MAX(self->request_bytes / 2, SMALLEST_REQUEST);
  close_producer(&self->bulk);
  if (self->alone) close_producer(&self->single);
  open_producer(self, &self->bulk);
  self->sending = self->oldest;
  self->position = 0;
  self->oversized = 0;
  self->broken = false;
}

/* Librdkafka also gives up on a topic while no broker can be asked, or one is still making it.
 * Returns false if there is no answer yet. */
static bool look_for_topic(kafka_sink *self, record_slot *slot) {
  ls_slice name = record_of(slot)->envelope->destination;
  char text[256];
  snprintf(text, sizeof text, "%.*s", (int)name.length, name.data);
  rd_kafka_resp_err_t error = RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART;
  for (int tries = 0; tries < 10 && blames_the_topic(error) && !is_missing(self, name, false);
       tries++) {
    if (tries > 0) ls_block(TICK_SECONDS);
    error = ls_kafka_look_up(self->bulk.handle, text, NULL);
  }
  if (blames_the_topic(error) && is_missing(self, name, true)) finish(self, slot, error);
  if (slot->state == DONE || !error) return true;
  ls_kafka_down(&self->client, NULL);
  return false;
}

/* Returns false if the record must wait. */
static bool send_one(kafka_sink *self, record_slot *slot) {
  if (slot->state == HOMELESS && !look_for_topic(self, slot)) return false;
  if (slot->state == DONE) return true;
  const ls_record *record = record_of(slot);
  bool alone = slot->state == SUSPECT || ls_kafka_size(record) >= self->suspect_size;
  if ((alone || self->alone) && self->sent > 0) {
    self->hurried = self->parcels;
    return false;
  }
  self->alone = alone;
  producer *chosen = alone ? &self->single : &self->bulk;
  if (!chosen->handle) open_producer(self, chosen);
  if (!chosen->handle) return false;
  rd_kafka_resp_err_t error = ls_kafka_produce(chosen->handle, chosen->topic, record, slot);
  if (error == RD_KAFKA_RESP_ERR__QUEUE_FULL && self->sent > 0) return false;
  if (error) {
    take_error(
        self, slot,
        error == RD_KAFKA_RESP_ERR__QUEUE_FULL ? RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE : error,
        true);
  } else {
    slot->state = SENT;
    self->sent++;
  }
  return !self->broken;
}

static void send_more(kafka_sink *self) {
  for (; self->sending; self->sending = self->sending->next, self->position = 0) {
    for (; self->position < self->sending->delivery->batch->count; self->position++) {
      record_slot *slot = &self->sending->slots[self->position];
      if (slot->state != DONE && !send_one(self, slot)) return;
    }
  }
}

/* ---- The thread ---- */

static void take_delivery(kafka_sink *self, ls_delivery *delivery) {
  uint32_t count = delivery->batch->count;
  parcel *added = ls_allocate(sizeof *added + count * sizeof(record_slot));
  added->delivery = delivery;
  added->unfinished = count;
  for (uint32_t i = 0; i < count; i++) added->slots[i].parcel = added;
  if (!self->oldest) self->heard_at = ls_clock();
  if (!self->sending) self->sending = added;
  *self->after_newest = added;
  self->after_newest = &added->next;
  self->parcels++;
}

static void serve_inbox(kafka_sink *self, double seconds) {
  ls_loop *loop = self->client.inbox.loop;
  if (seconds > 0) ls_loop_wait(loop, seconds);
  for (const ls_event *event; (event = ls_loop_next(loop));) {
    if (event->kind == LS_BATCH) take_delivery(self, event->pointer);
    if (event->kind == LS_STALLED || event->kind == LS_DRAIN) self->hurried = self->parcels;
    if (event->kind == LS_DRAIN) self->closing = true;
    if (event->kind == LS_FAILED) self->client.hopeless = true;
  }
}

/* Returns whether there were any. */
static bool take_reports(kafka_sink *self) {
  size_t before = self->sent;
  producer *busy = self->alone ? &self->single : &self->bulk;
  if (self->hurried > 0 && self->sent > 0) rd_kafka_flush(busy->handle, FLUSH_MS);
  if (self->bulk.handle) rd_kafka_poll(self->bulk.handle, 0);
  if (self->single.handle) rd_kafka_poll(self->single.handle, 0);
  while (self->oldest && self->oldest->unfinished == 0) settle_oldest(self, true);
  return self->sent < before;
}

static void deliver(kafka_sink *self) {
  double linger = strtod(ls_kafka_property(&self->client, "linger.ms", "5"), NULL) / 1000;
  double asked_at = ls_clock();
  while (!self->client.hopeless && (self->oldest || !self->closing)) {
    if (self->broken) mend(self);
    if (!self->broken && !self->client.hopeless) send_more(self);
    bool heard = take_reports(self);
    double silence = SILENCE_SECONDS + (self->hurried > 0 ? 0 : linger);
    if (heard) self->heard_at = ls_clock();
    /* Librdkafka would take a second to ask again about a topic that the broker is making. */
    bool may_be_new =
        !self->client.worked && self->topic && self->sent > 0 && !self->client.trouble[0];
    if (may_be_new && ls_clock() > asked_at + NEW_TOPIC_SECONDS) {
      ls_kafka_look_up(self->bulk.handle, self->topic, NULL);
      asked_at = ls_clock();
    }
    if (self->sent > 0 && ls_clock() > self->heard_at + silence) {
      ls_kafka_down(&self->client, NULL);
      self->heard_at = ls_clock();
    }
    bool is_busy =
        (heard && (self->sending || self->broken)) || (self->hurried > 0 && self->sent > 0);
    serve_inbox(self, is_busy || (self->closing && !self->oldest) ? 0 : TICK_SECONDS);
  }
}

static void run(void *argument) {
  kafka_sink *self = argument;
  open_producer(self, &self->bulk);
  deliver(self);
  close_producer(&self->bulk);
  close_producer(&self->single);
  while (self->oldest || !self->closing) {
    while (self->oldest) settle_oldest(self, false);
    if (!self->closing) serve_inbox(self, TICK_SECONDS);
  }
  ls_port_send(&self->base.port, LS_CLOSED, 0, NULL);
}

static void enqueue(ls_sink *sink, ls_delivery *delivery) {
  ls_port_send(&sink_of(sink)->client.inbox, LS_BATCH, 0, delivery);
}

static void hurry(ls_sink *sink) {
  ls_port_send(&sink_of(sink)->client.inbox, LS_STALLED, 0, NULL);
}

static void give_up(ls_sink *sink) {
  ls_port_send(&sink_of(sink)->client.inbox, LS_FAILED, 0, NULL);
}

static void begin_closing(ls_sink *sink) {
  ls_port_send(&sink_of(sink)->client.inbox, LS_DRAIN, 0, NULL);
}

static void free_sink(ls_sink *sink) {
  kafka_sink *self = sink_of(sink);
  ls_kafka_client_free(&self->client);
  free(self->topic);
  free(self);
}

ls_sink *ls_kafka_sink(ls_job *job, const ls_port *port, const char **properties, const char *topic,
                       bool by_tries) {
  static const ls_sink_type type = {.write = enqueue,
                                    .flush = hurry,
                                    .give_up = give_up,
                                    .close = begin_closing,
                                    .free = free_sink,
                                    .window = WINDOW};
  kafka_sink *self = ls_allocate(sizeof *self);
  ls_kafka_client_init(&self->client, port, properties);
  self->topic = ls_copy_string(topic);
  self->missing = ls_job_cache(job, "kafka missing topics");
  self->by_tries = by_tries;
  self->after_newest = &self->oldest;
  self->request_bytes =
      strtoul(ls_kafka_property(&self->client, "batch.size", "1000000"), NULL, 10);
  self->suspect_size = SIZE_MAX;
  ls_sink_init(&self->base, &type, job, port);
  ls_thread_start(&self->client.thread, run, self);
  return &self->base;
}
