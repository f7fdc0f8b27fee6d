#pragma once

#include <uv.h>

#include "base/memory.h"

/* Starts a thread with the stack that the deepest document needs, whatever the ulimit. */
static inline void ls_thread_start(uv_thread_t *thread, uv_thread_cb run, void *argument) {
  const uv_thread_options_t options = {.flags = UV_THREAD_HAS_STACK_SIZE, .stack_size = 8 << 20};
  if (uv_thread_create_ex(thread, &options, run, argument) != 0) ls_out_of("threads");
}
