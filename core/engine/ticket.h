/* One count for each source batch, held by every batch made from it. Any thread. */
#pragma once

#include <stdatomic.h>

#include "ffi.h"

#define LS_NONE_LOST UINT64_MAX

typedef struct ls_ticket {
  atomic_uint holds;
  _Atomic uint64_t first_lost; /* the lowest serial of which something was not delivered */
  atomic_bool has_cut;         /* a stage has kept only the start of one of its messages */
  ls_watch until;
  ls_port port;
  ls_source *source;
  uint32_t lane, epoch;
  uint64_t sequence;
  uint64_t first_serial, serials;
  int64_t start, position;     /* where the source stood before the batch, and after it */
  _Atomic(ls_batch *) insured; /* its source's batch, whose memory it keeps so as to return it */
  uint64_t returned_from;    /* the serials below this were delivered before it was last returned */
  struct ls_ledger *ledgers; /* unless its source has a place; the first worker's */
} ls_ticket;

/* Starts with one hold. When the last goes, `port` gets LS_SETTLED. A ticket with a source comes
 * with that event, for the receiver to free. */
ls_ticket *ls_ticket_new(const ls_port *port, ls_source *source);
ls_ticket *ls_ticket_hold(ls_ticket *ticket);
/* Something made from the message `serial` was not delivered; 0 stands for any of them. */
void ls_ticket_spoil(ls_ticket *ticket, uint64_t serial);
void ls_ticket_release(ls_ticket *ticket);

/* Whether a record came of one of the ticket's messages. */
static inline bool ls_ticket_covers(const ls_ticket *ticket, const ls_record *record) {
  return (uint64_t)record->serial - ticket->first_serial < ticket->serials;
}
