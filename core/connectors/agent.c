/* A connector's own thread and Lua state, and a sink that such a state serves. */
#include <stdlib.h>

#include "base/arena.h"
#include "engine/loop.h"
#include "engine/sink.h"
#include "lua/state.h"

enum { SINK_WINDOW = 2 << 20 };

struct ls_agent {
  ls_context context; /* its loop is null once it is released */
  const char *module;
  ls_arena texts;
  uv_thread_t thread;
};

static void run(void *argument) {
  ls_agent *self = argument;
  ls_lua_run(self->module, &self->context, NULL);
  ls_port_send(&self->context.parent, LS_CLOSED, 0, NULL);
}

void ls_agent_send(ls_agent *agent, int kind, void *pointer) {
  if (agent->context.loop) ls_port_send(&(ls_port){.loop = agent->context.loop}, kind, 0, pointer);
}

void ls_agent_release(ls_agent *agent) {
  if (!agent->context.loop) return;
  uv_thread_join(&agent->thread);
  ls_loop_free(agent->context.loop);
  agent->context.loop = NULL;
  ls_arena_free(&agent->texts);
}

static void free_agent(void *object) {
  ls_agent_release(object);
  free(object);
}

ls_agent *ls_agent_start(ls_job *job, const ls_port *port, const char *module, const char *argument,
                         uint32_t length) {
  static const ls_kind kind = {.free = free_agent};
  ls_agent *self = ls_allocate(sizeof *self);
  self->module = ls_arena_copy(&self->texts, (ls_slice){module, (uint32_t)strlen(module) + 1}).data;
  self->context = (ls_context){
      .job = job,
      .loop = ls_loop_new(),
      .parent = *port,
      .argument = ls_arena_copy(&self->texts, (ls_slice){argument, length}),
  };
  ls_job_own(job, &kind, self);
  ls_thread_start(&self->thread, run, self);
  return self;
}

/* ---- As a sink ---- */

typedef struct {
  ls_sink base;
  ls_agent *agent;
} agent_sink;

static ls_agent *agent_of(ls_sink *sink) { return ((agent_sink *)sink)->agent; }

static void pass_delivery(ls_sink *sink, ls_delivery *delivery) {
  ls_parcel *parcel = ls_allocate(sizeof *parcel);
  *parcel = (ls_parcel){delivery->batch, delivery->delivered, delivery->messages, sink, delivery};
  ls_agent_send(agent_of(sink), LS_BATCH, parcel);
}

void ls_parcel_done(ls_parcel *parcel, bool is_taken) {
  ls_delivery *delivery = parcel->delivery;
  delivery->messages = 0;
  ls_sink_done(parcel->sink, delivery, is_taken);
  free(parcel);
}

static void pass_flush(ls_sink *sink) { ls_agent_send(agent_of(sink), LS_STALLED, NULL); }

static void pass_close(ls_sink *sink) { ls_agent_send(agent_of(sink), LS_DRAIN, NULL); }

static void free_sink(ls_sink *sink) { free(sink); }

ls_sink *ls_agent_sink(ls_agent *agent) {
  static const ls_sink_type type = {.write = pass_delivery,
                                    .flush = pass_flush,
                                    .close = pass_close,
                                    .free = free_sink,
                                    .window = SINK_WINDOW};
  agent_sink *self = ls_allocate(sizeof *self);
  self->agent = agent;
  ls_sink_init(&self->base, &type, agent->context.job, &agent->context.parent);
  return &self->base;
}
