#include <math.h>

#include "connectors/kafka/consumer.h"

/* A topic that is being made, maybe by a sink of the same script, gets this long to appear. */
#define NEW_TOPIC_SECONDS 3.0

static bool fail(ls_kafka_consumer *self, rd_kafka_resp_err_t error) {
  rd_kafka_poll(self->handle, 0); /* for the cause */
  bool is_local = error < RD_KAFKA_RESP_ERR__END;
  if (is_local) ls_kafka_down(&self->client, NULL);
  if (!is_local) ls_kafka_complain(&self->client, error, rd_kafka_err2str(error));
  return false;
}

/* `missing` is set to the first topic that does not exist. */
static bool find_partitions(ls_kafka_consumer *self, const char **missing) {
  for (char **name = self->topics; *name; name++) {
    int count = 0;
    rd_kafka_resp_err_t error = ls_kafka_look_up(self->handle, *name, &count);
    for (int number = 0; number < count; number++) ls_consumer_partition(self, *name, number);
    if (error == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART ||
        error == RD_KAFKA_RESP_ERR_LEADER_NOT_AVAILABLE) {
      *missing = *name;
      return false;
    }
    if (error) return fail(self, error);
  }
  return true;
}

static void report_missing(ls_kafka_consumer *self, const char *topic, bool is_final) {
  char reason[320];
  snprintf(reason, sizeof reason, "there is no topic \"%s\"", topic);
  (is_final ? ls_kafka_give_up : ls_kafka_down)(&self->client, reason);
}

bool ls_consumer_find_partitions(ls_kafka_consumer *self) {
  const char *missing = NULL;
  if (find_partitions(self, &missing)) return true;
  if (missing) report_missing(self, missing, false);
  return false;
}

/* Each partition's first offset at or after a time, in the order of the partitions; or null. */
static rd_kafka_topic_partition_list_t *offsets_at(ls_kafka_consumer *self, int64_t milliseconds) {
  rd_kafka_topic_partition_list_t *list = rd_kafka_topic_partition_list_new((int)self->count);
  for (size_t i = 0; i < self->count; i++) {
    const ls_partition *partition = self->partitions[i];
    rd_kafka_topic_partition_list_add(list, partition->topic, partition->number)->offset =
        milliseconds;
  }
  rd_kafka_resp_err_t error =
      rd_kafka_offsets_for_times(self->handle, list, LS_KAFKA_REQUEST_MS * 5);
  for (int i = 0; !error && i < list->cnt; i++) error = list->elems[i].err;
  if (!error) return list;
  rd_kafka_topic_partition_list_destroy(list);
  /* A partition that is new, or is moving, has no leader for a moment. */
  if (error != RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION) fail(self, error);
  return NULL;
}

bool ls_consumer_find_marks(ls_kafka_consumer *self) {
  rd_kafka_topic_partition_list_t *ends = offsets_at(self, RD_KAFKA_OFFSET_END);
  if (!ends) return false;
  for (size_t i = 0; i < self->count; i++) self->partitions[i]->mark = ends->elems[i].offset;
  rd_kafka_topic_partition_list_destroy(ends);
  return true;
}

/* Offsets that are not delivered. Some may be markers of transactions, or compacted away. */
static double lag_of(const ls_partition *partition, int64_t end) {
  int64_t done = partition->in_flight > 0 ? LS_MAX(partition->finished, partition->first_read)
                                          : partition->next;
  return partition->queue && done >= 0 ? (double)LS_MAX(end - done, 0) : NAN;
}

void ls_consumer_tell_lag(ls_kafka_consumer *self) {
  rd_kafka_topic_partition_list_t *ends = NULL;
  if (!ls_consumer_is_ending(self) && !(ends = offsets_at(self, RD_KAFKA_OFFSET_END))) return;
  const char *group = self->options.commits ? ls_kafka_property(&self->client, "group.id", "") : "";
  for (size_t i = 0; i < self->count; i++) {
    const ls_partition *partition = self->partitions[i];
    char name[600];
    snprintf(name, sizeof name, "luastream.lag %.300s/%s/%d", group, partition->topic,
             partition->number);
    ls_counter_set(ls_job_counter(self->job, name),
                   ends ? lag_of(partition, ends->elems[i].offset) : NAN);
  }
  if (ends) rd_kafka_topic_partition_list_destroy(ends);
}

/* "latest" becomes a number at once, so that nothing sent while we join the group is missed. */
static bool find_starts(ls_kafka_consumer *self) {
  double start = self->options.start;
  if (start == LS_EARLIEST && !self->options.until_end) return true;
  if (!ls_consumer_find_marks(self)) return false;
  if (start == LS_EARLIEST) return true;
  rd_kafka_topic_partition_list_t *firsts = offsets_at(self, (int64_t)start);
  if (!firsts) return false;
  for (size_t i = 0; i < self->count; i++) {
    int64_t first = firsts->elems[i].offset;
    self->partitions[i]->start = first >= 0 ? first : self->partitions[i]->mark;
  }
  rd_kafka_topic_partition_list_destroy(firsts);
  return true;
}

bool ls_consumer_survey(ls_kafka_consumer *self) {
  self->handle = ls_kafka_open(&self->client, RD_KAFKA_CONSUMER, ls_kafka_conf(&self->client));
  double missing_since = INFINITY;
  bool found = false;
  while (!found && !ls_consumer_is_ending(self)) {
    const char *missing = NULL;
    found = find_partitions(self, &missing) && find_starts(self);
    if (missing) missing_since = fmin(missing_since, ls_clock());
    if (missing && ls_clock() > missing_since + NEW_TOPIC_SECONDS) {
      report_missing(self, missing, self->options.until_end);
    }
    ls_consumer_serve(self, found ? 0 : LS_RETRY_SECONDS);
  }
  if (self->handle) rd_kafka_destroy_flags(self->handle, RD_KAFKA_DESTROY_F_NO_CONSUMER_CLOSE);
  self->handle = NULL;
  return !ls_consumer_is_ending(self);
}
