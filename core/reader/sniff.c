/* Recognises compression and archives by their content. */
#include "reader/stream.h"

typedef struct {
  ls_stream base;
  const char *name;
} unsupported_stream;

static ssize_t refuse(ls_stream *stream, char *into, size_t room) {
  (void)into, (void)room;
  return ls_stream_fail(stream, "this is %s data; only gzip, zstd, tar and zip are unpacked",
                        ((unsupported_stream *)stream)->name);
}

static ls_stream *open_unsupported(ls_stream *inner, const char *name) {
  static const ls_stream_type type = {.fill = refuse};
  unsupported_stream *stream = ls_stream_new(&type, inner, sizeof *stream);
  stream->name = name;
  return &stream->base;
}

#define MAGIC(bytes) \
  { bytes, sizeof(bytes) - 1 }

static const struct {
  ls_slice magic;
  ls_stream *(*open)(ls_stream *inner);
  const char *unsupported;
} formats[] = {
    {.magic = MAGIC(LS_GZIP_MAGIC), .open = ls_open_gzip},
    {.magic = MAGIC(LS_ZSTD_MAGIC), .open = ls_open_zstd},
    {.magic = MAGIC("\x50\x2A\x4D\x18"), .open = ls_open_zstd}, /* as pzstd begins */
    {.magic = MAGIC("PK\x03\x04"), .open = ls_open_zip},
    {.magic = MAGIC("PK\x05\x06"), .open = ls_open_zip}, /* with no entries */
    {.magic = MAGIC("\xFD\x37zXZ"), .unsupported = "xz"},
    {.magic = MAGIC("\x04\x22\x4D\x18"), .unsupported = "lz4"},
    {.magic = MAGIC("BZh91AY&SY"), .unsupported = "bzip2"},
    {.magic = MAGIC("7z\xBC\xAF\x27\x1C"), .unsupported = "7z"},
    {.magic = MAGIC("\xD0\xCF\x11\xE0"), .unsupported = "Microsoft Office"},
};

/* A tar header's worth, but no more than a first line of text: a pipe may stay quiet after it. */
static ls_slice peek_head(ls_stream *stream) {
  ls_slice head = ls_stream_peek(stream, 1);
  for (uint32_t had = 0; head.length > had && head.length < LS_TAR_BLOCK;) {
    if (memchr(head.data, '\n', head.length) && !memchr(head.data, '\0', head.length)) break;
    had = head.length;
    head = ls_stream_peek(stream, had + 1);
  }
  return head;
}

ls_stream *ls_open_unpacked(ls_stream *inner) {
  ls_slice head = peek_head(inner);
  for (size_t i = 0; i < LS_COUNT(formats); i++) {
    ls_slice magic = formats[i].magic;
    if (head.length < magic.length || head.data[0] != magic.data[0]) continue;
    if (memcmp(head.data, magic.data, magic.length) != 0) continue;
    return formats[i].open ? formats[i].open(inner)
                           : open_unsupported(inner, formats[i].unsupported);
  }
  static const char end_of_tar[LS_TAR_BLOCK];
  bool is_tar = head.length >= LS_TAR_BLOCK &&
                (ls_is_tar_header(head.data) || memcmp(head.data, end_of_tar, LS_TAR_BLOCK) == 0);
  return is_tar ? ls_open_tar(inner) : NULL;
}
