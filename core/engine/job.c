#include "engine/job.h"

#include <stdlib.h>

#include "base/arena.h"
#include "engine/loop.h"
#include "engine/source.h"
#include "lua/state.h"

typedef struct ls_worker {
  struct ls_worker *older;
  ls_context context;
  ls_arena argument;
  uv_thread_t thread;
} ls_worker;

/* Runs no user code, so acknowledgements go on whatever a script does. */
static void run_io_thread(void *argument) {
  ls_job *job = argument;
  ls_loop *loop = job->io.loop;
  for (;;) {
    ls_loop_wait(loop, -1);
    for (const ls_event *event; (event = ls_loop_next(loop));) {
      if (event->kind == LS_ENDED) return;
      if (event->kind == LS_SETTLED) ls_source_finish(event->pointer);
      if (event->kind == LS_ROOM) ls_sources_resume(job);
    }
  }
}

ls_job *ls_job_new(void) {
  ls_job *job = ls_allocate(sizeof *job);
  job->cap.most = SIZE_MAX;
  uv_mutex_init(&job->mutex);
  job->io.loop = ls_loop_new();
  ls_thread_start(&job->io_thread, run_io_thread, job);
  return job;
}

void ls_job_set_budget(ls_job *job, double bytes) {
  atomic_store(&job->budget.limit, (size_t)bytes);
  ls_job_offer_budget(job);
}

void ls_job_offer_budget(ls_job *job) {
  if (atomic_load(&job->budget.is_awaited) && !ls_job_is_over_budget(job) &&
      atomic_exchange(&job->budget.is_awaited, false)) {
    ls_port_send(&job->io, LS_ROOM, 0, NULL);
  }
}

bool ls_job_is_over_budget(ls_job *job) {
  return atomic_load(&job->budget.used) >= atomic_load(&job->budget.limit);
}

double ls_job_bytes_in_flight(ls_job *job) { return (double)atomic_load(&job->budget.used); }

void ls_job_cap_memory(ls_job *job, double bytes) { job->cap.most = (size_t)bytes; }

void ls_job_interrupt(ls_job *job) { atomic_store(&job->interrupted, true); }

int ls_job_alarm(ls_job *job) {
  if (atomic_load(&job->interrupted)) return LS_INTERRUPTED;
  return atomic_load(&job->cap.held) > job->cap.most ? LS_OVER_CAP : LS_NO_ALARM;
}

uint32_t ls_job_unsettled(ls_job *job) { return atomic_load(&job->unsettled); }

static void run_worker(void *argument) {
  ls_context *context = argument;
  int status = ls_lua_run("luastream.engine.worker", context, NULL);
  ls_port_send(&context->parent, LS_ENDED, status, NULL);
}

ls_loop *ls_job_add_worker(ls_job *job, const ls_port *parent, const char *argument,
                           uint32_t length) {
  ls_worker *worker = ls_allocate(sizeof *worker);
  worker->context = (ls_context){
      .job = job,
      .loop = ls_loop_new(),
      .parent = *parent,
      .argument = ls_arena_copy(&worker->argument, (ls_slice){argument, length}),
  };
  uv_mutex_lock(&job->mutex);
  ls_lua_thread_start(&worker->thread, run_worker, &worker->context);
  worker->older = job->workers;
  job->workers = worker;
  uv_mutex_unlock(&job->mutex);
  return worker->context.loop;
}

static void free_worker(ls_worker *worker) {
  ls_loop_free(worker->context.loop);
  ls_arena_free(&worker->argument);
  free(worker);
}

void ls_job_remove_worker(ls_job *job, ls_loop *loop) {
  uv_mutex_lock(&job->mutex);
  ls_worker **link = &job->workers;
  while ((*link)->context.loop != loop) link = &(*link)->older;
  ls_worker *worker = *link;
  *link = worker->older;
  uv_mutex_unlock(&job->mutex);
  uv_thread_join(&worker->thread);
  free_worker(worker);
}

