/* A source that Lua feeds with batches. */
#include "engine/source.h"
#include "store/place.h"
#include "store/store.h"

/* ffi: begin */
/* A source that its caller feeds. After ls_source_admit said no, LS_ROOM comes to `feeder`; so
 * does LS_SETTLED, with the position as its `value`, whenever one may be committed. */
ls_source *ls_fed_source(ls_job *job, const ls_port *port, uint32_t lane, const ls_port *feeder);

/* The same, where each record's offset is its position. */
ls_source *ls_offset_source(ls_job *job, const ls_port *port, uint32_t lane, const ls_port *feeder);
/* Before its first batch: has the store keep its position, as for a stream. Returns that position,
 * or -1 if there is none or it sets `*problem`, to be freed. */
double ls_fed_source_place(ls_source *source, ls_view *view, const char *input, const char *group,
                           const char *folds, char **problem);
/* Before its first batch too: says where it begins. */
void ls_fed_source_move(ls_source *source, double position);
/* The position before which all is delivered, or -1. */
double ls_fed_source_done(ls_source *source);
/* ffi: end */

typedef struct {
  ls_source base;
  ls_port feeder;
  _Atomic int64_t done;
} fed_source;

static void resume(ls_source *source) {
  ls_port_send(&((fed_source *)source)->feeder, LS_ROOM, 0, NULL);
}

static void commit(ls_source *source, int64_t position) {
  fed_source *self = (fed_source *)source;
  self->done = position;
  if (source->place) ls_place_move_soon(source->place, position);
  ls_port_send(&self->feeder, LS_SETTLED, (int)position, NULL);
}

static ls_source *new_source(const ls_source_type *type, ls_job *job, const ls_port *port,
                             uint32_t lane, const ls_port *feeder) {
  fed_source *self = ls_allocate(sizeof *self);
  self->feeder = *feeder;
  self->done = -1;
  ls_source_init(&self->base, type, job, port, lane);
  return &self->base;
}

ls_source *ls_fed_source(ls_job *job, const ls_port *port, uint32_t lane, const ls_port *feeder) {
  static const ls_source_type type = {.resume = resume, .commit = commit};
  return new_source(&type, job, port, lane, feeder);
}

ls_source *ls_offset_source(ls_job *job, const ls_port *port, uint32_t lane,
                            const ls_port *feeder) {
  static const ls_source_type type = {.resume = resume, .commit = commit, .has_offsets = true};
  return new_source(&type, job, port, lane, feeder);
}

double ls_fed_source_place(ls_source *source, ls_view *view, const char *input, const char *group,
                           const char *folds, char **problem) {
  ls_store_await(view->store);
  source->place = ls_place_open(view, input, group, folds, problem);
  return source->place ? (double)source->place->position : -1;
}

void ls_fed_source_move(ls_source *source, double position) { commit(source, (int64_t)position); }

double ls_fed_source_done(ls_source *source) { return (double)((fed_source *)source)->done; }
