#include "engine/source.h"
#include "reader/reader.h"

/* ffi: begin */
/* Reads on a thread of its own, and owns `reader`. */
ls_source *ls_file_source(ls_job *job, const ls_port *port, uint32_t lane, ls_reader *reader);
/* ffi: end */

typedef struct {
  ls_source base;
  ls_reader *reader;
  ls_counter *bytes_done;
  int64_t committed;
  uv_thread_t thread;
  uv_sem_t resumed;
} file_source;

static void read_files(void *argument) {
  file_source *self = argument;
  for (;;) {
    if (!ls_source_admit(&self->base)) uv_sem_wait(&self->resumed);
    ls_batch *batch = ls_reader_next(self->reader);
    if (!batch) break;
    ls_source_deliver(&self->base, batch, ls_reader_position(self->reader));
  }
  ls_source_end(&self->base, ls_reader_outcome(self->reader));
}

static void resume(ls_source *source) { uv_sem_post(&((file_source *)source)->resumed); }

static void stop(ls_source *source) { ls_reader_stop(((file_source *)source)->reader); }

/* A file remembers no position, so its commits only drive the progress line. */
static void commit(ls_source *source, int64_t position) {
  file_source *self = (file_source *)source;
  ls_counter_add(self->bytes_done, (double)(position - self->committed));
  self->committed = position;
}

static void close_source(ls_source *source) {
  file_source *self = (file_source *)source;
  uv_thread_join(&self->thread);
  uv_sem_destroy(&self->resumed);
  ls_reader_free(self->reader);
}

ls_source *ls_file_source(ls_job *job, const ls_port *port, uint32_t lane, ls_reader *reader) {
  static const ls_source_type type = {
      .resume = resume, .stop = stop, .commit = commit, .close = close_source};
  file_source *self = ls_allocate(sizeof *self);
  self->reader = reader;
  self->bytes_done = ls_job_counter(job, "luastream.bytes_done");
  uv_sem_init(&self->resumed, 0);
  ls_source_init(&self->base, &type, job, port, lane);
  ls_thread_start(&self->thread, read_files, self);
  return &self->base;
}
