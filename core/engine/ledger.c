#include "engine/ledger.h"

#include <stdlib.h>

#include "engine/batch.h"
#include "engine/source.h"
#include "store/place.h"

ls_ledger *ls_ledger_of(ls_ledger **ledgers, const char *owner) {
  while (*ledgers && strcmp((*ledgers)->owner, owner) != 0) ledgers = &(*ledgers)->next;
  if (!*ledgers) {
    *ledgers = ls_allocate(sizeof **ledgers);
    (*ledgers)->owner = ls_copy_string(owner);
  }
  return *ledgers;
}

void ls_ledgers_free(ls_ledger *ledgers) {
  for (ls_ledger *ledger = ledgers, *next; ledger; ledger = next) {
    next = ledger->next;
    free(ledger->owner);
    free(ledger->receipts);
    free(ledger);
  }
}

static bool is_before(ls_receipt a, ls_receipt b) {
  return a.offset < b.offset || (a.offset == b.offset && a.piece < b.piece);
}

/* Where the first receipt lies that is not before `wanted`. */
static size_t find(const ls_ledger *ledger, ls_receipt wanted) {
  size_t low = 0;
  size_t high = ledger->count;
  if (high == 0 || is_before(ledger->receipts[high - 1], wanted)) return high;
  while (low < high) {
    size_t middle = (low + high) / 2;
    if (is_before(ledger->receipts[middle], wanted)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

void ls_ledger_add(ls_ledger *ledger, ls_receipt receipt, int64_t floor) {
  size_t stale = ledger->count == ledger->capacity ? find(ledger, (ls_receipt){floor, 0}) : 0;
  if (stale > ledger->count / 2) {
    ledger->count -= stale;
    memmove(ledger->receipts, ledger->receipts + stale, ledger->count * sizeof receipt);
  }
  ledger->receipts =
      ls_make_room(ledger->receipts, &ledger->capacity, ledger->count + 1, sizeof receipt);
  size_t at = find(ledger, receipt);
  memmove(ledger->receipts + at + 1, ledger->receipts + at,
          (ledger->count++ - at) * sizeof receipt);
  ledger->receipts[at] = receipt;
}

/* ---- The messages of a batch ---- */

/* A walk over a batch's messages. Neighbours mostly have one ticket. */
typedef struct {
  const ls_batch *batch;
  const char *owner;
  const ls_ticket *ticket;
  ls_place *place; /* without one, receipts last as long as the ticket */
  ls_ledger *ledger;
  int64_t floor;

  ls_change *change;
  ls_receipt *written; /* for `place`, and not in `change` yet */
  size_t count, capacity;
} walk;

static void hand_in(walk *self) {
  if (self->count > 0)
    ls_place_keep(self->place, self->change, self->owner, self->written, self->count);
  self->count = 0;
}

/* Turns to the ledger for a record's source. Returns false if it has none. */
static bool identify(walk *self, const ls_record *record, ls_receipt *receipt) {
  if (!self->ticket || !ls_ticket_covers(self->ticket, record)) {
    ls_ticket *ticket = ls_batch_ticket_of(self->batch, record);
    if (!ticket) return false;
    hand_in(self);
    self->ticket = ticket;
    self->place = ticket->source->place;
    self->ledger =
        ls_ledger_of(self->place ? &self->place->ledgers : &ticket->ledgers, self->owner);
    self->floor = self->place ? self->place->position : INT64_MIN;
  }
  int64_t within = (int64_t)((uint64_t)record->serial - self->ticket->first_serial);
  *receipt = (ls_receipt){self->ticket->start + within, record->piece};
  return true;
}

/* A list stands for its parts. */
static bool is_done(walk *self, const ls_record *record) {
  const ls_envelope *envelope = record->envelope;
  for (uint32_t i = 0; i < envelope->part_count; i++) {
    if (!envelope->parts[i].failure && !is_done(self, &envelope->parts[i])) return false;
  }
  ls_receipt receipt;
  if (envelope->part_count > 0 || !identify(self, record, &receipt))
    return envelope->part_count > 0;
  size_t at = find(self->ledger, receipt);
  return receipt.offset < self->floor ||
         (at < self->ledger->count && !is_before(receipt, self->ledger->receipts[at]));
}

ls_batch *ls_batch_sieve(ls_batch *batch, const char *owner) {
  walk self = {.batch = batch, .owner = owner};
  ls_batch *rest = NULL;
  for (uint32_t i = 0; i < batch->count; i++) {
    bool goes = batch->records[i].failure || !is_done(&self, &batch->records[i]);
    if (!goes && !rest) {
      rest = ls_batch_derive(batch);
      for (uint32_t before = 0; before < i; before++) ls_batch_add(rest, &batch->records[before]);
    }
    if (goes && rest) ls_batch_add(rest, &batch->records[i]);
  }
  if (!rest) return batch;
  ls_batch_settle(batch);
  return rest;
}

static void sign(walk *self, const ls_record *record) {
  if (record->failure && record->failure->kind != LS_ABSORBED) return;
  for (uint32_t i = 0; i < record->envelope->part_count; i++)
    sign(self, &record->envelope->parts[i]);
  ls_receipt receipt;
  if (record->envelope->part_count > 0 || !identify(self, record, &receipt)) return;
  ls_ledger_add(self->ledger, receipt, self->floor);
  if (!self->place || !self->change) return;
  self->written = ls_make_room(self->written, &self->capacity, self->count + 1, sizeof receipt);
  self->written[self->count++] = receipt;
}

void ls_batch_sign(ls_batch *batch, const char *owner, ls_change *change) {
  walk self = {.batch = batch, .owner = owner, .change = change};
  for (uint32_t i = 0; i < batch->count; i++) sign(&self, &batch->records[i]);
  hand_in(&self);
  free(self.written);
}
