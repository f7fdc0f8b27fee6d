/* The part of a batch that only C sees. Its operations are in ffi/batch.h. */
#pragma once

#include "base/arena.h"
#include "engine/ticket.h"

typedef struct ls_batch_body {
  ls_batch head;
  ls_job *job;     /* whose budget it is charged to, or null */
  ls_arena values; /* the records' bytes; the open piece is the value being written */
  ls_arena extras; /* envelopes, failures and origins */
  size_t capacity;
  struct ls_batch_body *parent;
  atomic_uint owners;     /* who still owe a verdict; together they hold each ticket once */
  atomic_uint references; /* to the memory: one for the owners, and one for each child */
  ls_ticket **tickets;
  size_t ticket_count, ticket_capacity;
  const ls_ticket *own_ticket; /* only of a batch that a source has sent */
  double resumes_at;           /* in a run of values, those with lower serials are passed over */
  bool mixed; /* a record may owe something to messages other than the one that it names */
} ls_batch_body;

static inline ls_batch_body *ls_body(ls_batch *batch) { return (ls_batch_body *)batch; }

/* Takes over the caller's hold on `ticket`. */
void ls_batch_attach(ls_batch *batch, ls_ticket *ticket);
/* That of the source message which a record came of, or null. */
ls_ticket *ls_batch_ticket_of(const ls_batch *batch, const ls_record *record);
/* Takes over the memory that `ticket` has insured. Returns a batch, holding no ticket, of its
 * records from the serial `first` on; or null if there are none. */
ls_batch *ls_batch_claim(ls_ticket *ticket, uint64_t first);
/* Closes the open piece of `values` as the bytes of a new record like `model`. */
ls_record *ls_batch_add_written(ls_batch *batch, const ls_record *model, int kind);

/* Whether enough has gathered that the batch should move on. */
static inline bool ls_batch_is_full(const ls_batch *batch, size_t most_bytes) {
  const ls_batch_body *body = (const ls_batch_body *)batch;
  return body->values.size + body->extras.size + batch->count * sizeof(ls_record) > most_bytes;
}
