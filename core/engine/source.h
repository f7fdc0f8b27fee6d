/* What every source shares: back pressure, tickets and the committed position. A connector embeds
 * an ls_source first in its own allocation, and reads only while ls_source_admit allows. */
#pragma once

#include "engine/job.h"
#include "engine/ticket.h"

/* Any of these may be null, but a source that calls ls_source_admit needs `resume`. */
typedef struct {
  /* It may read again. Any thread, under the job's mutex. */
  void (*resume)(ls_source *source);
  /* End soon, with ls_source_end. Any thread. */
  void (*stop)(ls_source *source);
  /* Everything up to `position` is delivered. On the thread of `verdicts`. */
  void (*commit)(ls_source *source, int64_t position);
  /* Releases what the connector holds, after its end. */
  void (*close)(ls_source *source);
  /* Each record's offset is its position, so the start of a batch can be committed alone. */
  bool has_offsets;
} ls_source_type;

struct ls_source {
  const ls_source_type *type;
  ls_job *job;
  ls_source *older;
  ls_port port;
  uint32_t lane;
  int64_t position;       /* after the last batch */
  struct ls_place *place; /* its own, if the store keeps its position */

  atomic_uint unsettled; /* as `in_flight`, but without waiting for the thread of `verdicts` */

  ls_port verdicts; /* where tickets end: the I/O thread, unless the connector changes it */
  /* That thread's. */
  ls_tracker *tracker;
  uint32_t epoch;
  int64_t ceiling; /* the position of the first message that was not delivered */

  /* Under the job's mutex. */
  enum { LS_READING, LS_FAR_AHEAD, LS_OUT_OF_BUDGET } flow;
  uint64_t next_sequence;
  unsigned untaken;         /* batches that the receiver has not begun */
  unsigned in_flight;       /* batches without a verdict */
  atomic_uint awaited_lane; /* 0 unless LS_IDLE is due; it may be read without the mutex */
  bool stopping;
};

void ls_source_init(ls_source *source, const ls_source_type *type, ls_job *job, const ls_port *port,
                    uint32_t lane);
/* Gives a batch, which counts as begun, a ticket for the positions from `start` up to `position`.
 * Returns the first of its `serials`. */
uint64_t ls_source_issue(ls_source *source, ls_batch *batch, int64_t start, int64_t position,
                         uint64_t serials);
/* For a ticket that nothing holds any more. Returns true if it goes round again, with a batch of
 * what was lost. Any thread. */
bool ls_source_take_back(ls_ticket *ticket);
/* Takes a ticket that has its verdict. */
void ls_source_finish(ls_ticket *ticket);
/* Begins a new epoch on a new lane: the batches in flight no longer count. Only for a source that
 * reads on the thread of its `verdicts`. */
void ls_source_restart(ls_source *source);
/* Resumes those of a job's sources that may read again. */
void ls_sources_resume(ls_job *job);
/* Frees a job's list of sources. */
void ls_sources_free(ls_source *newest);
