/* A connector's own thread and Lua state, which may serve as a sink. */
#include <stdlib.h>

#include "base/arena.h"
#include "engine/loop.h"
#include "engine/sink.h"
#include "lua/state.h"

/* ffi: begin */
/* A connector's own thread, with a Lua state that runs `module` and no user code. It belongs to the
 * job. `port` is its parent, and gets LS_CLOSED when the module has returned. */
typedef struct ls_agent ls_agent;
ls_agent *ls_agent_start(ls_job *job, const ls_port *port, const char *module, const char *argument,
                         uint32_t length);
/* Sends LS_DRAIN to its inbox. */
void ls_agent_stop(ls_agent *agent);

/* A batch that was written to an agent's sink. The agent adds `messages` to `delivered` itself. */
typedef struct {
  ls_batch *batch;
  ls_counter *delivered;
  uint32_t messages;
  ls_sink *sink;
  void *delivery;
} ls_parcel;

/* An agent as a sink. Its inbox gets LS_BATCH with a parcel, LS_STALLED for a flush, LS_REVOKED to
 * give up, and LS_DRAIN to close. */
ls_sink *ls_agent_sink(ls_job *job, const ls_port *port, const char *module, const char *argument,
                       uint32_t length);
/* Frees a parcel, and settles or abandons its batch. */
void ls_parcel_done(ls_parcel *parcel, bool is_taken);
/* ffi: end */

/* Two batches. What waits keeps the larger batches that it was made from. */
enum { SINK_WINDOW = 1 << 20 };

struct ls_agent {
  ls_sink sink; /* if it is one */
  ls_context context;
  char *module;
  ls_arena argument;
  uv_thread_t thread;
};

static void run(void *argument) {
  ls_agent *self = argument;
  ls_lua_run(self->module, &self->context, NULL);
  ls_port_send(&self->context.parent, LS_CLOSED, 0, NULL);
}

static ls_agent *start(ls_job *job, const ls_port *port, const char *module, ls_slice argument) {
  ls_agent *self = ls_allocate(sizeof *self);
  self->module = ls_copy_string(module);
  self->context = (ls_context){.job = job,
                               .loop = ls_loop_new(),
                               .parent = *port,
                               .is_agent = true,
                               .argument = ls_arena_copy(&self->argument, argument)};
  ls_lua_thread_start(&self->thread, run, self);
  return self;
}

static void send_to(void *agent, int kind, void *pointer) {
  ls_port_send(&(ls_port){.loop = ((ls_agent *)agent)->context.loop}, kind, 0, pointer);
}

static void free_agent(void *agent) {
  ls_agent *self = agent;
  uv_thread_join(&self->thread);
  ls_loop_free(self->context.loop);
  ls_arena_free(&self->argument);
  free(self->module);
  free(self);
}

ls_agent *ls_agent_start(ls_job *job, const ls_port *port, const char *module, const char *argument,
                         uint32_t length) {
  static const ls_kind kind = {.free = free_agent};
  ls_agent *self = start(job, port, module, (ls_slice){argument, length});
  ls_job_own(job, &kind, self);
  return self;
}

void ls_agent_stop(ls_agent *agent) { send_to(agent, LS_DRAIN, NULL); }

/* ---- As a sink ---- */

static void pass_delivery(ls_sink *sink, ls_delivery *delivery) {
  ls_parcel *parcel = ls_allocate(sizeof *parcel);
  *parcel = (ls_parcel){delivery->batch, delivery->delivered, delivery->messages, sink, delivery};
  send_to(sink, LS_BATCH, parcel);
}

void ls_parcel_done(ls_parcel *parcel, bool is_taken) {
  ls_delivery *delivery = parcel->delivery;
  delivery->messages = 0;
  ls_sink_done(parcel->sink, delivery, is_taken);
  free(parcel);
}

static void pass_flush(ls_sink *sink) { send_to(sink, LS_STALLED, NULL); }

static void pass_give_up(ls_sink *sink) { send_to(sink, LS_REVOKED, NULL); }

static void pass_close(ls_sink *sink) { ls_agent_stop((ls_agent *)sink); }

static void free_sink(ls_sink *sink) { free_agent(sink); }

ls_sink *ls_agent_sink(ls_job *job, const ls_port *port, const char *module, const char *argument,
                       uint32_t length) {
  static const ls_sink_type type = {.write = pass_delivery,
                                    .flush = pass_flush,
                                    .give_up = pass_give_up,
                                    .close = pass_close,
                                    .free = free_sink,
                                    .window = SINK_WINDOW};
  ls_agent *self = start(job, port, module, (ls_slice){argument, length});
  ls_sink_init(&self->sink, &type, job, port);
  return &self->sink;
}
