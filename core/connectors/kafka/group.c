#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "connectors/kafka/consumer.h"

/* How long a rebalance waits for what is on its way to a sink. After that it is read again. */
#define HANDOVER_SECONDS 15.0

typedef rd_kafka_topic_partition_list_t partition_list;

static ls_partition *partition_at(ls_kafka_consumer *self, const partition_list *list, int i) {
  return ls_consumer_partition(self, list->elems[i].topic, list->elems[i].partition);
}

static void add_offset(partition_list *list, const ls_partition *partition, int64_t offset) {
  rd_kafka_topic_partition_list_add(list, partition->topic, partition->number)->offset = offset;
}

static bool is_cooperative(const ls_kafka_consumer *self) {
  return strcmp(rd_kafka_rebalance_protocol(self->handle), "COOPERATIVE") == 0;
}

static void check(ls_kafka_consumer *self, rd_kafka_error_t *problem) {
  if (!problem) return;
  ls_kafka_give_up(&self->client, rd_kafka_error_string(problem));
  rd_kafka_error_destroy(problem);
}

/* ---- Without a group, positions last as long as the job ---- */

enum { MEMORY_KEY_ROOM = 300 };

static ls_cache *memory_of(const ls_partition *partition, char key[MEMORY_KEY_ROOM]) {
  snprintf(key, MEMORY_KEY_ROOM, "%u %s %d", partition->consumer->options.id, partition->topic,
           partition->number);
  return ls_job_cache(partition->consumer->job, "kafka positions");
}

static void remember(const ls_partition *partition) {
  char key[MEMORY_KEY_ROOM];
  ls_cache *memory = memory_of(partition, key);
  ls_cache_put(memory, key, (uint32_t)strlen(key), (const char *)&partition->finished,
               sizeof(int64_t), 0, INFINITY, true);
}

static int64_t recall(const ls_partition *partition) {
  char key[MEMORY_KEY_ROOM];
  ls_cache *memory = memory_of(partition, key);
  int64_t offset = partition->start;
  ls_cache_get(memory, key, (uint32_t)strlen(key), 0, (char *)&offset, sizeof offset);
  return offset;
}

static void take_new_partitions(ls_kafka_consumer *self) {
  partition_list *list = rd_kafka_topic_partition_list_new(0);
  for (size_t i = 0; i < self->count; i++) {
    ls_partition *partition = self->partitions[i];
    if (partition->queue) continue;
    ls_partition_open(partition);
    partition->finished = recall(partition);
    add_offset(list, partition, partition->finished);
  }
  if (list->cnt > 0) check(self, rd_kafka_incremental_assign(self->handle, list));
  rd_kafka_topic_partition_list_destroy(list);
  self->is_member = true;
}

/* ---- Assignments ---- */

/* Commits the start of each partition that has no offset yet: the next run must not choose
 * another, and pass over what came between. Returns false if the consumer ends first. */
static bool pin_starts(ls_kafka_consumer *self, partition_list *list) {
  if ((self->options.start == LS_EARLIEST || list->cnt == 0) && !self->options.store) return true;
  while (list->cnt > 0) {
    rd_kafka_resp_err_t error = rd_kafka_committed(self->handle, list, LS_KAFKA_REQUEST_MS * 5);
    for (int i = 0; !error && i < list->cnt; i++) error = list->elems[i].err;
    if (!error) break;
    ls_kafka_complain(&self->client, error, rd_kafka_err2str(error));
    ls_consumer_serve(self, LS_RETRY_SECONDS);
    if (ls_consumer_is_ending(self)) return false;
  }
  if (self->options.store) return ls_places_take(self, list);
  for (int i = 0; i < list->cnt; i++) {
    if (list->elems[i].offset < 0) list->elems[i].offset = partition_at(self, list, i)->start;
  }
  rd_kafka_commit(self->handle, list, false);
  return true;
}

static void take(ls_kafka_consumer *self, partition_list *list) {
  self->is_member = pin_starts(self, list);
  self->assigned_at = ls_clock();
  if (self->options.store && !self->is_member) {
    rd_kafka_assign(self->handle, &(partition_list){0});
    return;
  }
  for (int i = 0; i < list->cnt; i++) ls_partition_open(partition_at(self, list, i));
  if (is_cooperative(self)) {
    check(self, rd_kafka_incremental_assign(self->handle, list));
  } else {
    rd_kafka_assign(self->handle, list);
  }
  if (self->is_member) ls_kafka_up(&self->client);
}

/* What waits in the pipeline is dropped, and what is on its way is given time to arrive. Its
 * offsets are committed with the unassignment, so the next owner repeats nothing. */
