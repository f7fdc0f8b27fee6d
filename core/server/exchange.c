#include <openssl/crypto.h>
#include <stdlib.h>
#include <strings.h>

#include "server/server.h"

/* All the bodies that are held at once may be so many of the largest. */
enum { MOST_BODIES = 16 };
/* A client that does not wait for leave to send would miss an early answer, so a body that is too
 * large is read and dropped, up to this many times the limit. */
enum { MOST_DROPPED = 4 };
/* To suspend a connection and resume it takes three system calls, so it first lingers for about as
 * long as a commit takes. */
enum { LINGER_MILLISECONDS = 3 };

struct ls_exchange {
  ls_request request;
  ls_server *server;
  ls_connection *connection; /* null once that is done with it */
  ls_arena head, body;
  size_t body_length;
  enum { BEGUN, READING, ASKED, SUSPENDED, ANSWERED } state;
  struct MHD_Response *response;
  unsigned status;
  uint64_t asked_at; /* by the loop's clock */
  bool has_piece, is_aborted;
};

static void free_body(ls_exchange *self) {
  self->server->body_bytes -= self->body_length;
  self->body_length = 0;
  ls_arena_free(&self->body);
}

static void free_exchange(ls_exchange *self) {
  if (self->response) MHD_destroy_response(self->response);
  ls_arena_free(&self->head);
  free_body(self);
  free(self);
}

/* Lua may have the request after the connection has gone. */
static const char *keep(ls_exchange *self, const char *text) {
  return ls_arena_copy_string(&self->head, text);
}

static const char *header(const ls_exchange *self, const char *name) {
  return MHD_lookup_connection_value(self->connection->handle, MHD_HEADER_KIND, name);
}

void *ls_exchange_begin(void *server, const char *target, struct MHD_Connection *handle) {
  ls_exchange *self = ls_allocate(sizeof *self);
  self->server = server;
  self->connection =
      MHD_get_connection_info(handle, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
  self->connection->exchange = self;
  self->request.target = keep(self, target);
  ls_server_expect(server, self->connection);
  return self;
}

void ls_exchange_end(ls_connection *connection) {
  ls_exchange *self = connection->exchange;
  if (!self) return;
  connection->exchange = NULL;
  self->connection = NULL;
  if (self->state != ASKED || self->server->freeing) free_exchange(self);
}

void ls_exchange_abort(ls_exchange *exchange) {
  if (exchange->state != SUSPENDED) return;
  exchange->state = ASKED;
  exchange->is_aborted = true;
  MHD_resume_connection(exchange->connection->handle);
}

/* ---- Reading ---- */

/* Takes as long whichever bytes differ. */
static bool has_token(const ls_exchange *self) {
  static const char scheme[] = "Bearer ";
  const char *token = self->server->options.token;
  const char *given = header(self, "Authorization");
  if (!token || !given || strncasecmp(given, scheme, strlen(scheme)) != 0) return false;
  given += strlen(scheme);
  return strlen(given) == strlen(token) && CRYPTO_memcmp(given, token, strlen(token)) == 0;
}

/* Whether a page of another origin has sent it. */
static bool is_foreign(const ls_exchange *self) {
  const char *origin = header(self, "Origin");
  if (!origin) return false;
  const char *host = header(self, "Host");
  const char *slashes = strstr(origin, "://");
  return !host || !slashes || strcmp(slashes + strlen("://"), host) != 0;
}

/* Returns whether the answer should wait for the body. */
static bool read_head(ls_exchange *self, const char *method) {
  ls_request *request = &self->request;
  request->method = keep(self, method);
  request->is_authorised = has_token(self);
  const char *declared = header(self, "Content-Length");
  double length = declared ? strtod(declared, NULL) : 0;
  double most = self->server->options.most_body_bytes;
  if (length > most) request->refusal = MHD_HTTP_CONTENT_TOO_LARGE;
  if (is_foreign(self)) request->refusal = MHD_HTTP_FORBIDDEN;
  if (self->connection->is_surplus) request->refusal = MHD_HTTP_SERVICE_UNAVAILABLE;
  self->state = READING;
  return !request->refusal || (!header(self, "Expect") && length <= most * MOST_DROPPED);
}

static void read_piece(ls_exchange *self, const char *piece, size_t length) {
  ls_request *request = &self->request;
  size_t most = self->server->options.most_body_bytes;
  if (request->refusal || !request->is_authorised) return;
  if (self->server->body_bytes + length > most * MOST_BODIES)
    request->refusal = MHD_HTTP_SERVICE_UNAVAILABLE;
  if (self->body_length + length > most) request->refusal = MHD_HTTP_CONTENT_TOO_LARGE;
  if (request->refusal) return free_body(self);
  ls_arena_put(&self->body, piece, length);
  self->body_length += length;
  self->server->body_bytes += length;
}

static void ask(ls_exchange *self) {
  self->request.body = ls_arena_close(&self->body);
  self->connection->due = 0;
  self->state = ASKED;
  self->asked_at = uv_now(self->server->timer.loop);
  ls_port_send(&self->server->port, LS_REQUEST, 0, self);
}

/* Called for the head, for each piece of the body, and then each time the server runs until there
 * is an answer. */
enum MHD_Result ls_exchange_advance(void *object, struct MHD_Connection *handle, const char *path,
                                    const char *method, const char *version, const char *piece,
                                    size_t *piece_length, void **exchange) {
  (void)path, (void)version;
  ls_server *server = object;
  ls_exchange *self = *exchange;
  if (server->freeing || self->is_aborted) return MHD_NO;
  if (self->state == ANSWERED) return MHD_queue_response(handle, self->status, self->response);
  if (*piece_length > 0) {
    server->run.is_uploading |= self->has_piece;
    self->has_piece = true;
    read_piece(self, piece, *piece_length);
    *piece_length = 0;
    return MHD_YES;
  }
  bool is_early = self->state == BEGUN;
  if (is_early && read_head(self, method)) return MHD_YES;
  if (self->state == READING) ask(self);
  if (!is_early && uv_now(server->timer.loop) < self->asked_at + LINGER_MILLISECONDS) {
    server->run.has_lingerers = true;
    return MHD_YES;
  }
  self->state = SUSPENDED;
  MHD_suspend_connection(handle);
  return MHD_YES;
}

/* ---- Answering ---- */

void ls_request_answer(ls_request *request, int status, const char **headers, const char *body,
                       uint32_t length) {
  ls_exchange *self = (ls_exchange *)request;
  if (!self->connection) {
    free_exchange(self);
    return;
  }
  free_body(self);
  self->status = (unsigned)status;
  self->response = MHD_create_response_from_buffer(length, (void *)body, MHD_RESPMEM_MUST_COPY);
  for (; *headers; headers += 2) MHD_add_response_header(self->response, headers[0], headers[1]);
  if (request->refusal) MHD_add_response_header(self->response, "Connection", "close");
  if (self->state == SUSPENDED) MHD_resume_connection(self->connection->handle);
  self->state = ANSWERED;
  ls_server_rouse(self->server);
}
