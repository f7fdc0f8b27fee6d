/* Records, with their keys, headers and times, as the bytes that a stream stores. */
#pragma once

#include "base/arena.h"

/* The healthy ones among `records`, as a piece of `out`. */
ls_slice ls_block_write(ls_arena *out, const ls_record *records, uint32_t count);
/* Adds the records at the locations from `from` up to `stop`. Their envelopes are like `model`,
 * whose offset is the block's. `block` must live as long as the batch. Returns false if it is no
 * block. */
bool ls_block_read(ls_batch *batch, ls_slice block, const ls_envelope *model, int64_t from,
                   int64_t stop);
