/* The Kafka source. source.c runs its thread and reads; offsets.c asks the cluster what there is,
 * group.c follows assignments and commits, and places.c keeps the positions of a fold. */
#pragma once

#include "connectors/kafka/client.h"
#include "engine/source.h"

enum { LS_NO_OFFSET = -1 };

#define LS_RETRY_SECONDS 0.2

/* Each has a queue and back pressure of its own, so one that is held up holds no other. */
typedef struct {
  ls_source base;
  ls_kafka_consumer *consumer;
  const char *topic;
  int32_t number;
  rd_kafka_queue_t *queue; /* while it is assigned */
  int64_t start;           /* where to begin if nothing is committed */
  int64_t next;            /* the offset to read */
  int64_t mark;            /* the end, when the cluster was last asked */
  int64_t finished;        /* all before it is delivered */
  int64_t committed;
  int64_t first_read; /* in this assignment */
  unsigned in_flight;
  uint32_t most_records; /* in its next batch */
  double held_since;
  bool has_messages; /* maybe */
  bool held_back;
} ls_partition;

struct ls_kafka_consumer {
  ls_kafka_client client;
  ls_job *job;
  ls_kafka_source_options options;
  char **topics;
  char *folds;
  rd_kafka_t *handle;
  ls_partition **partitions; /* the job frees them */
  size_t count, capacity;
  size_t batch_bytes, bytes_since_refill;
  unsigned in_flight;
  double assigned_at;
  double shared_since; /* with a store: since when it lacks partitions, or 0 */
  bool is_member;      /* it has an assignment, which may be empty */
  bool wants_marks;    /* it was asked to catch up, and must find out how far that is */
  bool catching_up;
  bool stopping, leaving;
  bool has_lost_store;
};

static inline bool ls_consumer_is_ending(const ls_kafka_consumer *self) {
  return self->stopping || self->client.hopeless;
}

/* Seconds after which the partitions of a member that has crashed have come to us. */
double ls_consumer_patience(const ls_kafka_consumer *self);
/* Made on first use. */
ls_partition *ls_consumer_partition(ls_kafka_consumer *self, const char *topic, int32_t number);
/* Takes verdicts and requests, after waiting up to `seconds` for one. */
void ls_consumer_serve(ls_kafka_consumer *self, double seconds);
/* Gives the partition its queue, or takes that away. */
void ls_partition_open(ls_partition *partition);
void ls_partition_close(ls_partition *partition);

/* Waits until every topic is there, and finds its partitions with their starts and marks. Returns
 * false if the consumer ends first. */
bool ls_consumer_survey(ls_kafka_consumer *self);
/* These ask once, and say why if they return false. */
bool ls_consumer_find_partitions(ls_kafka_consumer *self);
bool ls_consumer_find_marks(ls_kafka_consumer *self);
/* Asks once how far behind each partition is, unless the consumer is ending, and tells the job. */
void ls_consumer_tell_lag(ls_kafka_consumer *self);

void ls_group_configure(rd_kafka_conf_t *conf);
/* Subscribes or, without a group, takes every partition that it does not have yet. */
void ls_group_join(ls_kafka_consumer *self);
/* A partition's `commit`. */
void ls_group_finish(ls_source *partition, int64_t position);
/* Commits what is finished, and gives up the partitions. */
void ls_group_leave(ls_kafka_consumer *self);
/* Has librdkafka commit what is finished of a partition. */
void ls_group_offer(const ls_partition *partition);

/* With a store. Replaces the group's offsets in an assignment by the store's. Returns false if it
 * lacks a partition, and also, having given up, if they do not fit. */
bool ls_places_take(ls_kafka_consumer *self, rd_kafka_topic_partition_list_t *list);
/* Commits what is finished to the store, and only then to the group. Returns false if the store
 * has failed. */
bool ls_places_keep(ls_kafka_consumer *self);
/* Keeps them, and gives up if another member has had partitions for too long to be a dead one. */
void ls_places_look(ls_kafka_consumer *self);
