#include <stdlib.h>

#include "connectors/kafka/consumer.h"
#include "connectors/kafka/records.h"
#include "engine/batch.h"
#include "store/store.h"

enum {
  /* What all partitions together prefetch, and put in one batch each. */
  PREFETCH_BYTES = 16 << 20,
  PREFETCH_RECORDS = 40000,
  ROUND_BYTES = 2 << 20,
  SMALLEST_BATCH = 16 << 10,
  LARGEST_BATCH = 384 << 10,
  /* A fetch is unpacked whole, and each record then takes some 400 bytes more. */
  LARGEST_FETCH = 256 << 10,
  /* Serials count offsets, and a compacted topic can have wide gaps. */
  WIDEST_BATCH = 1 << 20,
  FIRST_VERSION_THAT_REFILLS = 0x020200ff,
};

#define TICK_SECONDS 0.25
#define QUICK_BATCH_SECONDS 0.05
#define SLOW_BATCH_SECONDS 0.2
#define CHECK_WHILE_DOWN_SECONDS 1.0
#define NEW_PARTITION_SECONDS 30.0
#define LAG_SECONDS 1.0

/* ---- Partitions ---- */

static void resume(ls_source *source) { ls_port_send(&source->verdicts, LS_ROOM, 0, source); }

static void on_messages(rd_kafka_t *handle, void *source) {
  (void)handle;
  ls_port_send(&((ls_source *)source)->verdicts, LS_BATCH, 0, source);
}

ls_partition *ls_consumer_partition(ls_kafka_consumer *self, const char *topic, int32_t number) {
  static const ls_source_type type = {
      .resume = resume, .commit = ls_group_finish, .has_offsets = true};
  for (size_t i = 0; i < self->count; i++) {
    ls_partition *known = self->partitions[i];
    if (known->number == number && strcmp(known->topic, topic) == 0) return known;
  }
  char **name = self->topics;
  while (name[1] && strcmp(*name, topic) != 0) name++;
  ls_partition *partition = ls_allocate(sizeof *partition);
  *partition = (ls_partition){.consumer = self,
                              .topic = *name,
                              .number = number,
                              .start = RD_KAFKA_OFFSET_BEGINNING,
                              .mark = LS_NO_OFFSET};
  ls_source_init(&partition->base, &type, self->job, &self->client.owner, 0);
  partition->base.verdicts = self->client.inbox;
  self->partitions =
      ls_make_room(self->partitions, &self->capacity, self->count + 1, sizeof(ls_partition *));
  return self->partitions[self->count++] = partition;
}

void ls_partition_open(ls_partition *partition) {
  ls_partition_close(partition);
  ls_source_restart(&partition->base);
  partition->next = partition->finished = partition->committed = partition->first_read =
      LS_NO_OFFSET;
  partition->has_messages = true;
  partition->most_records = 1;
  partition->queue = rd_kafka_queue_get_partition(partition->consumer->handle, partition->topic,
                                                  partition->number);
  rd_kafka_queue_forward(partition->queue, NULL);
  rd_kafka_queue_cb_event_enable(partition->queue, on_messages, partition);
}

void ls_partition_close(ls_partition *partition) {
  if (!partition->queue) return;
  rd_kafka_queue_cb_event_enable(partition->queue, NULL, NULL);
  rd_kafka_queue_destroy(partition->queue);
  partition->queue = NULL;
}

/* ---- Reading ---- */

