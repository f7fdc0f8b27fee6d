#include <errno.h>
#include <iconv.h>

#include "reader/stream.h"

typedef struct {
  ls_stream base;
  iconv_t converter;
  const char *encoding;
} recoded_stream;

static bool is_open(iconv_t converter) { return (intptr_t)converter != -1; }

bool ls_encoding_exists(const char *name) {
  iconv_t converter = iconv_open("UTF-8", name);
  return is_open(converter) && iconv_close(converter) == 0;
}

static ssize_t fill(ls_stream *stream, char *into, size_t room) {
  recoded_stream *recoded = (recoded_stream *)stream;
  for (size_t wanted = 1;;) {
    ls_slice ahead = ls_stream_peek(stream->inner, wanted);
    if (ahead.length < wanted) {
      bool whole = ahead.length == 0 && stream->inner->state == LS_AT_END;
      return whole ? 0 : ls_stream_cut_short(stream, recoded->encoding);
    }
    char *in = (char *)ahead.data;
    size_t in_left = ahead.length;
    size_t room_left = room;
    bool stuck = iconv(recoded->converter, &in, &in_left, &into, &room_left) == (size_t)-1;
    ls_stream_skip(stream->inner, ahead.length - in_left);
    if (room_left < room) return (ssize_t)(room - room_left);
    if (stuck && errno != EINVAL)
      return ls_stream_fail(stream, "this is not %s text", recoded->encoding);
    wanted = in_left + 1;
  }
}

static void close_recoded(ls_stream *stream) {
  iconv_t converter = ((recoded_stream *)stream)->converter;
  if (is_open(converter)) iconv_close(converter);
}

ls_stream *ls_open_recoded(ls_stream *inner, const char *encoding) {
  static const ls_stream_type type = {.fill = fill, .close = close_recoded};
  recoded_stream *recoded = ls_stream_new(&type, inner, sizeof *recoded);
  recoded->encoding = encoding;
  recoded->converter = iconv_open("UTF-8", encoding);
  if (!is_open(recoded->converter)) ls_stream_fail(&recoded->base, "cannot read %s: %m", encoding);
  return &recoded->base;
}
