/* Reads an embedded stream on a thread of its own, which sleeps until the stream grows. */
#include <math.h>
#include <stdlib.h>

#include "engine/batch.h"
#include "engine/loop.h"
#include "engine/source.h"
#include "store/place.h"

/* ffi: begin */
typedef struct {
  const char *stream;
  const char *group; /* or null */
  const char *folds; /* as for Kafka */
  double start;      /* as for Kafka */
  double resumes_at; /* a location to take instead, or -1 */
  uint32_t max_message;
  uint8_t kind;
  bool until_end;
  bool consumes; /* what every group has passed is deleted */
} ls_stream_source_options;

/* It sends what a Kafka source does. With a group, the store must be claimed. */
ls_source *ls_stream_source(ls_job *job, const ls_port *port, uint32_t lane, ls_store *store,
                            const ls_stream_source_options *options);
void ls_stream_source_catch_up(ls_source *source);
/* After LS_CLOSED: the location before which all is delivered, or -1. */
double ls_stream_source_done(ls_source *source);
/* ffi: end */

#define POLL_SECONDS 0.1

typedef struct {
  ls_source base;
  ls_stream_source_options options;
  ls_arena names;
  ls_view *view;
  uv_thread_t thread;
  uv_fs_event_t watch;
  bool polls;   /* the system would not watch the folder */
  int64_t next; /* the location to read */
  int64_t mark; /* where LS_CAUGHT_UP is due, or -1 */
  int64_t done; /* all before it is delivered */
  unsigned in_flight;
  bool has_records; /* maybe */
  bool is_missing, held_back, stopping;
} stream_source;

static void give_up(stream_source *self, char *problem) {
  ls_port_send(&self->base.port, LS_NOTICE, LS_HOPELESS, problem);
  self->stopping = true;
}

static bool is_readable(stream_source *self) {
  const char *problem = ls_view_problem(self->view);
  if (problem && !self->stopping) give_up(self, ls_print("the store failed: %s", problem));
  return !problem;
}

/* What is stored of the stream: nothing if it does not exist. */
static ls_found extent(stream_source *self) {
  const ls_found *row = ls_view_stream(self->view, self->options.stream);
  if (is_readable(self) && self->is_missing != !row) {
    self->is_missing = !row;
    ls_notice notice = row ? LS_UP : self->options.until_end ? LS_HOPELESS : LS_DOWN;
    ls_notify(&self->base.port, notice, "there is no such stream in %s", self->view->store->folder);
  }
  return row ? *row : (ls_found){0};
}

/* ---- Starting ---- */

static int64_t first_at(stream_source *self, double time) {
  for (double from = 0;;) {
    ls_batch *batch = ls_batch_new(NULL, 0);
    from = ls_view_read(self->view, self->options.stream, from, INFINITY, batch);
    uint32_t early = 0;
    while (early < batch->count && batch->records[early].envelope->time < time) early++;
    uint32_t count = batch->count;
    ls_batch_settle(batch);
    if (early < count || count == 0) return (int64_t)from - (count - early);
  }
}

static void move_to(ls_source *source, int64_t position) {
  stream_source *self = (stream_source *)source;
  self->done = position;
  if (source->place) ls_place_move_soon(source->place, position);
}

static void on_folder_change(uv_fs_event_t *watch, const char *name, int events, int status) {
  (void)events, (void)status;
  if (!name || strcmp(name, "lock") == 0) ((stream_source *)watch->data)->has_records = true;
}

static void watch_folder(stream_source *self) {
  ls_store *store = self->view->store;
  uv_fs_event_init(ls_loop_uv(self->base.verdicts.loop), &self->watch);
  self->watch.data = self;
  self->polls = uv_fs_event_start(&self->watch, on_folder_change, store->folder, 0) != 0;
}

static void begin(stream_source *self) {
  const ls_stream_source_options *options = &self->options;
  ls_store *store = self->view->store;
  if (ls_store_is_claimed(store)) {
    ls_store_await(store); /* a sink may be making the stream */
  } else if (!options->until_end) {
    watch_folder(self);
  }
  char *problem = NULL;
  ls_place *place = options->group ? ls_place_open(self->view, options->stream, options->group,
                                                   options->folds, &problem)
                                   : NULL;
  if (problem) return give_up(self, problem);
  if (place) place->consumes = options->consumes;
  self->base.place = place;
  ls_found stored = extent(self);
  self->next = place && place->position >= 0   ? place->position
               : options->resumes_at >= 0      ? (int64_t)options->resumes_at
               : options->start == LS_EARLIEST ? (int64_t)stored.first
               : options->start == LS_LATEST   ? (int64_t)stored.next
                                               : first_at(self, options->start / 1000);
  if (options->until_end) self->mark = (int64_t)stored.next;
  if (self->is_missing && options->until_end) self->stopping = true;
  if (is_readable(self) && !self->stopping) move_to(&self->base, self->next);
}

/* ---- Reading ---- */

static void prepare(stream_source *self, ls_batch *batch) {
  const ls_stream_source_options *options = &self->options;
  batch->is_checked = true;
  for (ls_record *record = batch->records; record < batch->records + batch->count; record++) {
    bool is_checked = record->kind == LS_JSON && options->kind != LS_TEXT;
    if (record->kind != LS_TOMBSTONE && !is_checked) record->kind = options->kind;
    ls_batch_limit_record(batch, record, options->max_message);
    batch->is_checked &= is_checked && !record->failure;
  }
}