static void note_error(ls_kafka_consumer *self, const rd_kafka_message_t *message) {
  char reason[512];
  rd_kafka_resp_err_t error = message->err;
  if (error == RD_KAFKA_RESP_ERR__FATAL) {
    rd_kafka_fatal_error(self->handle, reason, sizeof reason);
  } else {
    snprintf(reason, sizeof reason, "%s", rd_kafka_message_errstr(message));
  }
  /* librdkafka passes over records that it cannot unpack. */
  bool loses = error == RD_KAFKA_RESP_ERR__BAD_COMPRESSION || error == RD_KAFKA_RESP_ERR__BAD_MSG ||
               error == RD_KAFKA_RESP_ERR__NOT_IMPLEMENTED;
  if (error == RD_KAFKA_RESP_ERR__AUTO_OFFSET_RESET) {
    ls_kafka_give_up(
        &self->client,
        "a partition no longer has the offset that the state has come to, so its totals "
        "would be wrong. To start afresh, take another group and give the fold another name");
  }
  if (loses || error == RD_KAFKA_RESP_ERR__FATAL) ls_kafka_give_up(&self->client, reason);
  ls_kafka_complain(&self->client, error, reason);
}

static bool is_caught_up(const ls_partition *partition) {
  return partition->next >= partition->mark;
}

static bool wants_more(const ls_partition *partition) {
  return partition->queue && partition->has_messages &&
         !ls_consumer_is_ending(partition->consumer) &&
         !(partition->consumer->options.until_end && is_caught_up(partition));
}

static void take_message(ls_partition *partition, ls_batch *batch,
                         const rd_kafka_message_t *message, ls_slice topic) {
  ls_kafka_consumer *self = partition->consumer;
  if (partition->first_read < 0) partition->first_read = message->offset;
  if (message->err == RD_KAFKA_RESP_ERR__PARTITION_EOF) {
    partition->next = message->offset;
  } else if (message->err) {
    note_error(self, message);
  } else {
    partition->next = message->offset + 1;
    if (self->options.until_end && message->offset >= partition->mark) return;
    ls_kafka_add_message(batch, message, topic, &self->options);
  }
}

/* An older librdkafka sleeps for up to a second once its queues are full, however soon they are
 * emptied. This is the one call that wakes its threads and waits for nothing. */
static void prompt_refill(ls_kafka_consumer *self) {
  self->bytes_since_refill = 0;
  if (rd_kafka_version() >= FIRST_VERSION_THAT_REFILLS) return;
  rd_kafka_sasl_set_credentials(self->handle, ls_kafka_property(&self->client, "sasl.username", ""),
                                ls_kafka_property(&self->client, "sasl.password", ""));
}

static bool has_room(const ls_partition *partition, const ls_batch *batch) {
  return batch->count == 0 ||
         (batch->count < partition->most_records &&
          !ls_batch_is_full(batch, partition->consumer->batch_bytes) &&
          (double)partition->next - batch->records[0].envelope->offset < WIDEST_BATCH);
}

/* Offsets move a batch at a time, so a slow pipeline gets small ones. They start small and grow. */
static void adapt_size(ls_partition *partition, uint32_t count) {
  double waited = partition->held_since > 0 ? ls_clock() - partition->held_since : 0;
  partition->held_since = 0;
  if (waited > SLOW_BATCH_SECONDS) partition->most_records = LS_MAX(count / 2, 1);
  if (waited < QUICK_BATCH_SECONDS && count == partition->most_records)
    partition->most_records += count / 2 + 1;
}

static void read_batch(ls_partition *partition) {
  ls_kafka_consumer *self = partition->consumer;
  ls_batch *batch = ls_batch_new(self->job, 0);
  ls_slice topic = ls_slice_of(partition->topic);
  while (wants_more(partition) && has_room(partition, batch)) {
    rd_kafka_message_t *message = rd_kafka_consume_queue(partition->queue, 0);
    partition->has_messages = message != NULL;
    if (!message) break;
    take_message(partition, batch, message, topic);
    rd_kafka_message_destroy(message);
  }
  if (batch->count == 0) {
    ls_batch_settle(batch);
    return;
  }
  self->bytes_since_refill += ls_batch_length(batch) + batch->count * sizeof(ls_envelope);
  if (self->bytes_since_refill > self->batch_bytes / 2) prompt_refill(self);
  adapt_size(partition, batch->count);
  self->client.worked = true;
  partition->in_flight++;
  self->in_flight++;
  ls_source_deliver(&partition->base, batch,
                    (int64_t)batch->records[batch->count - 1].envelope->offset + 1);
}