/* The race is meant: a worker pays for no barrier, and a stale copy does no harm. */
__attribute__((no_sanitize("thread"))) bool ls_job_activity(ls_job *job, uint32_t n,
                                                            ls_activity *into) {
  uv_mutex_lock(&job->mutex);
  const ls_worker *worker = job->workers;
  while (worker && n-- > 0) worker = worker->older;
  if (worker) *into = worker->context.activity;
  uv_mutex_unlock(&job->mutex);
  return worker != NULL;
}

static void possess(ls_job *job, ls_possession possession) {
  job->possessions = ls_make_room(job->possessions, &job->possession_capacity,
                                  job->possession_count + 1, sizeof possession);
  job->possessions[job->possession_count++] = possession;
}

void ls_job_own(ls_job *job, const ls_kind *kind, void *object) {
  uv_mutex_lock(&job->mutex);
  possess(job, (ls_possession){.kind = kind, .object = object});
  uv_mutex_unlock(&job->mutex);
}

void *ls_job_shared(ls_job *job, const ls_kind *kind, const char *name) {
  void *object = NULL;
  uv_mutex_lock(&job->mutex);
  for (size_t i = 0; i < job->possession_count && !object; i++) {
    const ls_possession *possession = &job->possessions[i];
    if (possession->kind == kind && strcmp(possession->name, name) == 0)
      object = possession->object;
  }
  if (!object) {
    object = kind->create();
    possess(job, (ls_possession){.kind = kind, .name = ls_copy_string(name), .object = object});
  }
  uv_mutex_unlock(&job->mutex);
  return object;
}

const char *ls_job_shared_name(ls_job *job, const ls_kind *kind, uint32_t n) {
  const char *name = NULL;
  uv_mutex_lock(&job->mutex);
  for (size_t i = 0; i < job->possession_count && !name; i++) {
    if (job->possessions[i].kind == kind && n-- == 0) name = job->possessions[i].name;
  }
  uv_mutex_unlock(&job->mutex);
  return name;
}

void ls_job_free_connector(ls_job *job, void *connector) {
  uv_mutex_lock(&job->mutex);
  ls_possession *place = job->possessions;
  while (place->object != connector) place++;
  const ls_kind *kind = place->kind;
  job->possession_count--;
  memmove(place, place + 1,
          (size_t)(job->possessions + job->possession_count - place) * sizeof *place);
  uv_mutex_unlock(&job->mutex);
  kind->free(connector);
}

/* Each kind of thread ends before what it uses or sends to is freed. */
static void free_connectors(ls_job *job) {
  ls_port_send(&job->io, LS_ENDED, 0, NULL);
  uv_thread_join(&job->io_thread);
  /* A connector's thread takes the mutex no more once it has closed. */
  uv_mutex_lock(&job->mutex);
  size_t kept = 0;
  for (size_t i = 0; i < job->possession_count; i++) {
    ls_possession possession = job->possessions[i];
    if (possession.name) {
      job->possessions[kept++] = possession;
    } else {
      possession.kind->free(possession.object);
    }
  }
  job->possession_count = kept;
  uv_mutex_unlock(&job->mutex);
  ls_sources_free(job->sources);
  job->sources = NULL;
}

void ls_job_free_connectors(ls_job *job) {
  free_connectors(job);
  ls_thread_start(&job->io_thread, run_io_thread, job);
}

void ls_job_free(ls_job *job) {
  for (ls_worker *worker = job->workers; worker; worker = worker->older) {
    uv_thread_join(&worker->thread);
  }
  free_connectors(job);
  for (size_t i = 0; i < job->possession_count; i++) {
    job->possessions[i].kind->free(job->possessions[i].object);
    free(job->possessions[i].name);
  }
  for (ls_worker *worker = job->workers, *older; worker; worker = older) {
    older = worker->older;
    free_worker(worker);
  }
  ls_loop_free(job->io.loop);
  uv_mutex_destroy(&job->mutex);
  free(job->possessions);
  free(job);
}
