/* What a source needs of a reader, beyond ffi/reader.h. */
#pragma once

#include "reader/stream.h"

/* Takes over `stream`, and reads it as a file with that path. */
ls_reader *ls_reader_of_stream(ls_job *job, const ls_read_options *options, const char *path,
                               ls_stream *stream);
/* Makes a blocked or later ls_reader_next end the reading. Any thread. */
void ls_reader_stop(ls_reader *reader);
/* Whether ls_reader_next is known to have no more. */
bool ls_reader_has_ended(const ls_reader *reader);
/* Whether some content is in no record, not even a failed one. */
bool ls_reader_has_left_out(const ls_reader *reader);
/* After the end: an ls_source_outcome. */
int ls_reader_outcome(const ls_reader *reader);
/* Bytes read from files so far, as they are stored. */
int64_t ls_reader_position(const ls_reader *reader);
