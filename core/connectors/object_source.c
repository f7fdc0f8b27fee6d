/* Reads objects one after another, on a thread and a lane of its own, while its feeder downloads
 * them. The feeder takes the verdicts too, so each object has its own. */
#include "engine/source.h"
#include "reader/inlet.h"
#include "reader/reader.h"

/* ffi: begin */
typedef struct {
  uint32_t batches;
  bool is_finished; /* it was not stopped before its end */
  bool is_whole;    /* its records, failed ones too, hold all of its content */
} ls_object_outcome;

/* A source that reads one object at a time, for the thread of `feeder` only. That gets LS_ROOM from
 * the inlet, LS_ENDED with each object's outcome, and LS_SETTLED with each batch's ticket. */
typedef struct ls_object_source ls_object_source;
ls_object_source *ls_object_source_new(ls_job *job, const ls_port *port, const ls_port *feeder,
                                       const ls_read_options *options);
/* Begins an object, whose bytes go into the result. */
ls_inlet *ls_object_source_read(ls_object_source *source, int64_t id, const char *path);
/* Takes over a batch, and sends it as if it were an object's only one. */
void ls_object_source_give(ls_object_source *source, int64_t id, ls_batch *batch);
/* Whether a stage has cut a message that is too large. `is_whole` knows only the reader's cuts. */
bool ls_ticket_has_cut(const void *ticket);
/* Takes a ticket, and returns the id of its object. */
double ls_object_source_finish(void *ticket);
/* Ends the object at hand soon. No other may follow. */
void ls_object_source_stop(ls_object_source *source);
/* Ends its thread, after the last object's LS_ENDED. The job frees the rest. */
void ls_object_source_close(ls_object_source *source);
/* ffi: end */

struct ls_object_source {
  ls_source base;
  ls_read_options options;
  ls_inlet *inlet;
  uv_thread_t thread;
  uv_sem_t assigned, resumed;

  /* The thread's from `assigned` until its LS_ENDED. */
  int64_t id;
  ls_reader *reader; /* null asks the thread to end, unless there is a `ready` batch */
  ls_batch *ready;
  ls_object_outcome outcome;
};

static void await_admission(ls_object_source *self) {
  if (!ls_source_admit(&self->base)) uv_sem_wait(&self->resumed);
}

static void deliver(ls_object_source *self, ls_batch *batch) {
  self->outcome.batches++;
  ls_source_deliver(&self->base, batch, self->id);
}

static void read_object(ls_object_source *self) {
  while (!ls_reader_has_ended(self->reader)) {
    await_admission(self);
    ls_batch *batch = ls_reader_next(self->reader);
    if (batch) deliver(self, batch);
  }
  self->outcome.is_finished = ls_reader_outcome(self->reader) == LS_EXHAUSTED;
  self->outcome.is_whole = !ls_reader_has_left_out(self->reader);
}

static void run(void *argument) {
  ls_object_source *self = argument;
  for (uv_sem_wait(&self->assigned); self->reader || self->ready; uv_sem_wait(&self->assigned)) {
    self->outcome = (ls_object_outcome){.is_finished = true};
    if (self->reader) {
      read_object(self);
    } else {
      await_admission(self);
      deliver(self, self->ready);
    }
    ls_port_send(&self->base.verdicts, LS_ENDED, 0, &self->outcome);
  }
}

static void assign(ls_object_source *self, int64_t id, ls_reader *reader, ls_batch *ready) {
  if (self->reader) ls_reader_free(self->reader);
  self->id = id;
  self->reader = reader;
  self->ready = ready;
  uv_sem_post(&self->assigned);
}

ls_inlet *ls_object_source_read(ls_object_source *source, int64_t id, const char *path) {
  ls_stream *stream = ls_inlet_open(source->inlet);
  assign(source, id, ls_reader_of_stream(source->base.job, &source->options, path, stream), NULL);
  return source->inlet;
}

void ls_object_source_give(ls_object_source *source, int64_t id, ls_batch *batch) {
  assign(source, id, NULL, batch);
}

bool ls_ticket_has_cut(const void *ticket) { return ((const ls_ticket *)ticket)->has_cut; }

double ls_object_source_finish(void *ticket) {
  int64_t id = ((ls_ticket *)ticket)->position;
  ls_source_finish(ticket);
  return (double)id;
}

void ls_object_source_stop(ls_object_source *source) {
  if (source->reader) ls_reader_stop(source->reader);
  ls_inlet_stop(source->inlet);
  ls_source_stop(&source->base);
}

void ls_object_source_close(ls_object_source *source) {
  assign(source, 0, NULL, NULL);
  uv_thread_join(&source->thread);
  uv_sem_destroy(&source->assigned);
  uv_sem_destroy(&source->resumed);
  ls_inlet_free(source->inlet);
}

static void resume(ls_source *source) { uv_sem_post(&((ls_object_source *)source)->resumed); }

ls_object_source *ls_object_source_new(ls_job *job, const ls_port *port, const ls_port *feeder,
                                       const ls_read_options *options) {
  static const ls_source_type type = {.resume = resume};
  ls_object_source *self = ls_allocate(sizeof *self);
  self->options = *options;
  self->inlet = ls_inlet_new(feeder);
  uv_sem_init(&self->assigned, 0);
  uv_sem_init(&self->resumed, 0);
  ls_source_init(&self->base, &type, job, port, 0);
  self->base.verdicts = *feeder;
  ls_source_restart(&self->base); /* for a lane that no other source has */
  ls_thread_start(&self->thread, run, self);
  return self;
}
