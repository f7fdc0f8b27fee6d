/* Writes to a file, pipe or terminal on a thread of its own. All that waits is written together,
 * so one sync serves many batches. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "codec/compress.h"
#include "engine/sink.h"

enum { WINDOW = 4 << 20, WRITE_SIZE = 256 << 10, WRITE_BACK_SIZE = 8 << 20 };

typedef struct {
  ls_sink base;
  ls_file_sink_options options;
  uv_thread_t thread;

  uv_mutex_t mutex; /* guards the queue and `closing` */
  uv_cond_t changed;
  ls_delivery *oldest, **after_newest;
  bool closing;

  ls_compressor *compressor; /* or null */
  bool ends_member;          /* the compressed output, as it stands, is whole */
  ls_arena text, packed;     /* the open pieces are not written yet */
  size_t since_write_back;
  int error;
} file_sink;

static void write_all(file_sink *self, const char *data, size_t length) {
  int descriptor = self->options.descriptor;
  self->since_write_back += length;
  while (length > 0 && !self->error) {
    ssize_t count = write(descriptor, data, length);
    if (count >= 0) {
      data += count;
      length -= (size_t)count;
    } else if (errno == EAGAIN) {
      poll(&(struct pollfd){.fd = descriptor, .events = POLLOUT}, 1, -1);
    } else if (errno != EINTR) {
      self->error = errno;
    }
  }
  /* Let the disk work while we do, so that the closing sync has little to wait for. */
  if (self->options.sync_close && self->since_write_back > WRITE_BACK_SIZE) {
    sync_file_range(descriptor, 0, 0, SYNC_FILE_RANGE_WRITE);
    self->since_write_back = 0;
  }
}

static void flush(file_sink *self, bool end_member) {
  ls_arena *out = &self->text;
  size_t length = ls_arena_open_length(out);
  if (self->compressor && (length > 0 || (end_member && !self->ends_member))) {
    ls_compress(self->compressor, out->open, length, end_member, &self->packed);
    self->ends_member = end_member;
    ls_arena_reset(out);
    out = &self->packed;
  }
  write_all(self, out->open, ls_arena_open_length(out));
  ls_arena_reset(out);
}

static void write_batch(file_sink *self, const ls_batch *batch) {
  if (self->options.mends_line) ls_arena_put_char(&self->text, '\n');
  self->options.mends_line = false;
  for (const ls_record *record = batch->records; record < batch->records + batch->count; record++) {
    ls_arena_put(&self->text, record->data, record->length);
    if (self->options.newlines) ls_arena_put_char(&self->text, '\n');
    if (ls_arena_open_length(&self->text) >= WRITE_SIZE) flush(self, false);
  }
}

static void sync_file(file_sink *self) {
  if (!self->error && fdatasync(self->options.descriptor) != 0) self->error = errno;
}

/* Null once the sink is closing and all is taken. */
static ls_delivery *take_waiting(file_sink *self) {
  uv_mutex_lock(&self->mutex);
  while (!self->oldest && !self->closing) uv_cond_wait(&self->changed, &self->mutex);
  ls_delivery *oldest = self->oldest;
  self->oldest = NULL;
  self->after_newest = &self->oldest;
  uv_mutex_unlock(&self->mutex);
  return oldest;
}

static void deliver(file_sink *self, ls_delivery *oldest) {
  if (!self->error) {
    for (ls_delivery *each = oldest; each; each = each->next) write_batch(self, each->batch);
    flush(self, self->options.sync_each);
    if (self->options.sync_each) sync_file(self);
    if (self->error) ls_port_send(&self->base.port, LS_FAILED, self->error, NULL);
  }
  for (ls_delivery *each = oldest, *next; each; each = next) {
    next = each->next;
    ls_sink_done(&self->base, each, !self->error);
  }
}

static void run(void *argument) {
  file_sink *self = argument;
  for (ls_delivery *oldest; (oldest = take_waiting(self));) deliver(self, oldest);
  int earlier_error = self->error;
  flush(self, true);
  if (self->options.sync_close) sync_file(self);
  if (close(self->options.descriptor) != 0 && !self->error) self->error = errno;
  if (self->error != earlier_error) ls_port_send(&self->base.port, LS_FAILED, self->error, NULL);
  ls_port_send(&self->base.port, LS_CLOSED, 0, NULL);
}

static void enqueue(ls_sink *sink, ls_delivery *delivery) {
  file_sink *self = (file_sink *)sink;
  uv_mutex_lock(&self->mutex);
  *self->after_newest = delivery;
  self->after_newest = &delivery->next;
  uv_mutex_unlock(&self->mutex);
  uv_cond_signal(&self->changed);
}

static void begin_closing(ls_sink *sink) {
  file_sink *self = (file_sink *)sink;
  uv_mutex_lock(&self->mutex);
  self->closing = true;
  uv_mutex_unlock(&self->mutex);
  uv_cond_signal(&self->changed);
}

static void free_sink(ls_sink *sink) {
  file_sink *self = (file_sink *)sink;
  uv_thread_join(&self->thread);
  uv_cond_destroy(&self->changed);
  uv_mutex_destroy(&self->mutex);
  ls_compressor_free(self->compressor);
  ls_arena_free(&self->text);
  ls_arena_free(&self->packed);
  free(self);
}

ls_sink *ls_file_sink(ls_job *job, const ls_port *port, const ls_file_sink_options *options) {
  static const ls_sink_type type = {
      .write = enqueue, .close = begin_closing, .free = free_sink, .window = WINDOW};
  file_sink *self = ls_allocate(sizeof *self);
  self->options = *options;
  self->after_newest = &self->oldest;
  if (options->compression != LS_PLAIN) self->compressor = ls_compressor_new(options->compression);
  uv_mutex_init(&self->mutex);
  uv_cond_init(&self->changed);
  ls_sink_init(&self->base, &type, job, port);
  ls_thread_start(&self->thread, run, self);
  return &self->base;
}
