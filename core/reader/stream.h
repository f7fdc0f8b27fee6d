/* Blocking streams of bytes that stack: a file, under gzip, under tar, and so on. An implementation
 * embeds an ls_stream first in its own allocation. */
#pragma once

#include <sys/types.h>

#include "base/arena.h"

typedef struct ls_stream ls_stream;

typedef struct {
  /* Returns the bytes written, 0 at the end, or -1: from ls_stream_fail, or from `inner`. */
  ssize_t (*fill)(ls_stream *stream, char *into, size_t room);
  /* Archives only. Moves to the next regular file, which `fill` then gives, and returns its name;
   * null at the end or after a failure. */
  const char *(*next_entry)(ls_stream *stream);
  void (*close)(ls_stream *stream); /* may be null */
} ls_stream_type;

struct ls_stream {
  const ls_stream_type *type;
  ls_stream *inner; /* what it reads; not owned */
  enum { LS_OPEN, LS_AT_END, LS_BROKEN } state;
  char problem[200]; /* empty unless this stream is the cause */
  bool entry_only;   /* the problem spares the archive's other entries */
  char *ahead;       /* read, but not yet taken */
  size_t ahead_start, ahead_end;
};

enum { LS_MOST_AHEAD = 64 << 10 };

void *ls_stream_new(const ls_stream_type *type, ls_stream *inner, size_t size);
void ls_stream_free(ls_stream *stream);
/* Records the cause, and returns -1. */
__attribute__((format(printf, 2, 3))) ssize_t ls_stream_fail(ls_stream *stream, const char *format,
                                                             ...);

/* The bytes ahead: at least `wanted`, unless the stream ends or breaks first. They stay valid
 * until the stream is next read or peeked. */
ls_slice ls_stream_peek(ls_stream *stream, size_t wanted);
static inline void ls_stream_skip(ls_stream *stream, size_t peeked) {
  stream->ahead_start += peeked;
}
/* As `fill`. */
ssize_t ls_stream_read(ls_stream *stream, char *into, size_t room);
/* For a stream whose inner one gave too little: returns -1, blaming a cut unless `inner` broke. */
ssize_t ls_stream_cut_short(ls_stream *stream, const char *format_name);
/* Opens an archive's next entry, and returns its name as `next_entry` does. */
const char *ls_stream_next_entry(ls_stream *archive);

/* A path, or "-" for standard input. A read gives up once `stop_descriptor` is readable. */
ls_stream *ls_open_file(const char *path, int stop_descriptor, int64_t *bytes_read);
/* Whether a file's next read would return within the time. */
bool ls_file_is_ready(ls_stream *file, int milliseconds);
/* Whether a file may have to be waited for, as a pipe or a terminal may. */
bool ls_file_is_live(const ls_stream *stream);
void ls_file_skip_to_last_byte(ls_stream *stream);
ls_stream *ls_open_memory(ls_slice bytes);
ls_stream *ls_open_gzip(ls_stream *inner);
ls_stream *ls_open_zstd(ls_stream *inner);
ls_stream *ls_open_tar(ls_stream *inner);
ls_stream *ls_open_zip(ls_stream *inner);
/* UTF-8, from another encoding. */
ls_stream *ls_open_recoded(ls_stream *inner, const char *encoding);

#define LS_GZIP_MAGIC "\x1F\x8B"
#define LS_ZSTD_MAGIC "\x28\xB5\x2F\xFD"

static inline bool ls_has_utf16_mark(ls_slice head) {
  return head.length >= 2 &&
         (memcmp(head.data, "\xFF\xFE", 2) == 0 || memcmp(head.data, "\xFE\xFF", 2) == 0);
}

enum { LS_TAR_BLOCK = 512 };
bool ls_is_tar_header(const char block[LS_TAR_BLOCK]);

/* The stream that unpacks `inner`, by its first bytes, or null if they are plain content. */
ls_stream *ls_open_unpacked(ls_stream *inner);
