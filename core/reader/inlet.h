/* Bytes on their way from a loop, which must not block, to a reader's thread. */
#pragma once

#include "reader/stream.h"

/* The most that one ls_inlet_put may bring. */
enum { LS_LARGEST_PUT = 128 << 10 };

/* After a put was refused, LS_ROOM comes to `feeder`. */
ls_inlet *ls_inlet_new(const ls_port *feeder);
/* Empties it, and returns the stream of what is put from now on. The last one must have ended. */
ls_stream *ls_inlet_open(ls_inlet *inlet);
/* Takes all of the bytes, or returns false. */
bool ls_inlet_put(ls_inlet *inlet, const char *data, size_t length);
/* Makes a read that would wait give up instead, blaming nothing. */
void ls_inlet_stop(ls_inlet *inlet);
void ls_inlet_free(ls_inlet *inlet);
