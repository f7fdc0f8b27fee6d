#include "engine/source.h"

#include <stdlib.h>

#include "engine/batch.h"
#include "store/place.h"

/* Reading further ahead would only push batches out of the processor's cache. A source resumes
 * well below the limit, so that its thread is woken once for several batches. */
enum { MOST_AHEAD = 4, RESUME_AHEAD = 1 };

/* Lanes below this are the ids of the plan's nodes. */
enum { FIRST_FREE_LANE = 1 << 24 };

#define SERIAL_MASK ((UINT64_C(1) << 52) - 1)

void ls_source_init(ls_source *source, const ls_source_type *type, ls_job *job, const ls_port *port,
                    uint32_t lane) {
  *source = (ls_source){.type = type,
                        .job = job,
                        .port = *port,
                        .lane = lane,
                        .verdicts = job->io,
                        .tracker = ls_tracker_new(),
                        .ceiling = INT64_MAX};
  uv_mutex_lock(&job->mutex);
  source->older = job->sources;
  job->sources = source;
  uv_mutex_unlock(&job->mutex);
}

/* Sets `flow`. A source with nothing in flight may always read, so what waits for its messages
 * cannot starve it. */
static void review(ls_source *source) {
  unsigned most_untaken = source->flow == LS_FAR_AHEAD ? RESUME_AHEAD : MOST_AHEAD - 1;
  if (source->untaken > most_untaken && !source->stopping) {
    source->flow = LS_FAR_AHEAD;
  } else if (source->in_flight > 0 && ls_job_is_over_budget(source->job) && !source->stopping) {
    if (source->flow != LS_OUT_OF_BUDGET)
      ls_port_send(&source->port, LS_STALLED, (int)source->lane, NULL);
    source->flow = LS_OUT_OF_BUDGET;
    atomic_store(&source->job->budget.is_awaited, true);
    ls_job_offer_budget(source->job); /* for memory that was freed just now */
  } else {
    source->flow = LS_READING;
  }
}

static void resume_if_allowed(ls_source *source) {
  if (source->flow == LS_READING) return;
  review(source);
  if (source->flow == LS_READING) source->type->resume(source);
}

void ls_sources_resume(ls_job *job) {
  uv_mutex_lock(&job->mutex);
  for (ls_source *source = job->sources; source; source = source->older) resume_if_allowed(source);
  uv_mutex_unlock(&job->mutex);
}

bool ls_source_admit(ls_source *source) {
  uv_mutex_lock(&source->job->mutex);
  review(source);
  bool admitted = source->flow == LS_READING;
  uv_mutex_unlock(&source->job->mutex);
  return admitted;
}

static ls_ticket *issue(ls_source *source, ls_batch *batch, int64_t start, int64_t position,
                        uint64_t serials, bool is_begun) {
  ls_job *job = source->job;
  ls_ticket *ticket = ls_ticket_new(&source->verdicts, source);
  ticket->epoch = source->epoch;
  ticket->start = start;
  ticket->position = source->position = position;
  ticket->serials = serials;
  ls_batch_attach(batch, ticket);
  batch->lane = ticket->lane = source->lane;

  uv_mutex_lock(&job->mutex);
  ticket->sequence = source->next_sequence++;
  source->untaken += !is_begun;
  source->in_flight++;
  ticket->first_serial = job->next_serial & SERIAL_MASK;
  job->next_serial += serials;
  uv_mutex_unlock(&job->mutex);
  return ticket;
}

uint64_t ls_source_issue(ls_source *source, ls_batch *batch, int64_t start, int64_t position,
                         uint64_t serials) {
  return issue(source, batch, start, position, serials, true)->first_serial;
}

void ls_source_deliver(ls_source *source, ls_batch *batch, int64_t position) {
  bool has_offsets = source->type->has_offsets;
  int64_t start = has_offsets ? (int64_t)batch->records[0].envelope->offset : source->position;
  /* Serials count offsets or else bytes, which leaves numbers for the values inside a run. */
  uint64_t serials =
      has_offsets ? (uint64_t)(position - start) : ls_batch_length(batch) + batch->count;
  ls_ticket *ticket = issue(source, batch, start, position, serials, false);
  ls_body(batch)->own_ticket = ticket;
  uint64_t serial = ticket->first_serial;
  for (ls_record *record = batch->records; record < batch->records + batch->count; record++) {
    record->serial =
        (double)serial + (has_offsets ? record->envelope->offset - (double)ticket->start : 0);
    if (!has_offsets) serial += record->length + 1;
  }
  ls_port_send(&source->port, LS_BATCH, 0, batch);
}

void ls_source_restart(ls_source *source) {
  source->epoch = ls_tracker_restart(source->tracker);
  source->ceiling = INT64_MAX;
  uv_mutex_lock(&source->job->mutex);
  source->next_sequence = 0;
  source->lane = FIRST_FREE_LANE + source->job->lanes_given++;
  uv_mutex_unlock(&source->job->mutex);
}

