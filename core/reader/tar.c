/* tar (ustar, GNU and pax), also several in a row. It is read here because libarchive takes an
 * archive that was cut between entries, or has a zeroed header, for a whole one. */
#include <stdlib.h>

#include "reader/stream.h"

typedef struct {
  char name[100], mode[8], owner[8], group[8], size[12], time[12], checksum[8], type;
  char link[100], magic[8], owner_name[32], group_name[32], device[16], prefix[155], unused[12];
} tar_header;

_Static_assert(sizeof(tar_header) == LS_TAR_BLOCK, "a header is one block");

typedef struct {
  ls_stream base;
  uint64_t left, padding; /* of the current entry */
  ls_arena name;          /* the open piece; an extended header may set it early */
  int64_t extended_size;  /* from such a header, or -1 */
  bool sparse;
} tar_stream;

/* Octal, or base 256 after a marker. */
static uint64_t read_number(const char *field, size_t size) {
  uint64_t value = 0;
  if (field[0] & 0x80) {
    for (size_t i = 1; i < size; i++) value = value << 8 | (uint8_t)field[i];
    return LS_MIN(value, INT64_MAX);
  }
  size_t i = 0;
  while (i < size && field[i] == ' ') i++;
  for (; i < size && field[i] >= '0' && field[i] <= '7'; i++)
    value = value * 8 + (uint8_t)(field[i] - '0');
  return value;
}

static uint32_t sum_of(const char *bytes, size_t count) {
  uint32_t sum = 0;
  for (size_t i = 0; i < count; i++) sum += (uint8_t)bytes[i];
  return sum;
}

bool ls_is_tar_header(const char block[LS_TAR_BLOCK]) {
  const tar_header *header = (const tar_header *)block;
  if (!memchr(header->checksum, '\0', sizeof header->checksum) &&
      memcmp(header->magic, "ustar", 5) != 0) {
    return false;
  }
  uint32_t as_spaces =
      sizeof header->checksum * ' ' - sum_of(header->checksum, sizeof header->checksum);
  return read_number(header->checksum, sizeof header->checksum) ==
         sum_of(block, LS_TAR_BLOCK) + as_spaces;
}

static ssize_t fill(ls_stream *stream, char *into, size_t room) {
  tar_stream *tar = (tar_stream *)stream;
  if (tar->sparse) {
    stream->entry_only = true;
    return ls_stream_fail(stream, "sparse tar entries are not read");
  }
  if (tar->left == 0) return 0;
  ls_slice ahead = ls_stream_peek(stream->inner, 1);
  if (ahead.length == 0) return ls_stream_cut_short(stream, "tar");
  size_t count = LS_MIN(LS_MIN(room, ahead.length), tar->left);
  memcpy(into, ahead.data, count);
  ls_stream_skip(stream->inner, count);
  tar->left -= count;
  return (ssize_t)count;
}

static bool skip_rest_of_entry(tar_stream *tar) {
  for (uint64_t left = tar->left + tar->padding; left > 0;) {
    size_t count = LS_MIN(ls_stream_peek(tar->base.inner, 1).length, left);
    if (count == 0) return ls_stream_cut_short(&tar->base, "tar") == 0;
    ls_stream_skip(tar->base.inner, count);
    left -= count;
  }
  tar->left = tar->padding = 0;
  return true;
}

/* Returns null at the end, or after a failure. An archive ends with two blocks of zeros. */
static const tar_header *read_header(tar_stream *tar) {
  static const char zeros[LS_TAR_BLOCK];
  ls_stream *inner = tar->base.inner;
  for (size_t zero_blocks = 0;; zero_blocks++) {
    ls_slice block = ls_stream_peek(inner, LS_TAR_BLOCK);
    bool is_zero = memcmp(block.data, zeros, LS_MIN(block.length, LS_TAR_BLOCK)) == 0;
    if (block.length < LS_TAR_BLOCK) {
      if (!is_zero || zero_blocks == 0 || inner->state == LS_BROKEN)
        ls_stream_cut_short(&tar->base, "tar");
      return NULL;
    }
    ls_stream_skip(inner, LS_TAR_BLOCK);
    if (is_zero) continue;
    if (zero_blocks != 1 && ls_is_tar_header(block.data)) return (const tar_header *)block.data;
    ls_stream_fail(&tar->base, "the tar data has a damaged header");
    return NULL;
  }
}

