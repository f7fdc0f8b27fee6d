/* Serving HTTP. */
#pragma once

#include "ffi/loop.h"

typedef struct ls_server ls_server;

typedef struct {
  const char *host, *port;
  const char *certificate, *key; /* PEM text, borrowed for as long as it serves; null for no TLS */
  const char *token;             /* borrowed too; null if no request is authorised */
  uint32_t most_connections;
  uint32_t most_body_bytes;
  uint32_t seconds; /* for a whole request to arrive, and the longest silence otherwise */
} ls_server_options;

/* Valid until it is answered. */
typedef struct {
  const char *method;
  const char *target; /* the path and the query, as they were sent */
  const char *host, *origin;
  ls_slice body;      /* empty unless it is authorised */
  bool is_authorised; /* it has the token as a bearer's */
  uint16_t refusal;   /* the status for a limit that it is past, or 0 */
} ls_request;

/* Listens on the loop of `port`, for that loop's thread only, and sends LS_REQUEST. The loop frees
 * it. Returns null, and sets `*problem`, if it cannot. */
ls_server *ls_server_new(const ls_port *port, const ls_server_options *options,
                         const char **problem);
int ls_server_port(const ls_server *server);
/* `headers` are names and values by turns, then null. */
void ls_request_answer(ls_request *request, int status, const char **headers, const char *body,
                       uint32_t length);