void ls_source_end(ls_source *source, int outcome) {
  ls_port_send(&source->port, LS_ENDED, outcome, NULL);
}

void ls_source_taken(ls_batch *batch) {
  ls_source *source = ls_body(batch)->tickets[0]->source;
  uv_mutex_lock(&source->job->mutex);
  source->untaken--;
  resume_if_allowed(source);
  uv_mutex_unlock(&source->job->mutex);
}

void ls_source_stop(ls_source *source) {
  if (source->type->stop) source->type->stop(source);
  uv_mutex_lock(&source->job->mutex);
  source->stopping = true;
  resume_if_allowed(source);
  uv_mutex_unlock(&source->job->mutex);
}

/* Under the job's mutex. */
static void report_if_idle(ls_source *source) {
  if (source->in_flight > source->untaken || atomic_load(&source->awaited_lane) == 0) return;
  ls_port_send(&source->port, LS_IDLE, (int)atomic_exchange(&source->awaited_lane, 0), NULL);
}

bool ls_job_await_lane(ls_job *job, uint32_t lane) {
  uv_mutex_lock(&job->mutex);
  ls_source *source = job->sources;
  while (source && source->lane != lane) source = source->older;
  if (source) {
    /* An earlier assignment's messages are another reader's by now. */
    uint32_t earlier = atomic_exchange(&source->awaited_lane, lane);
    if (earlier != 0 && earlier != lane) ls_port_send(&source->port, LS_IDLE, (int)earlier, NULL);
    report_if_idle(source);
  }
  uv_mutex_unlock(&job->mutex);
  return source != NULL;
}

static bool sends_to(const ls_source *source, const ls_port *port) {
  return source->port.loop == port->loop && source->port.token == port->token;
}

uint32_t ls_job_lanes(ls_job *job, const ls_port *port, ls_lane *lanes, uint32_t room) {
  uint32_t count = 0;
  uv_mutex_lock(&job->mutex);
  for (const ls_source *source = job->sources; source; source = source->older) {
    if (!sends_to(source, port) || source->lane == 0) continue;
    if (count < room) lanes[count] = (ls_lane){source->lane, source->unsettled > 0};
    count++;
  }
  uv_mutex_unlock(&job->mutex);
  return count;
}

bool ls_source_take_back(ls_ticket *ticket) {
  if (!atomic_load(&ticket->insured)) return false;
  uint64_t first_lost = atomic_exchange(&ticket->first_lost, LS_NONE_LOST);
  ticket->returned_from = LS_MAX(first_lost, ticket->returned_from);
  ls_batch *rest = ls_batch_claim(ticket, ticket->returned_from);
  if (!rest) return false;
  ls_batch_attach(rest, ls_ticket_hold(ticket));
  ls_source *source = ticket->source;
  uv_mutex_lock(&source->job->mutex);
  source->untaken++;
  ls_port_send(&source->port, LS_RETURNED, 0, rest);
  report_if_idle(source);
  uv_mutex_unlock(&source->job->mutex);
  return true;
}

/* Where the delivered start of a spoiled batch ends. */
static int64_t delivered_until(const ls_ticket *ticket, uint64_t first_lost) {
  uint64_t delivered = first_lost - ticket->first_serial;
  bool is_known =
      ticket->source->type->has_offsets && delivered < (uint64_t)(ticket->position - ticket->start);
  return ticket->start + (is_known ? (int64_t)delivered : 0);
}

void ls_source_finish(ls_ticket *ticket) {
  ls_source *source = ticket->source;
  uint64_t first_lost = atomic_load(&ticket->first_lost);
  if (first_lost != LS_NONE_LOST && ticket->epoch == source->epoch) {
    source->ceiling = LS_MIN(source->ceiling, delivered_until(ticket, first_lost));
  }
  int64_t position;
  if (ls_tracker_finish(source->tracker, ticket->epoch, ticket->sequence, ticket->position,
                        &position) &&
      source->type->commit) {
    source->type->commit(source, LS_MIN(position, source->ceiling));
  }
  ls_ledgers_free(ticket->ledgers);
  free(ticket);

  ls_job *job = source->job;
  uv_mutex_lock(&job->mutex);
  source->in_flight--;
  report_if_idle(source);
  resume_if_allowed(source);
  uv_mutex_unlock(&job->mutex);
}

void ls_sources_free(ls_source *newest) {
  for (ls_source *source = newest, *older; source; source = older) {
    older = source->older;
    if (source->type->close) source->type->close(source);
    ls_place_free(source->place);
    ls_tracker_free(source->tracker);
    free(source);
  }
}

void ls_job_free_sources(ls_job *job, const ls_port *port) {
  ls_source *unlinked = NULL;
  uv_mutex_lock(&job->mutex);
  for (ls_source **link = &job->sources, *source; (source = *link);) {
    if (!sends_to(source, port)) {
      link = &source->older;
      continue;
    }
    *link = source->older;
    source->older = unlinked;
    unlinked = source;
  }
  uv_mutex_unlock(&job->mutex);
  ls_sources_free(unlinked);
}
