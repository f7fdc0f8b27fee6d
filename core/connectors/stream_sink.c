/* Appends to an embedded stream. A batch's records and their receipts are one change. */
#include <math.h>
#include <stdlib.h>

#include "engine/sink.h"
#include "store/store.h"

/* ffi: begin */
typedef struct {
  const char *stream;
  const char *ledger;    /* the owner of its receipts; null to append whatever comes */
  double seconds, bytes; /* its retention */
} ls_stream_sink_options;

ls_sink *ls_stream_sink(ls_job *job, const ls_port *port, ls_store *store,
                        const ls_stream_sink_options *options);
/* ffi: end */

enum { WINDOW = 8 << 20 };

typedef struct {
  ls_sink base;
  ls_store *store;
  char *stream, *ledger;
  ls_retention retention;
} stream_sink;

static void settle(ls_change *change, bool committed) {
  ls_sink_done(change->owner, change->detail, committed);
  ls_change_free(change);
}

/* Even a batch that is all there waits its turn: its first copy may not be committed yet. */
static void append(ls_sink *sink, ls_delivery *delivery) {
  stream_sink *self = (stream_sink *)sink;
  ls_change *change = ls_change_new(self->store);
  if (self->ledger) {
    delivery->batch = ls_batch_sieve(delivery->batch, self->ledger);
    delivery->messages = LS_MIN(delivery->messages, delivery->batch->count);
    ls_batch_sign(delivery->batch, self->ledger, change);
  }
  ls_change_append(change, self->stream, delivery->batch);
  change->done = settle;
  change->owner = self;
  change->detail = delivery;
  ls_change_queue(change, true);
}

static void retain(ls_sql *sql, ls_change *change, const ls_edit *edit) {
  (void)edit;
  ls_stream_retain(sql, &((stream_sink *)change->owner)->retention);
}

static void report_closed(ls_change *change, bool committed) {
  ls_port port = ((ls_sink *)change->owner)->port;
  (void)committed;
  ls_change_free(change);
  ls_port_send(&port, LS_CLOSED, 0, NULL);
}

static void begin_closing(ls_sink *sink) {
  ls_change *change = ls_change_new(((stream_sink *)sink)->store);
  ls_change_edit(change, (ls_edit){.apply = retain});
  change->done = report_closed;
  change->owner = sink;
  ls_change_queue(change, true);
}

static void free_sink(ls_sink *sink) {
  stream_sink *self = (stream_sink *)sink;
  ls_store_lift(self->store, &self->retention);
  ls_store_close(self->store);
  free(self->stream);
  free(self->ledger);
  free(self);
}

ls_sink *ls_stream_sink(ls_job *job, const ls_port *port, ls_store *store,
                        const ls_stream_sink_options *options) {
  static const ls_sink_type type = {
      .write = append, .close = begin_closing, .free = free_sink, .window = WINDOW};
  stream_sink *self = ls_allocate(sizeof *self);
  self->store = ls_store_hold(store);
  self->stream = ls_copy_string(options->stream);
  self->ledger = ls_copy_string(options->ledger);
  self->retention =
      (ls_retention){.stream = self->stream, .seconds = options->seconds, .bytes = options->bytes};
  ls_store_limit(store, &self->retention);
  ls_sink_init(&self->base, &type, job, port);
  ls_change *creation = ls_change_new(store);
  ls_change_append(creation, self->stream, NULL);
  ls_change_queue(creation, true);
  return &self->base;
}
