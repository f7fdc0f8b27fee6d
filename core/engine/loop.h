/* A libuv loop with a queue of events that any thread may add to. */
#pragma once

#include <uv.h>

#include "ffi.h"

ls_loop *ls_loop_new(void);
uv_loop_t *ls_loop_uv(ls_loop *loop);
/* Has `object` freed with the loop, after all the loop's handles have closed. */
void ls_loop_own(ls_loop *loop, void (*free_object)(void *object), void *object);
/* Sends LS_NOTICE. Any thread. */
__attribute__((format(printf, 3, 4))) void ls_notify(const ls_port *port, ls_notice notice,
                                                     const char *format, ...);
/* No thread may send to it any more. Events still queued are dropped. */
void ls_loop_free(ls_loop *loop);
