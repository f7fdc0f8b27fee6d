#include "reader/inlet.h"

#include <stdlib.h>
#include <uv.h>

enum { RING_BYTES = LS_LARGEST_PUT * 2 };

struct ls_inlet {
  ls_port feeder;
  uv_mutex_t mutex; /* guards the rest, but for the bytes: each side copies only in its own part */
  uv_cond_t changed;
  size_t taken, put; /* bytes so far */
  bool has_refused;
  enum { FLOWING, ENDED, STOPPED } state;
  char *problem; /* why it ended early, or null */
  char ring[RING_BYTES];
};

typedef struct {
  ls_stream base;
  ls_inlet *inlet;
} inlet_stream;

static size_t room_in(const ls_inlet *self) { return RING_BYTES - (self->put - self->taken); }

static ssize_t fill(ls_stream *stream, char *into, size_t room) {
  ls_inlet *self = ((inlet_stream *)stream)->inlet;
  uv_mutex_lock(&self->mutex);
  while (self->taken == self->put && self->state == FLOWING)
    uv_cond_wait(&self->changed, &self->mutex);
  size_t start = self->taken % RING_BYTES;
  size_t count = LS_MIN(LS_MIN(room, self->put - self->taken), RING_BYTES - start);
  uv_mutex_unlock(&self->mutex);
  if (count == 0 && self->state == STOPPED) return -1;
  if (count == 0) return self->problem ? ls_stream_fail(stream, "%s", self->problem) : 0;

  memcpy(into, self->ring + start, count);
  uv_mutex_lock(&self->mutex);
  self->taken += count;
  bool wakes_feeder = self->has_refused && room_in(self) >= LS_LARGEST_PUT;
  if (wakes_feeder) self->has_refused = false;
  uv_mutex_unlock(&self->mutex);
  if (wakes_feeder) ls_port_send(&self->feeder, LS_ROOM, 0, NULL);
  return (ssize_t)count;
}

ls_inlet *ls_inlet_new(const ls_port *feeder) {
  ls_inlet *self = ls_allocate(sizeof *self);
  self->feeder = *feeder;
  uv_mutex_init(&self->mutex);
  uv_cond_init(&self->changed);
  return self;
}

ls_stream *ls_inlet_open(ls_inlet *inlet) {
  static const ls_stream_type type = {.fill = fill};
  free(inlet->problem);
  inlet->problem = NULL;
  inlet->taken = inlet->put = 0;
  inlet->has_refused = false;
  inlet->state = FLOWING;
  inlet_stream *stream = ls_stream_new(&type, NULL, sizeof *stream);
  stream->inlet = inlet;
  return &stream->base;
}

bool ls_inlet_put(ls_inlet *inlet, const char *data, size_t length) {
  uv_mutex_lock(&inlet->mutex);
  bool fits = length <= room_in(inlet);
  inlet->has_refused = !fits;
  uv_mutex_unlock(&inlet->mutex);
  if (!fits) return false;

  size_t start = inlet->put % RING_BYTES;
  size_t before_wrap = LS_MIN(length, RING_BYTES - start);
  memcpy(inlet->ring + start, data, before_wrap);
  memcpy(inlet->ring, data + before_wrap, length - before_wrap);
  uv_mutex_lock(&inlet->mutex);
  inlet->put += length;
  uv_mutex_unlock(&inlet->mutex);
  uv_cond_signal(&inlet->changed);
  return true;
}

/* Only the first ending counts. */
static void finish(ls_inlet *self, int state, const char *problem) {
  uv_mutex_lock(&self->mutex);
  if (self->state == FLOWING) {
    self->state = state;
    self->problem = ls_copy_string(problem);
  }
  uv_mutex_unlock(&self->mutex);
  uv_cond_signal(&self->changed);
}

void ls_inlet_end(ls_inlet *inlet, const char *problem) { finish(inlet, ENDED, problem); }

void ls_inlet_stop(ls_inlet *inlet) { finish(inlet, STOPPED, NULL); }

void ls_inlet_free(ls_inlet *inlet) {
  if (!inlet) return;
  uv_cond_destroy(&inlet->changed);
  uv_mutex_destroy(&inlet->mutex);
  free(inlet->problem);
  free(inlet);
}
