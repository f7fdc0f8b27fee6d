/* The positions of a consumer that feeds a fold. They are the store's, where they are committed
 * with the state. The group's offsets only follow them, so one that is ahead is another's work. */
#include <stdio.h>
#include <stdlib.h>

#include "connectors/kafka/consumer.h"
#include "store/place.h"

static const char *group_of(const ls_kafka_consumer *self) {
  return ls_kafka_property(&self->client, "group.id", "");
}

static bool refuse(ls_kafka_consumer *self, char *reason) {
  ls_kafka_give_up(&self->client, reason);
  free(reason);
  return false;
}

static bool open_place(ls_partition *partition, const char *group) {
  ls_kafka_consumer *self = partition->consumer;
  char *problem = NULL;
  char *input = ls_print("kafka:%s/%d", partition->topic, partition->number);
  ls_view *view = ls_view_new(self->options.store, NULL);
  partition->base.place = ls_place_open(view, input, group, self->options.folds, &problem);
  ls_view_free(view);
  free(input);
  return partition->base.place || refuse(self, problem);
}

static bool check_offset(ls_partition *partition, const char *group, int64_t committed) {
  int64_t position = partition->base.place->position;
  if (committed < 0 || committed <= position) return true;
  char state[64] = "its state has none";
  if (position >= 0) snprintf(state, sizeof state, "its state is at %lld", (long long)position);
  return refuse(
      partition->consumer,
      ls_print("the offsets of the group \"%s\" have moved without this pipeline's state, so "
               "its totals would be wrong: partition %d of %s is at %lld, and %s. Set "
               "them back, or take another group and give the fold another name",
               group, partition->number, partition->topic, (long long)committed, state));
}

bool ls_places_take(ls_kafka_consumer *self, rd_kafka_topic_partition_list_t *list) {
  const char *group = group_of(self);
  for (int i = 0; i < list->cnt; i++)
    ls_consumer_partition(self, list->elems[i].topic, list->elems[i].partition);
  bool is_shared = (size_t)list->cnt < self->count;
  self->shared_since = !is_shared ? 0 : self->shared_since > 0 ? self->shared_since : ls_clock();
  if (is_shared) return false;
  ls_store_await(self->options.store);
  ls_change *change = ls_change_new(self->options.store);
  for (int i = 0; i < list->cnt && !self->client.hopeless; i++) {
    rd_kafka_topic_partition_t *each = &list->elems[i];
    ls_partition *partition = ls_consumer_partition(self, each->topic, each->partition);
    if (!partition->base.place && !open_place(partition, group)) break;
    ls_place *place = partition->base.place;
    if (!check_offset(partition, group, each->offset)) break;
    ls_place_move(place, change,
                  place->position < 0 ? LS_MAX(partition->start, 0) : place->position);
    each->offset = place->position > 0 ? place->position : RD_KAFKA_OFFSET_BEGINNING;
  }
  return ls_change_finish(change) && !self->client.hopeless;
}

bool ls_places_keep(ls_kafka_consumer *self) {
  if (self->has_lost_store) return false;
  ls_change *change = NULL;
  for (size_t i = 0; i < self->count; i++) {
    ls_partition *partition = self->partitions[i];
    ls_place *place = partition->base.place;
    if (!place || !partition->queue || partition->finished <= place->position) continue;
    if (!change) change = ls_change_new(place->store);
    ls_place_move(place, change, partition->finished);
  }
  if (!change) return true;
  self->has_lost_store = !ls_change_finish(change);
  if (self->has_lost_store) return refuse(self, ls_copy_string("the store has failed"));
  for (size_t i = 0; i < self->count; i++) {
    const ls_partition *partition = self->partitions[i];
    if (partition->queue && partition->finished >= 0) ls_group_offer(partition);
  }
  return true;
}

void ls_places_look(ls_kafka_consumer *self) {
  ls_places_keep(self);
  /* A member that has died expires only while the broker runs. */
  if (self->shared_since > 0 && self->client.down) self->shared_since = ls_clock();
  if (self->shared_since == 0 || ls_clock() < self->shared_since + ls_consumer_patience(self))
    return;
  refuse(self,
         ls_print("the group \"%s\" has another member, but state cannot follow a partition to "
                  "it. Run one instance of a pipeline with a fold",
                  group_of(self)));
}
