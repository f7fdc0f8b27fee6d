#include "engine/sink.h"

#include <stdlib.h>

#include "engine/batch.h"

static void free_sink(void *object) {
  ls_sink *sink = object;
  sink->type->free(sink);
}

static const ls_kind sink_kind = {.free = free_sink};

void ls_sink_init(ls_sink *sink, const ls_sink_type *type, ls_job *job, const ls_port *port) {
  sink->type = type;
  sink->port = *port;
  ls_job_own(job, &sink_kind, sink);
}

bool ls_sink_write(ls_sink *sink, ls_batch *batch, ls_counter *delivered, uint32_t messages) {
  size_t weight = ls_batch_length(batch) + batch->count * sizeof(ls_record) + sizeof(ls_batch_body);
  ls_delivery *delivery = ls_allocate(sizeof *delivery);
  *delivery =
      (ls_delivery){.batch = batch, .delivered = delivered, .messages = messages, .weight = weight};
  size_t waiting = atomic_fetch_add(&sink->waiting, weight) + weight;
  sink->type->write(sink, delivery);
  return waiting < sink->type->window;
}

void ls_sink_done(ls_sink *sink, ls_delivery *delivery, bool delivered) {
  if (delivered) {
    ls_counter_add(delivery->delivered, delivery->messages);
    ls_batch_settle(delivery->batch);
  } else {
    ls_batch_abandon(delivery->batch, 0);
  }
  size_t before = atomic_fetch_sub(&sink->waiting, delivery->weight);
  if (before >= sink->type->window && before - delivery->weight < sink->type->window) {
    ls_port_send(&sink->port, LS_ROOM, 0, NULL);
  }
  free(delivery);
}

void ls_sink_flush(ls_sink *sink) {
  if (sink->type->flush) sink->type->flush(sink);
}

void ls_sink_give_up(ls_sink *sink) {
  if (sink->type->give_up) sink->type->give_up(sink);
}

void ls_sink_close(ls_sink *sink) { sink->type->close(sink); }
