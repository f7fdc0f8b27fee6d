#include "base/thread.h"

/* What the deepest document needs, whatever the ulimit. */
enum { STACK_BYTES = 8 << 20 };

void ls_lua_thread_start(uv_thread_t *thread, uv_thread_cb run, void *argument) {
  const uv_thread_options_t options = {UV_THREAD_HAS_STACK_SIZE, STACK_BYTES};
  if (uv_thread_create_ex(thread, &options, run, argument) != 0) ls_out_of("threads");
}

void ls_thread_start(uv_thread_t *thread, uv_thread_cb run, void *argument) {
  sigset_t before = ls_signals_block();
  ls_lua_thread_start(thread, run, argument);
  ls_signals_restore(&before);
}

sigset_t ls_signals_block(void) {
  static const int numbers[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGCONT, SIGTSTP, SIGWINCH};
  sigset_t caught;
  sigset_t before;
  sigemptyset(&caught);
  for (size_t i = 0; i < LS_COUNT(numbers); i++) sigaddset(&caught, numbers[i]);
  pthread_sigmask(SIG_BLOCK, &caught, &before);
  return before;
}

void ls_signals_restore(const sigset_t *before) { pthread_sigmask(SIG_SETMASK, before, NULL); }
