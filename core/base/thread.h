#pragma once

#include <signal.h>
#include <uv.h>

#include "base/memory.h"

/* Starts a thread that leaves signals to the others. */
void ls_thread_start(uv_thread_t *thread, uv_thread_cb run, void *argument);
/* Starts one that takes them too, since the programs that it runs inherit its mask. */
void ls_lua_thread_start(uv_thread_t *thread, uv_thread_cb run, void *argument);

/* Between these two, the caller and the threads that it starts get no signal that we or libedit
 * catch: libedit's handler is only safe on the thread that edits. */
sigset_t ls_signals_block(void);
void ls_signals_restore(const sigset_t *before);
