/* Streaming gzip and zstd, for sinks. */
#include <isa-l/igzip_lib.h>
#include <stdlib.h>
#include <zstd.h>

#include "base/arena.h"

enum { OUTPUT_STEP = 128 << 10 };

struct ls_compressor {
  ls_arena out;
  ls_slice packed;
  ZSTD_CCtx *zstd; /* null for gzip */
  struct isal_zstream gzip;
  uint8_t gzip_memory[ISAL_DEF_LVL2_DEFAULT];
};

static void begin_gzip(ls_compressor *self) {
  isal_deflate_init(&self->gzip);
  self->gzip.gzip_flag = IGZIP_GZIP;
  self->gzip.level = 2;
  self->gzip.level_buf = self->gzip_memory;
  self->gzip.level_buf_size = sizeof self->gzip_memory;
}

ls_compressor *ls_compressor_new(int compression) {
  ls_compressor *self = ls_allocate(sizeof *self);
  if (compression == LS_GZIP) {
    begin_gzip(self);
    return self;
  }
  self->zstd = ZSTD_createCCtx();
  if (!self->zstd) ls_out_of("memory");
  ZSTD_CCtx_setParameter(self->zstd, ZSTD_c_checksumFlag, 1);
  return self;
}

static void compress_gzip(ls_compressor *self, const char *data, size_t length, bool finish,
                          ls_arena *out) {
  struct isal_zstream *gzip = &self->gzip;
  gzip->next_in = (uint8_t *)data;
  gzip->avail_in = (uint32_t)length;
  gzip->end_of_stream = finish;
  while (gzip->avail_in > 0 || (finish && gzip->internal_state.state != ZSTATE_END)) {
    gzip->next_out = (uint8_t *)ls_arena_reserve(out, OUTPUT_STEP);
    gzip->avail_out = OUTPUT_STEP;
    isal_deflate(gzip); /* fails only for settings that begin_gzip does not make */
    out->next = (char *)gzip->next_out;
  }
  if (finish) begin_gzip(self);
}

static void compress_zstd(ls_compressor *self, const char *data, size_t length, bool finish,
                          ls_arena *out) {
  ZSTD_inBuffer in = {.src = data, .size = length};
  for (size_t unwritten = 1; in.pos < in.size || (finish && unwritten > 0);) {
    ZSTD_outBuffer into = {.dst = ls_arena_reserve(out, OUTPUT_STEP), .size = OUTPUT_STEP};
    unwritten = ZSTD_compressStream2(self->zstd, &into, &in, finish ? ZSTD_e_end : ZSTD_e_continue);
    if (ZSTD_isError(unwritten)) ls_out_of("memory");
    out->next += into.pos;
  }
}

const ls_slice *ls_compress(ls_compressor *compressor, const char *data, size_t length,
                            bool finish) {
  ls_arena *out = &compressor->out;
  ls_arena_reset(out);
  (compressor->zstd ? compress_zstd : compress_gzip)(compressor, data, length, finish, out);
  compressor->packed = ls_arena_close(out);
  return &compressor->packed;
}

void ls_compressor_free(ls_compressor *compressor) {
  if (!compressor) return;
  ZSTD_freeCCtx(compressor->zstd);
  ls_arena_free(&compressor->out);
  free(compressor);
}
