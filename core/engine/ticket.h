/* One count for each source batch, held by every batch made from it. Any thread. */
#pragma once

#include <stdatomic.h>

#include "ffi.h"

typedef struct {
  atomic_uint holds;
  atomic_bool spoiled;
  ls_port port;
  ls_source *source;
  uint32_t epoch;
  uint64_t sequence;
  int64_t position;
} ls_ticket;

/* Starts with one hold. When the last goes, `port` gets LS_SETTLED. A ticket with a source comes
 * with that event, for the receiver to free. */
ls_ticket *ls_ticket_new(const ls_port *port, ls_source *source);
ls_ticket *ls_ticket_hold(ls_ticket *ticket);
/* Something made from the batch was not delivered. */
void ls_ticket_spoil(ls_ticket *ticket);
void ls_ticket_release(ls_ticket *ticket);
