/* An HTTP server on libmicrohttpd, driven by the caller's loop. A connection is suspended while Lua
 * has its request. */
#include <errno.h>
#include <microhttpd.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "engine/loop.h"

typedef struct exchange {
  ls_request request;
  ls_server *server;
  struct MHD_Connection *connection; /* once the head has come */
  struct MHD_Response *response;
  unsigned status;
  struct exchange *next, **link; /* while it is suspended */
} exchange;

struct ls_server {
  ls_port port;
  struct MHD_Daemon *daemon;
  uv_poll_t poll;
  uv_timer_t timer;
  exchange *suspended;
  bool freeing;
};

/* ---- The loop ---- */

static void on_timer(uv_timer_t *timer);

static void run(ls_server *self) {
  MHD_run(self->daemon);
  MHD_UNSIGNED_LONG_LONG milliseconds;
  if (MHD_get_timeout(self->daemon, &milliseconds) == MHD_YES) {
    uv_timer_start(&self->timer, on_timer, milliseconds, 0);
  }
}

static void on_timer(uv_timer_t *timer) { run(timer->data); }

static void on_ready(uv_poll_t *poll, int status, int events) {
  (void)status, (void)events;
  run(poll->data);
}

/* ---- Requests ---- */

static void *begin_exchange(void *server, const char *target, struct MHD_Connection *connection) {
  (void)connection;
  exchange *self = ls_allocate(sizeof *self);
  *self = (exchange){.request.target = ls_copy_string(target), .server = server};
  return self;
}

static void end_exchange(void *server, struct MHD_Connection *connection, void **opaque,
                         enum MHD_RequestTerminationCode how) {
  (void)server, (void)connection, (void)how;
  exchange *self = *opaque;
  if (!self) return;
  if (self->response) MHD_destroy_response(self->response);
  free((char *)self->request.target);
  free(self);
}

static void suspend(exchange *self) {
  ls_server *server = self->server;
  self->next = server->suspended;
  self->link = &server->suspended;
  if (self->next) self->next->link = &self->next;
  server->suspended = self;
  MHD_suspend_connection(self->connection);
}

static void resume(exchange *self) {
  *self->link = self->next;
  if (self->next) self->next->link = self->link;
  MHD_resume_connection(self->connection);
}

/* Called for the head, for each piece of the body, at its end, and again after `resume`. */
static enum MHD_Result advance(void *server, struct MHD_Connection *connection, const char *path,
                               const char *method, const char *version, const char *piece,
                               size_t *piece_length, void **opaque) {
  (void)server, (void)path, (void)version, (void)piece;
  exchange *self = *opaque;
  if (self->response) return MHD_queue_response(connection, self->status, self->response);
  if (self->server->freeing || *piece_length > 0) return MHD_NO;
  if (!self->connection) {
    self->connection = connection;
    self->request.method = method;
    return MHD_YES;
  }
  suspend(self);
  ls_port_send(&self->server->port, LS_REQUEST, 0, self);
  return MHD_YES;
}

void ls_request_answer(ls_request *request, int status, const char **headers, const char *body,
                       uint32_t length) {
  exchange *self = (exchange *)request;
  self->status = (unsigned)status;
  self->response = MHD_create_response_from_buffer(length, (void *)body, MHD_RESPMEM_MUST_COPY);
  for (; *headers; headers += 2) MHD_add_response_header(self->response, headers[0], headers[1]);
  resume(self);
  /* Resuming wakes nothing by itself. */
  uv_timer_start(&self->server->timer, on_timer, 0, 0);
}

/* ---- The server ---- */

static int listen_at(const ls_server_options *options, const char **problem) {
  struct addrinfo *address;
  const struct addrinfo wanted = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
  int error = getaddrinfo(options->host, options->port, &wanted, &address);
  if (error) {
    *problem = gai_strerror(error);
    return -1;
  }
  int listener = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
  if (listener < 0 || bind(listener, address->ai_addr, address->ai_addrlen) != 0 ||
      listen(listener, SOMAXCONN) != 0) {
    *problem = strerror(errno);
    if (listener >= 0) close(listener);
    listener = -1;
  }
  freeaddrinfo(address);
  return listener;
}

/* Libmicrohttpd aborts the process if it is stopped with a connection suspended. */
static void free_server(void *object) {
  ls_server *self = object;
  self->freeing = true;
  while (self->suspended) resume(self->suspended);
  MHD_run(self->daemon);
  MHD_stop_daemon(self->daemon);
  free(self);
}

ls_server *ls_server_new(const ls_port *port, const ls_server_options *options,
                         const char **problem) {
  int listener = listen_at(options, problem);
  if (listener < 0) return NULL;
  ls_server *self = ls_allocate(sizeof *self);
  self->port = *port;
  // clang-format off
  self->daemon = MHD_start_daemon(MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME, 0, NULL, NULL, advance, self,
      MHD_OPTION_LISTEN_SOCKET, listener,
      MHD_OPTION_URI_LOG_CALLBACK, begin_exchange, self,
      MHD_OPTION_NOTIFY_COMPLETED, end_exchange, self,
      MHD_OPTION_CONNECTION_LIMIT, options->most_connections,
      MHD_OPTION_CONNECTION_TIMEOUT, options->idle_seconds,
      MHD_OPTION_END);
  // clang-format on
  if (!self->daemon) ls_out_of("file descriptors");
  uv_loop_t *loop = ls_loop_uv(port->loop);
  uv_timer_init(loop, &self->timer);
  uv_poll_init(loop, &self->poll,
               MHD_get_daemon_info(self->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd);
  self->timer.data = self->poll.data = self;
  uv_poll_start(&self->poll, UV_READABLE, on_ready);
  ls_loop_own(port->loop, free_server, self);
  return self;
}

int ls_server_port(const ls_server *server) {
  return MHD_get_daemon_info(server->daemon, MHD_DAEMON_INFO_BIND_PORT)->port;
}
