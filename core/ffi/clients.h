/* The servers that steps call. */
#pragma once

#include "ffi/reader.h"

typedef struct ls_http ls_http;
typedef struct ls_redis ls_redis;

/* ---- Redis ---------------------------------------------------------------------------------- */

typedef struct {
  const char *host, *port;
  const char *ca_file; /* null for the system's certificates */
  double timeout;      /* the longest silence while a reply is due */
  bool tls;
} ls_socket_options;

/* One part of a reply. An array's `length` elements follow it. */
typedef struct {
  const char *data; /* a string, or an integer's digits */
  uint32_t length;
  uint8_t type; /* LS_NULL, LS_NUMBER, LS_STRING, LS_ARRAY, or LS_ABSENT for an error */
} ls_redis_part;

/* A connection on the loop of `port`, for that loop's thread only. It sends LS_REPLIES, and LS_DOWN
 * or LS_DENIED when it is lost, with all that was unanswered. The loop frees it. */
ls_redis *ls_redis_new(const ls_port *port, const ls_socket_options *options);
/* Drops any connection, and makes a new one after `delay` seconds. */
void ls_redis_connect(ls_redis *redis, double delay);
/* Queues `count` commands in RESP. They leave before the loop next waits. */
void ls_redis_send(ls_redis *redis, const char *commands, uint32_t length, uint32_t count);
/* The next reply, valid until the next call, or null. */
const ls_redis_part *ls_redis_next(ls_redis *redis);

/* ---- HTTP ----------------------------------------------------------------------------------- */

typedef struct {
  const char *method, *url;
  const char *ca_file; /* null for the system's certificates */
  ls_slice headers;    /* lines, each ended by a NUL */
  ls_slice body;       /* borrowed until the reply */
  double timeout;
  uint32_t most_bytes; /* of the reply's body */
  bool is_verbatim;    /* the path goes as it is, and the body comes as it is stored */
  bool skips_proxy;
  /* The body of a reply with `inlet_status` goes there, and `timeout` is the longest silence. */
  ls_inlet *inlet;
  int inlet_status;
} ls_http_request;

typedef struct {
  uint32_t id;
  int status;
  const char *problem; /* why there is no whole reply, or null */
  bool is_too_large, is_untrusted;
  double retry_after; /* seconds, or 0 */
  double streamed;    /* bytes that went into the inlet */
  ls_slice headers, body;
} ls_http_reply;

/* A client on the loop of `port`, for that loop's thread only. The loop frees it. */
ls_http *ls_http_new(const ls_port *port);
/* LS_REPLIES follows, with the result as its `pointer`: by then a reply, to release. */
ls_http_reply *ls_http_start(ls_http *http, const ls_http_request *request, uint32_t id);
/* Goes on after its inlet's LS_ROOM. */
void ls_http_resume(ls_http_reply *reply);
/* Ends the call with a problem, unless it has ended. */
void ls_http_cancel(ls_http_reply *reply);
void ls_http_release(ls_http_reply *reply);
