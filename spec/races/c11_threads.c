/* The C11 threads that librdkafka uses, in terms of pthreads. glibc's own go past ThreadSanitizer,
 * which would then know neither those threads nor their locks. The types have the same layout. */
#include <errno.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <threads.h>

#include "base/memory.h"

static int outcome(int error) {
  return error == 0 ? thrd_success : error == ETIMEDOUT ? thrd_timedout : thrd_error;
}

/* What orders the making and ending of a lock is hidden too: see `suppressions`. */
void AnnotateIgnoreWritesBegin(const char *file, int line);
void AnnotateIgnoreWritesEnd(const char *file, int line);

#define UNSEEN(call)                                      \
  (AnnotateIgnoreWritesBegin(__FILE__, __LINE__), (call), \
   AnnotateIgnoreWritesEnd(__FILE__, __LINE__))

typedef struct {
  thrd_start_t run;
  void *argument;
} start;

static void *run_thread(void *given) {
  start own = *(start *)given;
  free(given);
  /* NOLINTNEXTLINE(performance-no-int-to-ptr): a pthread can return only a pointer */
  return (void *)(intptr_t)own.run(own.argument);
}

int thrd_create(thrd_t *thread, thrd_start_t run, void *argument) {
  start *given = ls_allocate(sizeof *given);
  *given = (start){run, argument};
  int error = pthread_create(thread, NULL, run_thread, given);
  if (error) free(given);
  return outcome(error);
}

int thrd_join(thrd_t thread, int *status) {
  void *result = NULL;
  int error = pthread_join(thread, &result);
  if (status) *status = (int)(intptr_t)result;
  return outcome(error);
}

void call_once(once_flag *flag, void (*run)(void)) { pthread_once((pthread_once_t *)flag, run); }

int mtx_init(mtx_t *mutex, int type) {
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  if (type & mtx_recursive) pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_RECURSIVE);
  UNSEEN(pthread_mutex_init((pthread_mutex_t *)mutex, &attributes));
  return thrd_success;
}

int mtx_lock(mtx_t *mutex) { return outcome(pthread_mutex_lock((pthread_mutex_t *)mutex)); }

int mtx_unlock(mtx_t *mutex) { return outcome(pthread_mutex_unlock((pthread_mutex_t *)mutex)); }

void mtx_destroy(mtx_t *mutex) { UNSEEN(pthread_mutex_destroy((pthread_mutex_t *)mutex)); }

int cnd_init(cnd_t *condition) {
  UNSEEN(pthread_cond_init((pthread_cond_t *)condition, NULL));
  return thrd_success;
}

int cnd_signal(cnd_t *condition) {
  return outcome(pthread_cond_signal((pthread_cond_t *)condition));
}

int cnd_broadcast(cnd_t *condition) {
  return outcome(pthread_cond_broadcast((pthread_cond_t *)condition));
}

int cnd_wait(cnd_t *condition, mtx_t *mutex) {
  return outcome(pthread_cond_wait((pthread_cond_t *)condition, (pthread_mutex_t *)mutex));
}

int cnd_timedwait(cnd_t *condition, mtx_t *mutex, const struct timespec *deadline) {
  return outcome(
      pthread_cond_timedwait((pthread_cond_t *)condition, (pthread_mutex_t *)mutex, deadline));
}

void cnd_destroy(cnd_t *condition) { UNSEEN(pthread_cond_destroy((pthread_cond_t *)condition)); }
