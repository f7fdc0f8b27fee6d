/* One running script: its threads and everything that they share. */
#pragma once

#include <stdatomic.h>

#include "base/thread.h"
#include "ffi.h"
#include "lua/allocator.h"

/* The bytes that the job's batches hold. */
typedef struct {
  atomic_size_t used, limit;
  atomic_bool is_awaited; /* a source has found it spent */
} ls_budget;

/* A kind of thing that a job frees when it ends. */
typedef struct {
  void *(*create)(void); /* only for ls_job_shared */
  void (*free)(void *object);
} ls_kind;

typedef struct {
  const ls_kind *kind;
  char *name; /* null for a connector */
  void *object;
} ls_possession;

struct ls_job {
  ls_budget budget;
  ls_cap cap;
  atomic_bool interrupted;
  atomic_uint unsettled;
  ls_port io; /* the I/O thread's inbox */
  uv_thread_t io_thread;

  uv_mutex_t mutex; /* guards the rest, and the sources' flow */
  uint64_t next_serial;
  uint32_t lanes_given;
  ls_source *sources;
  struct ls_worker *workers;
  ls_possession *possessions;
  size_t possession_count, possession_capacity;
};

/* After memory is freed: has the I/O thread resume the sources, if that is what they wait for. */
void ls_job_offer_budget(ls_job *job);

/* Has a connector's `object` freed with the job's sources. */
void ls_job_own(ls_job *job, const ls_kind *kind, void *object);
/* The job's one object of this kind and name, made on first use. */
void *ls_job_shared(ls_job *job, const ls_kind *kind, const char *name);
/* The name of the nth object of a kind, or null. */
const char *ls_job_shared_name(ls_job *job, const ls_kind *kind, uint32_t n);
