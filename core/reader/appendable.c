/* Looks at a file that lines are about to be appended to. */
#include "reader/stream.h"

static const char *examine(ls_stream *content, bool is_plain, bool *ends_line) {
  ls_slice head = ls_stream_peek(content, 2);
  if (ls_has_utf16_mark(head)) return "it is UTF-16, and luastream writes UTF-8";
  if (is_plain) ls_file_skip_to_last_byte(content);
  *ends_line = true;
  for (ls_slice ahead; (ahead = ls_stream_peek(content, 1)).length > 0;) {
    *ends_line = ahead.data[ahead.length - 1] == '\n';
    ls_stream_skip(content, ahead.length);
  }
  return content->state == LS_BROKEN ? "it is damaged, so nothing after its end could be read"
                                     : NULL;
}

const char *ls_file_check_appendable(const char *path, int compression, bool *ends_line) {
  static const char *const magics[] = {[LS_GZIP] = LS_GZIP_MAGIC, [LS_ZSTD] = LS_ZSTD_MAGIC};
  int64_t bytes_read = 0;
  ls_stream *file = ls_open_file(path, -1, &bytes_read);
  ls_stream *unpacked = ls_open_unpacked(file);
  const char *magic = magics[compression];
  const char *problem = "its content is not packed as its name says";
  if (file->problem[0]) {
    problem = "it cannot be read";
  } else if (!magic && !unpacked) {
    problem = examine(file, true, ends_line);
  } else if (magic && unpacked && ls_stream_peek(file, 1).data[0] == magic[0]) {
    problem = examine(unpacked, false, ends_line);
  }
  if (unpacked) ls_stream_free(unpacked);
  ls_stream_free(file);
  return problem;
}
