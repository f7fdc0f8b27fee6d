#include "engine/source.h"

#include <stdlib.h>

#include "engine/batch.h"

/* Reading further ahead would only push batches out of the processor's cache. A source resumes
 * well below the limit, so that its thread is woken once for several batches. */
enum { MOST_AHEAD = 4, RESUME_AHEAD = 1 };

#define SERIAL_MASK ((UINT64_C(1) << 52) - 1)

void ls_source_init(ls_source *source, const ls_source_type *type, ls_job *job, const ls_port *port,
                    uint32_t lane) {
  *source = (ls_source){
      .type = type, .job = job, .port = *port, .lane = lane, .tracker = ls_tracker_new()};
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
    if (source->flow != LS_OUT_OF_BUDGET) ls_port_send(&source->port, LS_STALLED, 0, NULL);
    source->flow = LS_OUT_OF_BUDGET;
  } else {
    source->flow = LS_READING;
  }
}

static void resume_if_allowed(ls_source *source) {
  if (source->flow == LS_READING) return;
  review(source);
  if (source->flow == LS_READING) source->type->resume(source);
}

bool ls_source_admit(ls_source *source) {
  uv_mutex_lock(&source->job->mutex);
  review(source);
  bool admitted = source->flow == LS_READING;
  uv_mutex_unlock(&source->job->mutex);
  return admitted;
}

void ls_source_deliver(ls_source *source, ls_batch *batch, int64_t position) {
  ls_job *job = source->job;
  ls_ticket *ticket = ls_ticket_new(&job->io, source);
  ticket->position = position;
  ls_batch_attach(batch, ticket);
  batch->lane = source->lane;
  /* Serials count bytes, which leaves numbers for the values inside a run. */
  uint64_t serials = ls_batch_length(batch) + batch->count;

  uv_mutex_lock(&job->mutex);
  ticket->sequence = source->next_sequence++;
  source->untaken++;
  source->in_flight++;
  uint64_t serial = job->next_serial & SERIAL_MASK;
  job->next_serial += serials;
  uv_mutex_unlock(&job->mutex);

  for (ls_record *record = batch->records; record < batch->records + batch->count; record++) {
    record->serial = (double)serial;
    serial += record->length + 1;
  }
  ls_port_send(&source->port, LS_BATCH, 0, batch);
}

void ls_source_end(ls_source *source, int outcome) {
  ls_port_send(&source->port, LS_ENDED, outcome, NULL);
}

void ls_source_taken(ls_source *source) {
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

void ls_source_finish(ls_ticket *ticket, bool delivered) {
  ls_source *source = ticket->source;
  int64_t position;
  if (delivered &&
      ls_tracker_finish(source->tracker, ticket->epoch, ticket->sequence, ticket->position,
                        &position) &&
      source->type->commit) {
    source->type->commit(source, position);
  }
  free(ticket);

  ls_job *job = source->job;
  uv_mutex_lock(&job->mutex);
  source->in_flight--;
  for (ls_source *any = job->sources; any; any = any->older) resume_if_allowed(any);
  uv_mutex_unlock(&job->mutex);
}

void ls_sources_free(ls_source *newest) {
  for (ls_source *source = newest, *older; source; source = older) {
    older = source->older;
    if (source->type->close) source->type->close(source);
    ls_tracker_free(source->tracker);
    free(source);
  }
}
