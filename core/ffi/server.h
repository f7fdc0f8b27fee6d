/* Serving HTTP. */
#pragma once

#include "ffi/batch.h"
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
  ls_slice body;      /* empty unless it is authorised */
  bool is_authorised; /* it has the token as a bearer's */
  uint16_t refusal;   /* 0, the status for a limit that it is past, or 403 from another origin */
} ls_request;

/* Raises the process's limit on open descriptors, whose usual 1,024 is too few for a server, as far
 * as it may and needs to. Returns it. */
uint32_t ls_allow_descriptors(void);

/* Listens on the loop of `port`, for that loop's thread only, and sends LS_REQUEST. The loop frees
 * it. Returns null, and sets `*problem`, if it cannot. */
ls_server *ls_server_new(const ls_port *port, const ls_server_options *options,
                         const char **problem);
int ls_server_port(const ls_server *server);
/* `headers` are names and values by turns, then null. */
void ls_request_answer(ls_request *request, int status, const char **headers, const char *body,
                       uint32_t length);

typedef enum {
  LS_NO_DOCUMENT,
  LS_ONE_DOCUMENT,
  LS_DOCUMENT_LIST, /* an array, or several one after another */
  LS_BROKEN_DOCUMENT,
  LS_TOO_MANY_DOCUMENTS
} ls_contents;

/* Adds all the documents of a request's body to a batch, or none, and returns an `ls_contents`.
 * Their records point into the body. For a broken one it sets `*problem`, which the caller frees.
 */
int ls_body_split(const ls_slice *body, ls_batch *batch, uint32_t most_documents,
                  uint32_t max_message, char **problem);