/* One batch from each partition that may give one. Returns whether any may give another. */
static bool read_round(ls_kafka_consumer *self) {
  bool more = false;
  for (size_t i = 0; i < self->count; i++) {
    ls_partition *partition = self->partitions[i];
    if (!wants_more(partition) || partition->held_back) continue;
    partition->held_back = !ls_source_admit(&partition->base);
    if (partition->held_back && partition->held_since == 0) partition->held_since = ls_clock();
    if (partition->held_back) continue;
    read_batch(partition);
    more |= wants_more(partition);
  }
  return more;
}

double ls_consumer_patience(const ls_kafka_consumer *self) {
  return strtod(ls_kafka_property(&self->client, "session.timeout.ms", "0"), NULL) / 1000 * 1.5 + 1;
}

static void report_if_caught_up(ls_kafka_consumer *self) {
  if (self->wants_marks && ls_consumer_find_marks(self)) {
    self->wants_marks = false;
    self->catching_up = true;
  }
  if (!self->catching_up || !self->is_member) return;
  size_t others = 0;
  for (size_t i = 0; i < self->count; i++) {
    if (self->partitions[i]->queue && !is_caught_up(self->partitions[i])) return;
    others += !self->partitions[i]->queue;
  }
  if (others > 0 && self->options.until_end) {
    if (ls_clock() < self->assigned_at + ls_consumer_patience(self)) return;
    ls_notify(&self->client.owner, LS_WARNING,
              "%zu of %zu partitions are left to other members of the group", others, self->count);
  }
  self->catching_up = false;
  ls_port_send(&self->client.owner, LS_CAUGHT_UP, 0, NULL);
}

/* ---- The thread ---- */

static void take_verdict(ls_kafka_consumer *self, ls_ticket *ticket) {
  ((ls_partition *)ticket->source)->in_flight--;
  self->in_flight--;
  ls_source_finish(ticket);
}

void ls_consumer_serve(ls_kafka_consumer *self, double seconds) {
  ls_loop *loop = self->client.inbox.loop;
  if (seconds > 0) ls_loop_wait(loop, seconds);
  for (const ls_event *event; (event = ls_loop_next(loop));) {
    if (event->kind == LS_SETTLED) take_verdict(self, event->pointer);
    if (event->kind == LS_BATCH) ((ls_partition *)event->pointer)->has_messages = true;
    if (event->kind == LS_ROOM) ((ls_partition *)event->pointer)->held_back = false;
    if (event->kind == LS_CAUGHT_UP) self->wants_marks = true;
    if (event->kind == LS_DRAIN) self->stopping = true;
  }
}

/* However long the pipeline stands still, this keeps our place in the group. */
static void poll_group(ls_kafka_consumer *self) {
  for (rd_kafka_message_t *message; (message = rd_kafka_consumer_poll(self->handle, 0));) {
    if (message->err) note_error(self, message);
    rd_kafka_message_destroy(message);
  }
}

static void consume(ls_kafka_consumer *self) {
  double checked_at = ls_clock();
  double told_at = checked_at;
  double kept_at = checked_at;
  while (!ls_consumer_is_ending(self)) {
    poll_group(self);
    bool more = read_round(self);
    report_if_caught_up(self);
    double interval = self->client.down ? CHECK_WHILE_DOWN_SECONDS : NEW_PARTITION_SECONDS;
    if ((self->client.down || !self->options.commits) && ls_clock() > checked_at + interval) {
      if (ls_consumer_find_partitions(self)) ls_kafka_up(&self->client);
      if (!self->options.commits) ls_group_join(self);
      checked_at = ls_clock();
    }
    if (self->options.tells_lag && !self->client.down && ls_clock() > told_at + LAG_SECONDS) {
      ls_consumer_tell_lag(self);
      told_at = ls_clock();
    }
    if (self->options.store && ls_clock() >= kept_at + TICK_SECONDS) {
      ls_places_look(self);
      kept_at = ls_clock();
    }
    ls_consumer_serve(self, more ? 0 : TICK_SECONDS);
  }
  if (self->options.tells_lag) ls_consumer_tell_lag(self);
}

