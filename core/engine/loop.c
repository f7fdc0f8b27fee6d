#include "engine/loop.h"

#include <math.h>
#include <sched.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/memory.h"

typedef struct {
  ls_event *events;
  size_t count, capacity;
} event_list;

typedef struct owned {
  struct owned *older;
  void (*free)(void *object);
  void *object;
} owned;

struct ls_loop {
  uv_loop_t uv;
  uv_async_t wake;
  uv_timer_t timeout;
  uv_signal_t signals[3];
  uv_mutex_t mutex;
  atomic_uint waking;  /* senders whose event may be taken already, though they are not done */
  event_list arriving; /* under the mutex */
  event_list arrived;  /* the loop's own */
  size_t next;
  owned *owned;
};

ls_loop *ls_loop_new(void) {
  ls_loop *loop = ls_allocate(sizeof *loop);
  if (uv_loop_init(&loop->uv) || uv_async_init(&loop->uv, &loop->wake, NULL)) {
    ls_out_of("file descriptors");
  }
  loop->uv.data = loop;
  uv_timer_init(&loop->uv, &loop->timeout);
  uv_mutex_init(&loop->mutex);
  return loop;
}

uv_loop_t *ls_loop_uv(ls_loop *loop) { return &loop->uv; }

void ls_loop_own(ls_loop *loop, void (*free_object)(void *object), void *object) {
  owned *added = ls_allocate(sizeof *added);
  *added = (owned){loop->owned, free_object, object};
  loop->owned = added;
}

void ls_port_send(const ls_port *port, int kind, int value, void *pointer) {
  ls_loop *loop = port->loop;
  event_list *list = &loop->arriving;
  ls_event event = {.token = port->token, .kind = kind, .value = value, .pointer = pointer};
  uv_mutex_lock(&loop->mutex);
  list->events = ls_make_room(list->events, &list->capacity, list->count + 1, sizeof event);
  list->events[list->count++] = event;
  bool is_first = list->count == 1;
  if (is_first) atomic_fetch_add(&loop->waking, 1);
  uv_mutex_unlock(&loop->mutex);
  if (!is_first) return;
  uv_async_send(&loop->wake);
  atomic_fetch_sub(&loop->waking, 1);
}

void ls_notify(const ls_port *port, ls_notice notice, const char *format, ...) {
  char *text;
  va_list values;
  va_start(values, format);
  if (vasprintf(&text, format, values) < 0) ls_out_of("memory");
  va_end(values);
  ls_port_send(port, LS_NOTICE, (int)notice, text);
}

const ls_event *ls_loop_next(ls_loop *loop) {
  if (loop->next == loop->arrived.count) {
    event_list spare = {.events = loop->arrived.events, .capacity = loop->arrived.capacity};
    uv_mutex_lock(&loop->mutex);
    loop->arrived = loop->arriving;
    loop->arriving = spare;
    uv_mutex_unlock(&loop->mutex);
    loop->next = 0;
  }
  return loop->next < loop->arrived.count ? &loop->arrived.events[loop->next++] : NULL;
}

/* A timer that is already due runs before the loop polls, which must then not block. */
static void on_timeout(uv_timer_t *timer) { uv_stop(timer->loop); }

void ls_loop_wait(ls_loop *loop, double seconds) {
  if (seconds > 0) {
    uv_update_time(&loop->uv);
    uv_timer_start(&loop->timeout, on_timeout, (uint64_t)ceil(LS_MIN(seconds, 1e6) * 1000), 0);
  }
  uv_run(&loop->uv, seconds == 0 ? UV_RUN_NOWAIT : UV_RUN_ONCE);
  uv_timer_stop(&loop->timeout);
}

static void on_signal(uv_signal_t *handle, int number) {
  ls_port_send(&(ls_port){.loop = handle->loop->data}, LS_SIGNAL, number, NULL);
}

void ls_loop_catch_signals(ls_loop *loop) {
  const int numbers[LS_COUNT(loop->signals)] = {SIGINT, SIGTERM, SIGHUP};
  for (size_t i = 0; i < LS_COUNT(numbers); i++) {
    uv_signal_init(&loop->uv, &loop->signals[i]);
    uv_signal_start(&loop->signals[i], on_signal, numbers[i]);
  }
}

static void close_handle(uv_handle_t *handle, void *unused) {
  (void)unused;
  if (!uv_is_closing(handle)) uv_close(handle, NULL);
}

void ls_loop_free(ls_loop *loop) {
  while (atomic_load(&loop->waking) > 0) sched_yield();
  uv_walk(&loop->uv, close_handle, NULL);
  uv_run(&loop->uv, UV_RUN_DEFAULT);
  uv_loop_close(&loop->uv);
  for (owned *each = loop->owned, *older; each; each = older) {
    older = each->older;
    each->free(each->object);
    free(each);
  }
  for (const ls_event *event; (event = ls_loop_next(loop));) {
    if (event->kind == LS_NOTICE || event->kind == LS_FAILED) free(event->pointer);
  }
  uv_mutex_destroy(&loop->mutex);
  free(loop->arriving.events);
  free(loop->arrived.events);
  free(loop);
}
