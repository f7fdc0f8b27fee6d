/* zip, as a stream, through libarchive. */
#include <archive.h>
#include <archive_entry.h>
#include <endian.h>

#include "reader/stream.h"

/* The record that ends an archive, and the longest comment that may follow it. */
enum { END_RECORD = 22, TAIL = END_RECORD + 0xFFFF, ZIP64_RECORDS = 76 };

typedef struct {
  ls_stream base;
  struct archive *archive;
  bool opened;
  char tail[TAIL + LS_MOST_AHEAD]; /* the latest bytes read */
  size_t tail_length;
  uint64_t length; /* of all that was read */
} zip_stream;

static la_ssize_t supply(struct archive *archive, void *context, const void **bytes) {
  (void)archive;
  zip_stream *zip = context;
  if (zip->tail_length > TAIL) {
    memmove(zip->tail, zip->tail + zip->tail_length - TAIL, TAIL);
    zip->tail_length = TAIL;
  }
  *bytes = zip->tail + zip->tail_length;
  ssize_t count = ls_stream_read(zip->base.inner, zip->tail + zip->tail_length, LS_MOST_AHEAD);
  zip->tail_length += (size_t)LS_MAX(count, 0);
  zip->length += (size_t)LS_MAX(count, 0);
  return count;
}

static ssize_t fail(zip_stream *zip, ssize_t status) {
  const char *cause = archive_error_string(zip->archive);
  if (!cause || zip->base.inner->state == LS_BROKEN) return ls_stream_cut_short(&zip->base, "zip");
  zip->base.entry_only = status != ARCHIVE_FATAL;
  return ls_stream_fail(&zip->base, "the zip data cannot be read: %.*s", (int)strcspn(cause, "\n"),
                        cause);
}

/* Even a warning is a failure: that is how a wrong CRC is told. */
static ssize_t fill(ls_stream *stream, char *into, size_t room) {
  zip_stream *zip = (zip_stream *)stream;
  la_ssize_t count = archive_read_data(zip->archive, into, room);
  return count < 0 ? fail(zip, count) : count;
}

static uint32_t read_u32(const char *bytes) {
  uint32_t value;
  memcpy(&value, bytes, sizeof value);
  return le32toh(value);
}

/* libarchive stops at the first directory, or at a cut between entries, without looking further.
 * The last end record must say that its directory lies just before it. */
static void check_end(zip_stream *zip) {
  const void *unused;
  while (supply(zip->archive, zip, &unused) > 0) continue;
  ptrdiff_t at = (ptrdiff_t)zip->tail_length - END_RECORD;
  while (at >= 0 && memcmp(zip->tail + at, "PK\x05\x06", 4) != 0) at--;
  if (at < 0 || zip->base.inner->state == LS_BROKEN) {
    ls_stream_cut_short(&zip->base, "zip");
    return;
  }
  uint64_t directory_size = read_u32(zip->tail + at + 12);
  uint64_t directory_start = read_u32(zip->tail + at + 16);
  uint64_t gap = zip->length - zip->tail_length + (uint64_t)at - directory_start - directory_size;
  bool too_large_to_tell = directory_start == UINT32_MAX || directory_size == UINT32_MAX;
  if (gap != 0 && gap != ZIP64_RECORDS && !too_large_to_tell) {
    ls_stream_fail(&zip->base, "the zip data is followed by more; joined zip files are not read");
  }
}

static bool has_content(struct archive_entry *entry) {
  bool is_empty = archive_entry_size_is_set(entry) && archive_entry_size(entry) == 0;
  return archive_entry_filetype(entry) == AE_IFREG && !is_empty;
}

static const char *next_entry(ls_stream *stream) {
  zip_stream *zip = (zip_stream *)stream;
  int status = zip->opened ? ARCHIVE_OK : archive_read_open(zip->archive, zip, NULL, supply, NULL);
  zip->opened = true;
  while (status >= ARCHIVE_WARN) { /* here a warning is about a name's character set */
    struct archive_entry *entry;
    status = archive_read_next_header(zip->archive, &entry);
    if (status == ARCHIVE_EOF) {
      check_end(zip);
      return NULL;
    }
    if (status >= ARCHIVE_WARN && has_content(entry)) {
      const char *name = archive_entry_pathname(entry);
      if (!name || strcmp(name, "[Content_Types].xml") != 0) return name ? name : "?";
      ls_stream_fail(stream, "this is a Microsoft Office file; save it as CSV");
      return NULL;
    }
  }
  fail(zip, ARCHIVE_FATAL);
  return NULL;
}

static void close_zip(ls_stream *stream) { archive_read_free(((zip_stream *)stream)->archive); }

ls_stream *ls_open_zip(ls_stream *inner) {
  static const ls_stream_type type = {.fill = fill, .next_entry = next_entry, .close = close_zip};
  zip_stream *zip = ls_stream_new(&type, inner, sizeof *zip);
  zip->archive = archive_read_new();
  if (!zip->archive) ls_out_of("memory");
  archive_read_support_format_zip_streamable(zip->archive);
  return &zip->base;
}