/* librdkafka's limits hold for each partition's queue, so they depend on how many there are. */
static bool open_consumer(ls_kafka_consumer *self) {
  size_t count = LS_MAX(self->count, 1);
  self->batch_bytes = LS_MAX(LS_MIN(ROUND_BYTES / count, LARGEST_BATCH), SMALLEST_BATCH);
  size_t prefetch = LS_MAX(PREFETCH_BYTES / count, self->batch_bytes * 4);
  rd_kafka_conf_t *conf = ls_kafka_conf(&self->client);
  ls_kafka_suggest(&self->client, conf, "queued.max.messages.kbytes", prefetch >> 10);
  ls_kafka_suggest(&self->client, conf, "queued.min.messages",
                   LS_MAX(PREFETCH_RECORDS / count, 256));
  ls_kafka_suggest(&self->client, conf, "max.partition.fetch.bytes",
                   LS_MIN(prefetch / 2, LARGEST_FETCH));
  ls_group_configure(conf);
  self->handle = ls_kafka_open(&self->client, RD_KAFKA_CONSUMER, conf);
  if (!self->handle) return false;
  rd_kafka_poll_set_consumer(self->handle);
  rd_kafka_queue_t *group_queue = rd_kafka_queue_get_consumer(self->handle);
  ls_kafka_wake_on(&self->client, group_queue);
  rd_kafka_queue_destroy(group_queue);
  /* A partition that is assigned before its leader is known waits half a second for its offset. */
  for (char **name = self->topics; *name; name++) ls_kafka_look_up(self->handle, *name, NULL);
  return true;
}

static void run(void *argument) {
  ls_kafka_consumer *self = argument;
  bool is_open = ls_consumer_survey(self) && open_consumer(self);
  if (is_open) {
    ls_group_join(self);
    consume(self);
  }
  ls_port_send(&self->client.owner, LS_ENDED, LS_STOPPED, NULL);
  while (self->in_flight > 0) {
    poll_group(self);
    if (self->in_flight > 0) ls_consumer_serve(self, TICK_SECONDS);
  }
  if (is_open) {
    ls_group_leave(self);
    rd_kafka_destroy_flags(self->handle, RD_KAFKA_DESTROY_F_NO_CONSUMER_CLOSE);
  }
  ls_port_send(&self->client.owner, LS_CLOSED, 0, NULL);
}

static void free_consumer(void *object) {
  ls_kafka_consumer *self = object;
  ls_kafka_client_free(&self->client);
  ls_kafka_free_list(self->topics);
  if (self->options.store) ls_store_close(self->options.store);
  free(self->folds);
  free(self->partitions);
  free(self);
}

ls_kafka_consumer *ls_kafka_source(ls_job *job, const ls_port *port,
                                   const ls_kafka_source_options *options) {
  static const ls_kind kind = {.free = free_consumer};
  ls_kafka_consumer *self = ls_allocate(sizeof *self);
  ls_kafka_client_init(&self->client, port, options->properties);
  self->job = job;
  self->options = *options;
  self->topics = ls_kafka_copy_list(options->topics);
  self->options.folds = self->folds = ls_copy_string(options->folds);
  if (options->store) ls_store_hold(options->store);
  self->catching_up = options->until_end;
  ls_job_own(job, &kind, self);
  ls_thread_start(&self->client.thread, run, self);
  return self;
}

void ls_kafka_source_catch_up(ls_kafka_consumer *consumer) {
  ls_port_send(&consumer->client.inbox, LS_CAUGHT_UP, 0, NULL);
}

void ls_kafka_source_stop(ls_kafka_consumer *consumer) {
  ls_port_send(&consumer->client.inbox, LS_DRAIN, 0, NULL);
}
