/* What all sources share. They belong to the job. Each sends LS_BATCH and LS_STALLED to its port,
 * then LS_ENDED. */
#pragma once

#include "ffi/batch.h"

typedef struct ls_source ls_source;
typedef struct ls_tracker ls_tracker;

/* Where a source without a position starts, unless at a time. */
enum { LS_LATEST = -1, LS_EARLIEST = -2 };

/* How a source ended. */
typedef enum { LS_EXHAUSTED, LS_STOPPED, LS_STOPPED_MID_MESSAGE } ls_source_outcome;

/* Whether the source may read another batch now. If not, it is resumed when it may. */
bool ls_source_admit(ls_source *source);
/* Gives `batch` a ticket and sends it on. `position` is where the source stands after it. */
void ls_source_deliver(ls_source *source, ls_batch *batch, int64_t position);
void ls_source_end(ls_source *source, int outcome);
/* The receiver has begun on a batch, so its source may read further ahead. */
void ls_source_taken(ls_batch *batch);
/* Has LS_RETURNED bring back whatever of this batch, just taken, is abandoned. Until its verdict it
 * then stays in memory. */
void ls_source_insure(ls_batch *batch);
/* Asks for LS_IDLE. Until then, what is abandoned of the lane comes back as LS_RETURNED, unless it
 * has been copied out of its source's batch. Returns false if no source has that lane. */
bool ls_job_await_lane(ls_job *job, uint32_t lane);
typedef struct {
  uint32_t number;
  bool is_busy; /* it has batches without a verdict */
} ls_lane;
/* Those of the sources that send to `port`. Returns how many there are, which may exceed `room`. */
uint32_t ls_job_lanes(ls_job *job, const ls_port *port, ls_lane *lanes, uint32_t room);
/* Asks for the end. Safe to repeat. */
void ls_source_stop(ls_source *source);

/* Follows the batches of one ordered source, numbered from 0, which may finish in any order.
 * One thread only. Lua calls these only to test them. */
ls_tracker *ls_tracker_new(void);
/* Returns true, and sets `*committable`, when the finished prefix has grown. A batch of another
 * epoch is ignored. */
bool ls_tracker_finish(ls_tracker *tracker, uint32_t epoch, uint64_t sequence, int64_t position,
                       int64_t *committable);
/* Forgets every batch and numbers from 0 again. Returns the new epoch; the first is 0. */
uint32_t ls_tracker_restart(ls_tracker *tracker);
void ls_tracker_free(ls_tracker *tracker);
