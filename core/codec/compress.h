/* Streaming gzip and zstd, for sinks. */
#pragma once

#include "base/arena.h"

typedef struct ls_compressor ls_compressor;

/* `compression` is LS_GZIP or LS_ZSTD. */
ls_compressor *ls_compressor_new(int compression);
/* Appends what it can of the compressed form to `out`. With `finish`, `out` then ends a whole
 * member or frame, and further input starts another. */
void ls_compress(ls_compressor *compressor, const char *data, size_t length, bool finish,
                 ls_arena *out);
void ls_compressor_free(ls_compressor *compressor);
