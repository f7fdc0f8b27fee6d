/* What the Kafka source and sink share: a thread with an inbox, librdkafka's handles, and what
 * they say about the cluster. Only that thread uses a client, and it may block. */
#pragma once

#include <librdkafka/rdkafka.h>

#include "base/thread.h"
#include "engine/loop.h"

/* ffi: begin */
/* Why librdkafka rejects a property, to be freed; null if it takes it. */
char *ls_kafka_check_property(const char *name, const char *value);
/* librdkafka's own table of its properties, in Markdown, to be freed. */
char *ls_kafka_property_table(void);

typedef struct ls_kafka_consumer ls_kafka_consumer;

/* `properties` are librdkafka's: names and values by turns, then null. Later ones win. */
typedef struct {
  const char **properties;
  const char **topics; /* ended by null */
  ls_store *store;     /* keeps its positions, if it feeds `folds` */
  const char *folds;   /* the names of their state, each ended by a newline */
  double start;        /* without a committed offset: epoch ms, LS_LATEST or LS_EARLIEST */
  uint32_t max_message;
  uint32_t id;    /* a consumer without a group goes on where the job's last of this id ended */
  uint8_t kind;   /* of its records */
  bool commits;   /* it has a group */
  bool tells_lag; /* in the counters "luastream.lag GROUP/TOPIC/PARTITION"; NaN where it has none */
  bool until_end; /* it reads only what is there at its start, then sends LS_CAUGHT_UP */
} ls_kafka_source_options;

/* Belongs to the job. It is a source for each partition, with a new lane for each assignment. */
ls_kafka_consumer *ls_kafka_source(ls_job *job, const ls_port *port,
                                   const ls_kafka_source_options *options);
/* Asks for LS_CAUGHT_UP. */
void ls_kafka_source_catch_up(ls_kafka_consumer *consumer);
/* Asks for LS_ENDED. LS_CLOSED follows once every batch has its verdict, and that is committed. */
void ls_kafka_source_stop(ls_kafka_consumer *consumer);

/* `topic` may be null if every record names its destination. With `by_tries`, a record's `tries`
 * choose its partition, so that a retry queue's long waits are not in front of its short ones. */
ls_sink *ls_kafka_sink(ls_job *job, const ls_port *port, const char **properties, const char *topic,
                       bool by_tries);

/* Takes over a batch, and returns one in which what Kafka cannot take has failed. */
ls_batch *ls_kafka_screen(ls_batch *batch, uint32_t most_bytes);
/* ffi: end */

enum { LS_KAFKA_REQUEST_MS = 1000 };

/* A connector embeds one first, since it is the opaque of every librdkafka callback. */
typedef struct {
  ls_port owner; /* gets the notices */
  ls_port inbox;
  uv_thread_t thread;
  char **properties;
  char trouble[512]; /* the latest, in librdkafka's words */
  bool worked;       /* the cluster has served us at least once */
  bool down;
  bool hopeless;
} ls_kafka_client;

void ls_kafka_client_init(ls_kafka_client *client, const ls_port *owner, const char **properties);
/* Waits for the thread. */
void ls_kafka_client_free(ls_kafka_client *client);

char **ls_kafka_copy_list(const char **list);
void ls_kafka_free_list(char **list);

/* The value that the script gave, or `fallback`. */
const char *ls_kafka_property(const ls_kafka_client *client, const char *name,
                              const char *fallback);
/* Sets a property that the script left alone. */
void ls_kafka_suggest(const ls_kafka_client *client, rd_kafka_conf_t *conf, const char *name,
                      size_t value);
rd_kafka_conf_t *ls_kafka_conf(ls_kafka_client *client);
/* Takes over `conf`. Returns null, having given up, if its properties do not go together. */
rd_kafka_t *ls_kafka_open(ls_kafka_client *client, rd_kafka_type_t type, rd_kafka_conf_t *conf);
/* Asks a broker about a topic. `partitions` may be null. */
rd_kafka_resp_err_t ls_kafka_look_up(rd_kafka_t *handle, const char *name, int *partitions);
/* Has the inbox woken whenever the queue stops being empty. */
void ls_kafka_wake_on(ls_kafka_client *client, rd_kafka_queue_t *queue);

void ls_kafka_up(ls_kafka_client *client);
/* A null `reason` is the latest trouble. */
void ls_kafka_down(ls_kafka_client *client, const char *reason);
void ls_kafka_give_up(ls_kafka_client *client, const char *reason);
/* Down, or hopeless if `error` says that settings which have never worked are wrong. */
void ls_kafka_complain(ls_kafka_client *client, rd_kafka_resp_err_t error, const char *reason);
