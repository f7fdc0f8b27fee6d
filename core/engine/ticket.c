#include "engine/ticket.h"

#include <stdlib.h>

#include "engine/source.h"

ls_ticket *ls_ticket_new(const ls_port *port, ls_source *source) {
  ls_ticket *ticket = ls_allocate(sizeof *ticket);
  atomic_init(&ticket->holds, 1);
  atomic_init(&ticket->first_lost, LS_NONE_LOST);
  ticket->port = *port;
  ticket->source = source;
  if (source) {
    atomic_fetch_add(&source->job->unsettled, 1);
    atomic_fetch_add(&source->unsettled, 1);
  }
  return ticket;
}

ls_ticket *ls_ticket_hold(ls_ticket *ticket) {
  atomic_fetch_add(&ticket->holds, 1);
  return ticket;
}

void ls_ticket_spoil(ls_ticket *ticket, uint64_t serial) {
  uint64_t lowest = atomic_load(&ticket->first_lost);
  while (serial < lowest && !atomic_compare_exchange_weak(&ticket->first_lost, &lowest, serial))
    continue;
}

void ls_ticket_release(ls_ticket *ticket) {
  if (atomic_fetch_sub(&ticket->holds, 1) > 1) return;
  if (ticket->source && ls_source_take_back(ticket)) return;
  ls_port port = ticket->port;
  bool delivered = atomic_load(&ticket->first_lost) == LS_NONE_LOST;
  if (ticket->source) {
    atomic_fetch_sub(&ticket->source->unsettled, 1);
    atomic_fetch_sub(&ticket->source->job->unsettled, 1);
  } else {
    free(ticket);
    ticket = NULL;
  }
  ls_port_send(&port, LS_SETTLED, delivered, ticket);
}
