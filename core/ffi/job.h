/* Jobs, with their workers, counters and memory caches. */
#pragma once

#include "ffi/loop.h"

typedef struct ls_job ls_job;
typedef struct ls_cache ls_cache;

/* What a worker is doing. It writes this without locks, and others may get a stale copy. */
typedef struct {
  uint32_t step; /* the plan's number for it; 0 between steps */
  double beat;   /* grows with each message */
} ls_activity;

/* What a Lua state is told about itself. */
typedef struct {
  ls_activity activity;
  ls_job *job; /* null in the control state */
  ls_loop *loop;
  ls_port parent;
  ls_slice argument;
  bool is_agent; /* it runs no user code, so the job's memory cap is not for it */
} ls_context;

ls_job *ls_job_new(void);
void ls_job_set_budget(ls_job *job, double bytes);
bool ls_job_is_over_budget(ls_job *job);
double ls_job_bytes_in_flight(ls_job *job);
/* Limits what the job's Lua states and memory caches hold. Before its first worker. */
void ls_job_cap_memory(ls_job *job, double bytes);
/* Asks the job's scripts to stop running. Any thread. */
void ls_job_interrupt(ls_job *job);
typedef enum { LS_NO_ALARM, LS_INTERRUPTED, LS_OVER_CAP } ls_alarm;
int ls_job_alarm(ls_job *job);
/* Starts a thread with a Lua state that runs `luastream.engine.worker`, and returns its loop. */
ls_loop *ls_job_add_worker(ls_job *job, const ls_port *parent, const char *argument,
                           uint32_t length);
/* Frees a worker that has sent LS_ENDED. */
void ls_job_remove_worker(ls_job *job, ls_loop *loop);
/* Copies what the nth worker is doing. Returns false past the last. */
bool ls_job_activity(ls_job *job, uint32_t n, ls_activity *into);
/* The number of source batches that have no verdict yet. */
uint32_t ls_job_unsettled(ls_job *job);
/* Frees the sources and sinks, which must all have ended or closed. */
void ls_job_free_connectors(ls_job *job);
/* The same for one sink, agent or Kafka consumer. */
void ls_job_free_connector(ls_job *job, void *connector);
/* And for the sources that send to `port`, whose lanes must be idle. */
void ls_job_free_sources(ls_job *job, const ls_port *port);
/* Waits for the workers to end, then frees the job with its sources, sinks, caches and counters. */
void ls_job_free(ls_job *job);

/* Counters are shared by the job's threads and live as long as it does. */
typedef struct ls_counter ls_counter;
ls_counter *ls_job_counter(ls_job *job, const char *name);
/* The name of the nth counter made, or null past the last. */
const char *ls_job_counter_name(ls_job *job, uint32_t n);
/* Returns the new total. */
double ls_counter_add(ls_counter *counter, double amount);
void ls_counter_set(ls_counter *counter, double total);

/* A cache is shared by the job's threads under its name. Times are ls_clock's. */
ls_cache *ls_job_cache(ls_job *job, const char *name);
/* Copies the value to `into` if it fits `room`. Returns its length, or -1 on a miss. */
int32_t ls_cache_get(ls_cache *cache, const char *key, uint32_t key_length, double now, char *into,
                     uint32_t room);
/* Returns false, changing nothing, if the key is there and `replace` is false. */
bool ls_cache_put(ls_cache *cache, const char *key, uint32_t key_length, const char *value,
                  uint32_t length, double now, double expires, bool replace);
void ls_cache_delete(ls_cache *cache, const char *key, uint32_t key_length);
