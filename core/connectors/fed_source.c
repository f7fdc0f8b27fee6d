#include "engine/source.h"

typedef struct {
  ls_source base;
  ls_port feeder;
} fed_source;

static void resume(ls_source *source) {
  ls_port_send(&((fed_source *)source)->feeder, LS_ROOM, 0, NULL);
}

static void commit(ls_source *source, int64_t position) {
  ls_port_send(&((fed_source *)source)->feeder, LS_SETTLED, (int)position, NULL);
}

ls_source *ls_fed_source(ls_job *job, const ls_port *port, uint32_t lane, const ls_port *feeder) {
  static const ls_source_type type = {.resume = resume, .commit = commit};
  fed_source *self = ls_allocate(sizeof *self);
  self->feeder = *feeder;
  ls_source_init(&self->base, &type, job, port, lane);
  return &self->base;
}
