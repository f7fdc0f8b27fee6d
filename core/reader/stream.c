#include "reader/stream.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void *ls_stream_new(const ls_stream_type *type, ls_stream *inner, size_t size) {
  ls_stream *stream = ls_allocate(size);
  stream->type = type;
  stream->inner = inner;
  stream->ahead = ls_resize(NULL, LS_MOST_AHEAD);
  return stream;
}

void ls_stream_free(ls_stream *stream) {
  if (stream->type->close) stream->type->close(stream);
  free(stream->ahead);
  free(stream);
}

ssize_t ls_stream_fail(ls_stream *stream, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(stream->problem, sizeof stream->problem, format, arguments);
  va_end(arguments);
  stream->state = LS_BROKEN;
  return -1;
}

ssize_t ls_stream_cut_short(ls_stream *stream, const char *format_name) {
  if (stream->inner->state != LS_BROKEN) {
    return ls_stream_fail(stream, "the %s data is cut short", format_name);
  }
  stream->state = LS_BROKEN;
  return -1;
}

static ssize_t fill(ls_stream *stream, char *into, size_t room) {
  if (stream->state != LS_OPEN) return stream->state == LS_AT_END ? 0 : -1;
  ssize_t count = stream->type->fill(stream, into, room);
  if (count <= 0) stream->state = count == 0 ? LS_AT_END : LS_BROKEN;
  return count;
}

ls_slice ls_stream_peek(ls_stream *stream, size_t wanted) {
  size_t have = stream->ahead_end - stream->ahead_start;
  if (have < wanted) {
    memmove(stream->ahead, stream->ahead + stream->ahead_start, have);
    for (ssize_t count; have < wanted; have += (size_t)count) {
      count = fill(stream, stream->ahead + have, LS_MOST_AHEAD - have);
      if (count <= 0) break;
    }
    stream->ahead_start = 0;
    stream->ahead_end = have;
  }
  return (ls_slice){stream->ahead + stream->ahead_start, (uint32_t)have};
}

ssize_t ls_stream_read(ls_stream *stream, char *into, size_t room) {
  size_t count = LS_MIN(room, stream->ahead_end - stream->ahead_start);
  if (count == 0) return fill(stream, into, room);
  memcpy(into, stream->ahead + stream->ahead_start, count);
  ls_stream_skip(stream, count);
  return (ssize_t)count;
}

const char *ls_stream_next_entry(ls_stream *archive) {
  archive->ahead_start = archive->ahead_end = 0;
  archive->problem[0] = '\0';
  archive->entry_only = false;
  archive->state = LS_OPEN;
  return archive->type->next_entry(archive);
}
