/* An HTTP server on libmicrohttpd, driven by the caller's loop. server.c listens and keeps the
 * connections; exchange.c takes a request to Lua, and its answer back; body.c finds the documents
 * in it. */
#pragma once

#include <microhttpd.h>

#include "base/arena.h"
#include "engine/loop.h"

typedef struct ls_exchange ls_exchange;

typedef struct ls_connection {
  struct ls_connection *next, **link;
  struct MHD_Connection *handle;
  ls_exchange *exchange; /* from a request's first line to the end of its answer */
  uint64_t due;    /* the loop's time by which a request must be whole; 0 while none is owed */
  bool is_surplus; /* it came past the limit */
} ls_connection;

struct ls_server {
  ls_port port;
  ls_server_options options;
  struct MHD_Daemon *daemon;
  uv_poll_t poll;
  uv_idle_t roused;
  uv_check_t check;
  uv_timer_t timer, sweeper;
  ls_connection *connections;
  uint32_t connection_count;
  size_t body_bytes; /* of all requests */
  struct {
    bool has_lingerers; /* requests wait for their answers, and are not suspended */
    bool is_uploading;  /* a body of several pieces is being read */
  } run;                /* what libmicrohttpd's latest has met */
  bool freeing;
};

/* Gives the connection's next request its time. */
void ls_server_expect(ls_server *server, ls_connection *connection);
/* Has libmicrohttpd look at its connections before the loop next waits. */
void ls_server_rouse(ls_server *server);

/* Libmicrohttpd's callbacks. */
void *ls_exchange_begin(void *server, const char *target, struct MHD_Connection *handle);
enum MHD_Result ls_exchange_advance(void *server, struct MHD_Connection *handle, const char *path,
                                    const char *method, const char *version, const char *piece,
                                    size_t *piece_length, void **exchange);
/* Parts a connection from its exchange, which lives on while Lua has it. */
void ls_exchange_end(ls_connection *connection);
/* Closes the connection at the next run, if it waits for Lua. */
void ls_exchange_abort(ls_exchange *exchange);