static void hand_over(ls_kafka_consumer *self, const partition_list *list) {
  self->is_member = false;
  self->shared_since = 0;
  for (int i = 0; i < list->cnt; i++) {
    ls_port_send(&self->client.owner, LS_REVOKED, (int)partition_at(self, list, i)->base.lane,
                 NULL);
  }
  double poll_limit =
      strtod(ls_kafka_property(&self->client, "max.poll.interval.ms", "300000"), NULL) / 1000;
  double patience =
      rd_kafka_assignment_lost(self->handle) ? 0 : fmin(HANDOVER_SECONDS, poll_limit / 2);
  double deadline = ls_clock() + patience;
  for (int i = 0; i < list->cnt; i++) {
    ls_partition *partition = partition_at(self, list, i);
    while (partition->in_flight > 0 && ls_clock() < deadline)
      ls_consumer_serve(self, LS_RETRY_SECONDS);
  }
  ls_places_keep(self);
  if (is_cooperative(self)) {
    check(self, rd_kafka_incremental_unassign(self->handle, list));
  } else {
    rd_kafka_assign(self->handle, NULL);
  }
  for (int i = 0; i < list->cnt; i++) ls_partition_close(partition_at(self, list, i));
}

static void on_rebalance(rd_kafka_t *handle, rd_kafka_resp_err_t change, partition_list *list,
                         void *self) {
  (void)handle;
  if (change == RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS) {
    take(self, list);
  } else {
    hand_over(self, list);
  }
}

void ls_group_join(ls_kafka_consumer *self) {
  if (!self->options.commits) {
    take_new_partitions(self);
    return;
  }
  partition_list *topics = rd_kafka_topic_partition_list_new(0);
  for (char **name = self->topics; *name; name++) {
    rd_kafka_topic_partition_list_add(topics, *name, RD_KAFKA_PARTITION_UA);
  }
  rd_kafka_resp_err_t error = rd_kafka_subscribe(self->handle, topics);
  if (error) ls_kafka_give_up(&self->client, rd_kafka_err2str(error));
  rd_kafka_topic_partition_list_destroy(topics);
}

/* ---- Commits ---- */

void ls_group_finish(ls_source *source, int64_t position) {
  ls_partition *partition = (ls_partition *)source;
  if (!partition->queue || position <= partition->finished) return;
  partition->finished = position;
  if (partition->consumer->options.commits && !source->place) ls_group_offer(partition);
}

void ls_group_offer(const ls_partition *partition) {
  partition_list *list = rd_kafka_topic_partition_list_new(1);
  add_offset(list, partition, partition->finished);
  rd_kafka_offsets_store(partition->consumer->handle, list);
  rd_kafka_topic_partition_list_destroy(list);
}

static void on_commit(rd_kafka_t *handle, rd_kafka_resp_err_t error, partition_list *list,
                      void *opaque) {
  (void)handle;
  ls_kafka_consumer *self = opaque;
  for (int i = 0; !error && list && i < list->cnt; i++) {
    if (list->elems[i].err || list->elems[i].offset < 0) continue;
    partition_at(self, list, i)->committed = list->elems[i].offset;
  }
  if (error && error != RD_KAFKA_RESP_ERR__NO_OFFSET && !self->client.down && !self->leaving) {
    ls_notify(&self->client.owner, LS_WARNING, "a commit failed, so messages may be read again: %s",
              rd_kafka_err2str(error));
  }
}

void ls_group_configure(rd_kafka_conf_t *conf) {
  rd_kafka_conf_set_rebalance_cb(conf, on_rebalance);
  rd_kafka_conf_set_offset_commit_cb(conf, on_commit);
}

static bool is_outage(rd_kafka_resp_err_t error) {
  return error == RD_KAFKA_RESP_ERR__WAIT_COORD || error == RD_KAFKA_RESP_ERR__TRANSPORT ||
         error == RD_KAFKA_RESP_ERR__TIMED_OUT || error == RD_KAFKA_RESP_ERR__TIMED_OUT_QUEUE ||
         error == RD_KAFKA_RESP_ERR_NOT_COORDINATOR ||
         error == RD_KAFKA_RESP_ERR_COORDINATOR_NOT_AVAILABLE ||
         error == RD_KAFKA_RESP_ERR_COORDINATOR_LOAD_IN_PROGRESS;
}

static void commit_the_rest(ls_kafka_consumer *self) {
  partition_list *list = rd_kafka_topic_partition_list_new(0);
  for (size_t i = 0; i < self->count; i++) {
    const ls_partition *partition = self->partitions[i];
    if (partition->queue && partition->finished > partition->committed)
      add_offset(list, partition, partition->finished);
  }
  rd_kafka_resp_err_t error = RD_KAFKA_RESP_ERR_NO_ERROR;
  while (list->cnt > 0 && is_outage(error = rd_kafka_commit(self->handle, list, false))) {
    ls_kafka_down(&self->client, NULL);
    ls_block(LS_RETRY_SECONDS);
  }
  if (!error && list->cnt > 0) ls_kafka_up(&self->client);
  if (error) {
    char reason[256];
    snprintf(reason, sizeof reason, "the last commit failed, so messages will be read again: %s",
             rd_kafka_err2str(error));
    ls_kafka_give_up(&self->client, reason);
  }
  rd_kafka_topic_partition_list_destroy(list);
}

void ls_group_leave(ls_kafka_consumer *self) {
  self->leaving = true;
  if (ls_places_keep(self) && self->options.commits) commit_the_rest(self);
  for (size_t i = 0; i < self->count; i++) {
    if (!self->options.commits) remember(self->partitions[i]);
    ls_partition_close(self->partitions[i]);
  }
  if (self->options.commits && !self->client.down) rd_kafka_consumer_close(self->handle);
}