static void set_name(tar_stream *tar, const char *name, size_t room) {
  ls_arena_discard(&tar->name);
  ls_arena_put(&tar->name, name, strnlen(name, room));
}

/* Each record is "LENGTH KEY=VALUE\n". */
static bool read_pax(tar_stream *tar, ls_slice records) {
  const char *end = records.data + records.length;
  if (records.length > 0 && end[-1] != '\n') return false;
  for (const char *at = records.data; at < end;) {
    if (*at < '1' || *at > '9') return false;
    char *key;
    unsigned long length = strtoul(at, &key, 10);
    if (length > (size_t)(end - at) || key >= at + length || at[length - 1] != '\n') return false;
    at += length;
    if (strncmp(key, " path=", 6) == 0 && key + 6 < at)
      set_name(tar, key + 6, (size_t)(at - key - 7));
    if (strncmp(key, " size=", 6) == 0 && key[6] >= '0')
      tar->extended_size = strtoll(key + 6, NULL, 10);
    if (strncmp(key, " GNU.sparse.", 12) == 0) tar->sparse = true;
  }
  return true;
}

static bool read_extension(tar_stream *tar, char type) {
  if (tar->left > LS_MOST_AHEAD) {
    return ls_stream_fail(&tar->base, "the tar data has an extended header over 64 KiB") == 0;
  }
  ls_slice body = ls_stream_peek(tar->base.inner, tar->left);
  if (body.length < tar->left) return ls_stream_cut_short(&tar->base, "tar") == 0;
  body.length = (uint32_t)tar->left;
  if (type == 'L') set_name(tar, body.data, body.length);
  return type == 'L' || read_pax(tar, body) ||
         ls_stream_fail(&tar->base, "the tar data has a damaged extended header") == 0;
}

static const char *finish_name(tar_stream *tar, const tar_header *header) {
  if (ls_arena_open_length(&tar->name) == 0) {
    if (memcmp(header->magic, "ustar", 6) == 0 && header->prefix[0]) {
      set_name(tar, header->prefix, sizeof header->prefix);
      ls_arena_put_char(&tar->name, '/');
    }
    ls_arena_put(&tar->name, header->name, strnlen(header->name, sizeof header->name));
  }
  ls_arena_put_char(&tar->name, '\0');
  return tar->name.open;
}

static const char *next_entry(ls_stream *stream) {
  tar_stream *tar = (tar_stream *)stream;
  for (bool extended = false;;) {
    if (!extended) {
      ls_arena_discard(&tar->name);
      tar->extended_size = -1;
      tar->sparse = false;
    }
    const tar_header *header = skip_rest_of_entry(tar) ? read_header(tar) : NULL;
    if (!header) return NULL;
    char type = header->type;
    extended = type == 'x' || type == 'L' || type == 'K';
    tar->left = !extended && tar->extended_size >= 0
                    ? (uint64_t)tar->extended_size
                    : read_number(header->size, sizeof header->size);
    if (type >= '1' && type <= '6') tar->left = 0; /* links, devices, directories and pipes */
    tar->padding = -tar->left % LS_TAR_BLOCK;
    tar->sparse |= type == 'S';

    if (type == '0' || type == '\0' || type == '7' || type == 'S') return finish_name(tar, header);
    if (extended && type != 'K' && !read_extension(tar, type)) return NULL;
  }
}

static void close_tar(ls_stream *stream) { ls_arena_free(&((tar_stream *)stream)->name); }

ls_stream *ls_open_tar(ls_stream *inner) {
  static const ls_stream_type type = {.fill = fill, .next_entry = next_entry, .close = close_tar};
  return ls_stream_new(&type, inner, sizeof(tar_stream));
}
