/* zip, as a stream, through libarchive. */
#include <archive.h>
#include <archive_entry.h>

#include "reader/stream.h"

/* The record that ends an archive, and the longest comment that may follow it. */
enum { END_RECORD = 22, TAIL = END_RECORD + 0xFFFF };

typedef struct {
  ls_stream base;
  struct archive *archive;
  bool opened;
  char tail[TAIL + LS_MOST_AHEAD]; /* the latest bytes read */
  size_t tail_length;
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
  if (count > 0) zip->tail_length += (size_t)count;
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

/* libarchive stops at the directory, or at a cut between entries, without looking for the end. */
static void check_end(zip_stream *zip) {
  const void *unused;
  while (supply(zip->archive, zip, &unused) > 0) continue;
  bool has_end = zip->tail_length >= END_RECORD &&
                 memmem(zip->tail, zip->tail_length - END_RECORD + 4, "PK\x05\x06", 4);
  if (!has_end || zip->base.inner->state == LS_BROKEN) ls_stream_cut_short(&zip->base, "zip");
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
    if (status >= ARCHIVE_WARN && archive_entry_filetype(entry) == AE_IFREG) {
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
