#pragma once

#include "base/arena.h"

/* Reads a valid JSON number, which the byte after `text` does not continue. Returns false, and
 * sets nothing, for an integer beyond 2^53: a double would not hold it. */
bool ls_number_parse(ls_slice text, double *number);

/* Appends the shortest text that reads back as exactly `finite`. */
void ls_number_put(ls_arena *out, double finite);
