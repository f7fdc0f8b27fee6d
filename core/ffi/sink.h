/* What all sinks share. They belong to the job. */
#pragma once

#include "ffi/batch.h"

typedef struct ls_sink ls_sink;

/* Takes `batch`, to settle once written or abandon after LS_FAILED, and adds `messages` to
 * `delivered` with it. Returns false if the caller should wait for LS_ROOM before the next. */
bool ls_sink_write(ls_sink *sink, ls_batch *batch, ls_counter *delivered, uint32_t messages);
/* Has what was written leave now, instead of waiting for more. */
void ls_sink_flush(ls_sink *sink);
/* Has it stop waiting for its server, and abandon all that it has or gets. */
void ls_sink_give_up(ls_sink *sink);
/* Finishes what was written, then sends LS_CLOSED. */
void ls_sink_close(ls_sink *sink);
