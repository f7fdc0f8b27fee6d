#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "ffi.h"

/* Finished batches `first` to `last`, with an unfinished one before them. */
typedef struct {
  uint64_t first, last;
  int64_t position; /* after `last` */
} stretch;

/* Neighbouring stretches are folded together, so memory follows the unfinished batches alone. */
struct ls_tracker {
  uint32_t epoch;
  uint64_t oldest_unfinished;
  stretch *stretches; /* in order */
  size_t count, capacity;
};

ls_tracker *ls_tracker_new(void) { return ls_allocate(sizeof(ls_tracker)); }

static stretch take(ls_tracker *tracker, size_t at) {
  stretch taken = tracker->stretches[at];
  tracker->count--;
  memmove(&tracker->stretches[at], &tracker->stretches[at + 1],
          (tracker->count - at) * sizeof taken);
  return taken;
}

static void insert(ls_tracker *tracker, size_t at, stretch added) {
  tracker->stretches =
      ls_make_room(tracker->stretches, &tracker->capacity, tracker->count + 1, sizeof added);
  memmove(&tracker->stretches[at + 1], &tracker->stretches[at],
          (tracker->count - at) * sizeof added);
  tracker->stretches[at] = added;
  tracker->count++;
}

bool ls_tracker_finish(ls_tracker *tracker, uint32_t epoch, uint64_t sequence, int64_t position,
                       int64_t *committable) {
  if (epoch != tracker->epoch) return false;
  stretch finished = {sequence, sequence, position};
  size_t at = tracker->count;
  while (at > 0 && tracker->stretches[at - 1].first > sequence) at--;

  if (at < tracker->count && tracker->stretches[at].first == sequence + 1) {
    finished = take(tracker, at);
    finished.first = sequence;
  }
  if (at > 0 && tracker->stretches[at - 1].last + 1 == sequence) {
    finished.first = take(tracker, --at).first;
  }
  if (finished.first != tracker->oldest_unfinished) {
    insert(tracker, at, finished);
    return false;
  }
  tracker->oldest_unfinished = finished.last + 1;
  *committable = finished.position;
  return true;
}

uint32_t ls_tracker_restart(ls_tracker *tracker) {
  tracker->count = 0;
  tracker->oldest_unfinished = 0;
  return ++tracker->epoch;
}

void ls_tracker_free(ls_tracker *tracker) {
  free(tracker->stretches);
  free(tracker);
}
