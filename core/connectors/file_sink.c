/* Writes to a file, pipe or terminal on a thread of its own. All that waits is written together,
 * so one sync serves many batches. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/arena.h"
#include "engine/sink.h"

/* ffi: begin */
typedef struct {
  int descriptor; /* the sink's from now on */
  uint8_t compression;
  bool newlines;   /* end each record with one */
  bool mends_line; /* begin with one too, for a file whose last line is unfinished */
  bool sync_each;  /* sync before settling */
  bool sync_close; /* nobody reads it before its end, so write in whole blocks and sync then */
} ls_file_sink_options;

ls_sink *ls_file_sink(ls_job *job, const ls_port *port, const ls_file_sink_options *options);
/* ffi: end */

enum {
  WINDOW = 4 << 20,
  BLOCK_BYTES = 512 << 10,
  BLOCK_ALIGNMENT = 4096,
  UNCOPIED_BYTES = 64 << 10
};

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
  ls_arena text;             /* the open piece is on its way through the compressor */
  char *block;               /* what is not written yet */
  size_t block_length;
  bool direct;
  int error;
} file_sink;

/* A file that is synced only at its end is written past the page cache, whose pages can cost more
 * than parsing the messages did; unless the file system or a write's size forbids that. */
static void set_direct(file_sink *self, bool direct) {
  int flags = fcntl(self->options.descriptor, F_GETFL) & ~O_DIRECT;
  self->direct =
      fcntl(self->options.descriptor, F_SETFL, flags | (direct ? O_DIRECT : 0)) == 0 && direct;
}

static void write_all(file_sink *self, const char *data, size_t length) {
  int descriptor = self->options.descriptor;
  for (size_t written = 0; written < length && !self->error;) {
    ssize_t count = write(descriptor, data + written, length - written);
    if (count >= 0) {
      written += (size_t)count;
    } else if (errno == EAGAIN) {
      poll(&(struct pollfd){.fd = descriptor, .events = POLLOUT}, 1, -1);
    } else if (errno == EINVAL && self->direct) {
      set_direct(self, false);
    } else if (errno != EINTR) {
      self->error = errno;
    }
  }
}

static void write_block(file_sink *self) {
  write_all(self, self->block, self->block_length);
  self->block_length = 0;
}

static void put_in_blocks(file_sink *self, const char *data, size_t length) {
  if (!self->direct && length >= UNCOPIED_BYTES) {
    write_block(self);
    return write_all(self, data, length);
  }
  while (length > 0) {
    size_t count = LS_MIN(length, BLOCK_BYTES - self->block_length);
    memcpy(self->block + self->block_length, data, count);
    self->block_length += count;
    data += count;
    length -= count;
    if (self->block_length == BLOCK_BYTES) write_block(self);
  }
}

static void compress_text(file_sink *self, bool end_member) {
  size_t length = ls_arena_open_length(&self->text);
  if (!self->compressor || (length == 0 && self->ends_member)) return;
  const ls_slice *packed = ls_compress(self->compressor, self->text.open, length, end_member);
  self->ends_member = end_member;
  put_in_blocks(self, packed->data, packed->length);
  ls_arena_reset(&self->text);
}

static void put(file_sink *self, const char *data, size_t length) {
  if (!self->compressor) {
    put_in_blocks(self, data, length);
    return;
  }
  ls_arena_put(&self->text, data, length);
  if (ls_arena_open_length(&self->text) >= BLOCK_BYTES / 2) compress_text(self, false);
}

/* Records mostly lie in memory as consecutive lines, which are then copied as one. */
static void write_batch(file_sink *self, const ls_batch *batch) {
  if (self->options.mends_line) put(self, "\n", 1);
  self->options.mends_line = false;
  const ls_record *end = batch->records + batch->count;
  for (const ls_record *record = batch->records; record < end;) {
    const char *start = record->data;
    const char *stop = start + record->length;
    for (record++;
         record < end && self->options.newlines && record->data == stop + 1 && *stop == '\n';
         record++) {
      stop = record->data + record->length;
    }
    bool has_newline = self->options.newlines && *stop == '\n';
    put(self, start, (size_t)(stop - start) + has_newline);
    if (self->options.newlines && !has_newline) put(self, "\n", 1);
  }
}

/* Nothing stays in the compressor, where it would be lost with the process. */
static void flush(file_sink *self, bool sync) {
  compress_text(self, true);
  write_block(self);
  if (sync && !self->error && fdatasync(self->options.descriptor) != 0) self->error = errno;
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
    if (!self->options.sync_close) flush(self, self->options.sync_each);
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
  flush(self, self->options.sync_close);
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
  free(self->block);
  ls_arena_free(&self->text);
  free(self);
}

ls_sink *ls_file_sink(ls_job *job, const ls_port *port, const ls_file_sink_options *options) {
  static const ls_sink_type type = {
      .write = enqueue, .close = begin_closing, .free = free_sink, .window = WINDOW};
  file_sink *self = ls_allocate(sizeof *self);
  self->options = *options;
  self->after_newest = &self->oldest;
  if (options->compression != LS_PLAIN) self->compressor = ls_compressor_new(options->compression);
  self->block = aligned_alloc(BLOCK_ALIGNMENT, BLOCK_BYTES);
  if (!self->block) ls_out_of("memory");
  if (options->sync_close) set_direct(self, true);
  uv_mutex_init(&self->mutex);
  uv_cond_init(&self->changed);
  ls_sink_init(&self->base, &type, job, port);
  ls_thread_start(&self->thread, run, self);
  return &self->base;
}
