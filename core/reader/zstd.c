#include <zstd.h>

#include "reader/stream.h"

typedef struct {
  ls_stream base;
  ZSTD_DCtx *context;
  bool in_frame;
} zstd_stream;

static ssize_t fill(ls_stream *stream, char *into, size_t room) {
  zstd_stream *zstd = (zstd_stream *)stream;
  ZSTD_outBuffer out = {.dst = into, .size = room};
  /* Input is waited for only when the decoder has nothing left to give. */
  for (size_t wanted = !zstd->in_frame;; wanted = 1) {
    ls_slice packed = ls_stream_peek(stream->inner, wanted);
    if (packed.length < wanted) {
      bool whole = !zstd->in_frame && stream->inner->state == LS_AT_END;
      return whole ? 0 : ls_stream_cut_short(stream, "zstd");
    }
    ZSTD_inBuffer in = {.src = packed.data, .size = packed.length};
    size_t status = ZSTD_decompressStream(zstd->context, &out, &in);
    ls_stream_skip(stream->inner, in.pos);
    if (ZSTD_isError(status)) {
      return ls_stream_fail(stream, "the zstd data cannot be read: %s", ZSTD_getErrorName(status));
    }
    zstd->in_frame = status != 0;
    if (out.pos > 0) return (ssize_t)out.pos;
  }
}

static void close_zstd(ls_stream *stream) { ZSTD_freeDCtx(((zstd_stream *)stream)->context); }

ls_stream *ls_open_zstd(ls_stream *inner) {
  static const ls_stream_type type = {.fill = fill, .close = close_zstd};
  zstd_stream *zstd = ls_stream_new(&type, inner, sizeof *zstd);
  zstd->context = ZSTD_createDCtx();
  if (!zstd->context) ls_out_of("memory");
  return &zstd->base;
}
