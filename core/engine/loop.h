/* A libuv loop with a queue of events that any thread may add to. */
#pragma once

#include "ffi.h"

ls_loop *ls_loop_new(void);
/* No thread may send to it any more. Events still queued are dropped. */
void ls_loop_free(ls_loop *loop);