/* Goes on at `first`, since the records before it are not there. */
static void pass_gap(stream_source *self, int64_t first) {
  long long lost = first - self->next;
  if (self->options.folds[0]) {
    return give_up(self, ls_print("retention has deleted %lld messages before they were read, so "
                                  "the totals would be wrong. To start afresh, take another group "
                                  "and give the fold another name",
                                  lost));
  }
  ls_notify(&self->base.port, LS_WARNING,
            "retention has deleted %lld messages before they were read", lost);
  self->next = first;
  if (self->in_flight == 0) move_to(&self->base, first);
}

static void read_batch(stream_source *self) {
  ls_found stored = extent(self);
  double stop = self->options.until_end ? (double)self->mark : stored.next;
  self->has_records = (double)self->next < stop && !self->stopping;
  if (!self->has_records) return;
  if (stored.first > (double)self->next) return pass_gap(self, (int64_t)stored.first);
  ls_batch *batch = ls_batch_new(self->base.job, 0);
  int64_t next =
      (int64_t)ls_view_read(self->view, self->options.stream, (double)self->next, stop, batch);
  if (!is_readable(self) || batch->count == 0 || next - batch->count != self->next) {
    ls_found now = extent(self);
    if (now.first == stored.first && now.next >= stored.next && !self->stopping)
      give_up(self, ls_copy_string("the store is damaged: records are missing"));
    self->has_records = now.first != stored.first;
    return ls_batch_settle(batch);
  }
  prepare(self, batch);
  self->next = next;
  self->in_flight++;
  ls_source_deliver(&self->base, batch, next);
}

static void serve(stream_source *self, double seconds) {
  ls_loop *loop = self->base.verdicts.loop;
  ls_loop_wait(loop, seconds);
  self->has_records |= self->polls;
  for (const ls_event *event; (event = ls_loop_next(loop));) {
    if (event->kind == LS_SETTLED) self->in_flight--;
    if (event->kind == LS_SETTLED) ls_source_finish(event->pointer);
    if (event->kind == LS_BATCH) self->has_records = true;
    if (event->kind == LS_ROOM) self->held_back = false;
    if (event->kind == LS_CAUGHT_UP) self->mark = (int64_t)extent(self).next;
    if (event->kind == LS_DRAIN) self->stopping = true;
  }
}

static bool may_read(stream_source *self) {
  return self->has_records && !self->held_back && !self->stopping;
}

static void run(void *argument) {
  stream_source *self = argument;
  ls_store *store = self->view->store;
  ls_store_listen(store, (ls_listener){self->base.verdicts, self->options.stream});
  begin(self);
  while (!self->stopping) {
    if (self->mark >= 0 && self->next >= self->mark) {
      ls_port_send(&self->base.port, LS_CAUGHT_UP, 0, NULL);
      self->mark = -1;
    }
    if (may_read(self)) self->held_back = !ls_source_admit(&self->base);
    bool reads = may_read(self);
    if (reads) read_batch(self);
    serve(self, reads ? 0 : self->polls ? POLL_SECONDS : -1);
  }
  ls_store_ignore(store, &self->base.verdicts);
  ls_source_end(&self->base, LS_STOPPED);
  while (self->in_flight > 0) serve(self, -1);
  if (self->base.place) ls_store_await(store);
  ls_port_send(&self->base.port, LS_CLOSED, 0, NULL);
}

/* ---- For other threads ---- */

static void resume(ls_source *source) { ls_port_send(&source->verdicts, LS_ROOM, 0, NULL); }

static void stop(ls_source *source) { ls_port_send(&source->verdicts, LS_DRAIN, 0, NULL); }

static void close_source(ls_source *source) {
  stream_source *self = (stream_source *)source;
  uv_thread_join(&self->thread);
  ls_loop_free(source->verdicts.loop);
  ls_view_free(self->view);
  ls_arena_free(&self->names);
}

ls_source *ls_stream_source(ls_job *job, const ls_port *port, uint32_t lane, ls_store *store,
                            const ls_stream_source_options *options) {
  static const ls_source_type type = {.resume = resume,
                                      .stop = stop,
                                      .commit = move_to,
                                      .close = close_source,
                                      .has_offsets = true};
  stream_source *self = ls_allocate(sizeof *self);
  self->options = *options;
  self->options.stream = ls_arena_copy_string(&self->names, options->stream);
  self->options.group = ls_arena_copy_string(&self->names, options->group);
  self->options.folds = ls_arena_copy_string(&self->names, options->folds);
  self->view = ls_view_new(store, NULL);
  self->mark = self->done = -1;
  self->has_records = true;
  ls_loop *loop = ls_loop_new();
  ls_source_init(&self->base, &type, job, port, lane);
  self->base.verdicts = (ls_port){.loop = loop};
  ls_thread_start(&self->thread, run, self);
  return &self->base;
}

void ls_stream_source_catch_up(ls_source *source) {
  ls_port_send(&source->verdicts, LS_CAUGHT_UP, 0, NULL);
}

double ls_stream_source_done(ls_source *source) { return (double)((stream_source *)source)->done; }
