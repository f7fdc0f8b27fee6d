/* gzip, with any number of members, each checked against its CRC. The header is read here because
 * ISA-L 2.30 can misread one whose optional fields arrive in parts. */
#include <isa-l/igzip_lib.h>

#include "reader/stream.h"

enum { FIXED_HEADER = 10, HAS_CRC = 2, HAS_EXTRA = 4, HAS_NAME = 8, HAS_COMMENT = 16 };

typedef struct {
  ls_stream base;
  bool in_member;
  struct inflate_state inflate;
} gzip_stream;

static bool skip_bytes(ls_stream *inner, size_t count) {
  if (ls_stream_peek(inner, count).length < count) return false;
  ls_stream_skip(inner, count);
  return true;
}

static bool skip_string(ls_stream *inner) {
  for (ls_slice ahead; (ahead = ls_stream_peek(inner, 1)).length > 0;) {
    const char *end = memchr(ahead.data, '\0', ahead.length);
    ls_stream_skip(inner, end ? (size_t)(end + 1 - ahead.data) : ahead.length);
    if (end) return true;
  }
  return false;
}

static bool skip_extra(ls_stream *inner) {
  ls_slice size = ls_stream_peek(inner, 2);
  if (size.length < 2) return false;
  ls_stream_skip(inner, 2);
  return skip_bytes(inner, (uint8_t)size.data[0] | (size_t)(uint8_t)size.data[1] << 8);
}

/* Returns 1 at a member's data, else as `fill`. */
static ssize_t begin_member(gzip_stream *gzip) {
  ls_stream *inner = gzip->base.inner;
  ls_slice head;
  while ((head = ls_stream_peek(inner, 1)).length > 0 && head.data[0] == '\0') {
    ls_stream_skip(inner, 1); /* tapes and block devices pad with zeros */
  }
  if (head.length == 0) return inner->state == LS_BROKEN ? -1 : 0;

  head = ls_stream_peek(inner, FIXED_HEADER);
  if (memcmp(head.data, "\x1F\x8B\x08", LS_MIN(head.length, 3)) != 0) {
    return ls_stream_fail(&gzip->base, "the gzip data is damaged, or followed by something else");
  }
  int flags = head.length >= FIXED_HEADER ? head.data[3] : 0;
  if (!skip_bytes(inner, FIXED_HEADER) || (flags & HAS_EXTRA && !skip_extra(inner)) ||
      (flags & HAS_NAME && !skip_string(inner)) || (flags & HAS_COMMENT && !skip_string(inner)) ||
      (flags & HAS_CRC && !skip_bytes(inner, 2))) {
    return ls_stream_cut_short(&gzip->base, "gzip");
  }
  isal_inflate_init(&gzip->inflate);
  gzip->inflate.crc_flag = ISAL_GZIP_NO_HDR_VER;
  gzip->in_member = true;
  return 1;
}

static ssize_t fill(ls_stream *stream, char *into, size_t room) {
  gzip_stream *gzip = (gzip_stream *)stream;
  struct inflate_state *inflate = &gzip->inflate;
  /* Input is waited for only when the inflater has nothing left to give. */
  for (size_t wanted = 0;; wanted = 1) {
    if (!gzip->in_member) {
      ssize_t begun = begin_member(gzip);
      if (begun <= 0) return begun;
    }
    ls_slice packed = ls_stream_peek(stream->inner, wanted);
    inflate->next_in = (uint8_t *)packed.data;
    inflate->avail_in = packed.length;
    inflate->next_out = (uint8_t *)into;
    inflate->avail_out = (uint32_t)room;
    int status = isal_inflate(inflate);
    ls_stream_skip(stream->inner, packed.length - inflate->avail_in);
    if (status != ISAL_DECOMP_OK) {
      return ls_stream_fail(
          stream, "the gzip data is damaged%s",
          status == ISAL_INCORRECT_CHECKSUM ? ": its checksum does not match" : "");
    }
    gzip->in_member = inflate->block_state != ISAL_BLOCK_FINISH;
    if (inflate->avail_out < room) return (ssize_t)(room - inflate->avail_out);
    if (gzip->in_member && packed.length < wanted) return ls_stream_cut_short(stream, "gzip");
  }
}

ls_stream *ls_open_gzip(ls_stream *inner) {
  static const ls_stream_type type = {.fill = fill};
  return ls_stream_new(&type, inner, sizeof(gzip_stream));
}
