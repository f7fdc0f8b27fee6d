/* What a source needs of a reader, beyond ffi.h. */
#pragma once

#include "ffi.h"

/* Makes a blocked or later ls_reader_next end the reading. Any thread. */
void ls_reader_stop(ls_reader *reader);
/* After the end: an ls_source_outcome. */
int ls_reader_outcome(const ls_reader *reader);
/* Bytes read from files so far, as they are stored. */
int64_t ls_reader_position(const ls_reader *reader);
