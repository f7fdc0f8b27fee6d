/* Makes a source of a fold's results. They are numbered as in the stream that keeps them until they
 * are delivered, so what follows the fold knows them again after a restart. */
#include "engine/batch.h"
#include "engine/source.h"
#include "store/place.h"

/* ffi: begin */
/* A source for a fold's results. With a view, its position in `stream` is the store's, and what it
 * has passed is deleted. Returns null, and sets `*problem`, if it cannot. */
ls_source *ls_outbox(ls_job *job, const ls_port *port, uint32_t lane, ls_view *view,
                     const char *stream, char **problem);
/* Makes the healthy records, which have envelopes of their own, the outbox's next messages. */
void ls_outbox_issue(ls_source *outbox, ls_batch *batch, uint16_t route);
/* The position before which all is delivered. */
double ls_outbox_delivered(ls_source *outbox);
/* ffi: end */

typedef struct {
  ls_source base;
  _Atomic int64_t delivered;
} outbox;

static void commit(ls_source *source, int64_t position) {
  ((outbox *)source)->delivered = position;
  if (source->place) ls_place_move_soon(source->place, position);
}

ls_source *ls_outbox(ls_job *job, const ls_port *port, uint32_t lane, ls_view *view,
                     const char *stream, char **problem) {
  static const ls_source_type type = {.commit = commit, .has_offsets = true};
  ls_place *place = view ? ls_place_open(view, stream, "outbox", "", problem) : NULL;
  if (view && !place) return NULL;
  outbox *self = ls_allocate(sizeof *self);
  ls_source_init(&self->base, &type, job, port, lane);
  if (place) place->consumes = true;
  self->base.place = place;
  self->delivered = self->base.position = place ? LS_MAX(place->position, 0) : 0;
  return &self->base;
}

void ls_outbox_issue(ls_source *source, ls_batch *batch, uint16_t route) {
  uint32_t count = batch->count - batch->failures;
  batch->lane = source->lane;
  if (count == 0) return;
  uint64_t serial =
      ls_source_issue(source, batch, source->position, source->position + count, count);
  for (ls_record *record = batch->records; record < batch->records + batch->count; record++) {
    if (record->failure) continue;
    *record = (ls_record){.data = record->data,
                          .length = record->length,
                          .kind = record->kind,
                          .route = route,
                          .line = record->line,
                          .serial = (double)serial++,
                          .envelope = record->envelope};
    ls_envelope *own = (ls_envelope *)record->envelope;
    own->meta = own->destination = (ls_slice){0};
    own->attempt = 1;
    own->retried_by = own->tries = own->caught_by = own->retry_slot = own->passed = 0;
    own->rail = own->part_count = 0;
  }
}

double ls_outbox_delivered(ls_source *source) { return (double)((outbox *)source)->delivered; }
