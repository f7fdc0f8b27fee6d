/* The streams at the bottom of a stack: files and memory. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include "reader/stream.h"

typedef struct {
  ls_stream base;
  int descriptor, stop_descriptor;
  bool live;
  int64_t *bytes_read;
} file_stream;

enum { NOT_READY, READY, STOPPED };

static int await_input(const file_stream *file, int milliseconds) {
  struct pollfd watched[] = {{.fd = file->descriptor, .events = POLLIN},
                             {.fd = file->stop_descriptor, .events = POLLIN}};
  while (poll(watched, LS_COUNT(watched), milliseconds) < 0 && errno == EINTR) continue;
  if (watched[1].revents) return STOPPED;
  return watched[0].revents ? READY : NOT_READY;
}

static ssize_t fill_from_file(ls_stream *stream, char *into, size_t room) {
  file_stream *file = (file_stream *)stream;
  for (;;) {
    if (file->live && await_input(file, -1) == STOPPED) return -1;
    ssize_t count = read(file->descriptor, into, room);
    if (count >= 0) {
      *file->bytes_read += count;
      return count;
    }
    if (errno != EINTR && errno != EAGAIN) return ls_stream_fail(stream, "cannot read: %m");
  }
}

static void close_file(ls_stream *stream) {
  int descriptor = ((file_stream *)stream)->descriptor;
  if (descriptor >= 0) close(descriptor);
}

static const ls_stream_type file_type = {.fill = fill_from_file, .close = close_file};

ls_stream *ls_open_file(const char *path, int stop_descriptor, int64_t *bytes_read) {
  file_stream *file = ls_stream_new(&file_type, NULL, sizeof *file);
  file->stop_descriptor = stop_descriptor;
  file->bytes_read = bytes_read;
  /* Without O_NONBLOCK, opening a named pipe could not be interrupted. */
  file->descriptor = strcmp(path, "-") == 0 ? ls_descriptor_copy(STDIN_FILENO)
                                            : open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  struct stat status;
  if (file->descriptor < 0 || fstat(file->descriptor, &status) != 0) {
    ls_stream_fail(&file->base, "cannot open: %m");
    return &file->base;
  }
  file->live = !S_ISREG(status.st_mode);
  /* Fewer, larger reads from a pipe; where this is refused, the default size works too. */
  if (S_ISFIFO(status.st_mode)) fcntl(file->descriptor, F_SETPIPE_SZ, 1 << 20);
  return &file->base;
}

bool ls_file_is_live(const ls_stream *stream) {
  return stream->type == &file_type && ((const file_stream *)stream)->live;
}

void ls_file_skip_to_last_byte(ls_stream *stream) {
  lseek(((file_stream *)stream)->descriptor, -1, SEEK_END);
  stream->ahead_start = stream->ahead_end;
  stream->state = LS_OPEN;
}

bool ls_file_is_ready(ls_stream *file, int milliseconds) {
  return await_input((file_stream *)file, milliseconds) == READY;
}

typedef struct {
  ls_stream base;
  ls_slice rest;
} memory_stream;

static ssize_t fill_from_memory(ls_stream *stream, char *into, size_t room) {
  return ls_slice_take(&((memory_stream *)stream)->rest, into, room);
}

ls_stream *ls_open_memory(ls_slice bytes) {
  static const ls_stream_type type = {.fill = fill_from_memory};
  memory_stream *stream = ls_stream_new(&type, NULL, sizeof *stream);
  stream->rest = bytes;
  return &stream->base;
}
