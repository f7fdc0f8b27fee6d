#include "server/server.h"

#include <errno.h>
#include <netdb.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

/* So many connections past the limit are told so. Later ones wait to be accepted. */
enum { MOST_SURPLUS = 64, SWEEP_MILLISECONDS = 500 };
/* For a request's first line and headers. It is cleared after each. */
enum { HEAD_ROOM = 12 << 10 };
/* Enough for the most connections and services together. */
enum { MOST_DESCRIPTORS = 1 << 16 };

/* ---- The loop ---- */

/* While an idle handle is active, the loop does not block. */
static void keep_turning(uv_idle_t *idle) { (void)idle; }

void ls_server_rouse(ls_server *server) { uv_idle_start(&server->roused, keep_turning); }

static void on_timer(uv_timer_t *timer) { ls_server_rouse(timer->data); }

static void on_ready(uv_poll_t *poll, int status, int events) {
  (void)status, (void)events;
  ls_server_rouse(poll->data);
}

/* At the end of a turn of the loop, so Lua has had the requests of one run before the next. */
static void run_if_roused(uv_check_t *check) {
  ls_server *self = check->data;
  if (!uv_is_active((uv_handle_t *)&self->roused)) return;
  self->run.has_lingerers = self->run.is_uploading = false;
  MHD_run(self->daemon);
  MHD_UNSIGNED_LONG_LONG milliseconds;
  bool has_timeout = MHD_get_timeout(self->daemon, &milliseconds) == MHD_YES;
  /* To libmicrohttpd a request that lingers is work to be done at once. Its answer rouses us. */
  if (self->run.has_lingerers && !self->run.is_uploading) milliseconds = 1;
  if (has_timeout && milliseconds == 0) return;
  uv_idle_stop(&self->roused);
  if (has_timeout) uv_timer_start(&self->timer, on_timer, milliseconds, 0);
}

/* ---- Connections ---- */

void ls_server_expect(ls_server *server, ls_connection *connection) {
  connection->due = uv_now(server->timer.loop) + server->options.seconds * UINT64_C(1000);
}

/* Libmicrohttpd's own time-out starts again with each byte, and it cannot answer in the middle of a
 * request. Nor does it notice a client that hangs up while its answer is waited for. */
static void drop_slow_clients(uv_timer_t *sweeper) {
  static const char answer[] =
      "HTTP/1.1 408 Request Timeout\r\nConnection: close\r\nContent-Type: application/json\r\n\r\n"
      "{\"error\":\"the request took too long to arrive\"}\n";
  ls_server *self = sweeper->data;
  for (ls_connection *each = self->connections; each; each = each->next) {
    int socket =
        MHD_get_connection_info(each->handle, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    bool waits = each->due == 0;
    if (waits && each->exchange && poll(&(struct pollfd){socket, POLLRDHUP, 0}, 1, 0) > 0) {
      ls_exchange_abort(each->exchange);
      ls_server_rouse(self);
    }
    if (waits || each->due > uv_now(sweeper->loop)) continue;
    if (each->exchange && !self->options.key) send(socket, answer, strlen(answer), MSG_NOSIGNAL);
    shutdown(socket, SHUT_RDWR);
    each->due = 0;
  }
  if (!self->connections) uv_timer_stop(sweeper);
}

static void add_connection(ls_server *self, struct MHD_Connection *handle, void **context) {
  ls_connection *added = *context = ls_allocate(sizeof *added);
  *added = (ls_connection){.next = self->connections,
                           .link = &self->connections,
                           .handle = handle,
                           .is_surplus = ++self->connection_count > self->options.most_connections};
  if (added->next) added->next->link = &added->next;
  self->connections = added;
  ls_server_expect(self, added);
  if (!uv_is_active((uv_handle_t *)&self->sweeper))
    uv_timer_start(&self->sweeper, drop_slow_clients, SWEEP_MILLISECONDS, SWEEP_MILLISECONDS);
}

static void on_connection(void *server, struct MHD_Connection *handle, void **context,
                          enum MHD_ConnectionNotificationCode change) {
  if (change == MHD_CONNECTION_NOTIFY_STARTED) {
    add_connection(server, handle, context);
    return;
  }
  ls_connection *closed = *context;
  ls_exchange_end(closed);
  *closed->link = closed->next;
  if (closed->next) closed->next->link = closed->link;
  ((ls_server *)server)->connection_count--;
  free(closed);
}

static void on_answered(void *server, struct MHD_Connection *handle, void **exchange,
                        enum MHD_RequestTerminationCode how) {
  (void)exchange, (void)how;
  ls_connection *connection =
      MHD_get_connection_info(handle, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
  ls_exchange_end(connection);
  ls_server_expect(server, connection);
}

/* ---- The server ---- */

uint32_t ls_allow_descriptors(void) {
  struct rlimit limit;
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = LS_MAX(limit.rlim_cur, LS_MIN(limit.rlim_max, MOST_DESCRIPTORS));
  setrlimit(RLIMIT_NOFILE, &limit);
  return (uint32_t)LS_MIN(limit.rlim_cur, MOST_DESCRIPTORS);
}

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
  for (ls_connection *each = self->connections; each; each = each->next) {
    if (each->exchange) ls_exchange_abort(each->exchange);
  }
  MHD_stop_daemon(self->daemon);
  free(self);
}

static struct MHD_Daemon *start_daemon(ls_server *self, int listener) {
  const ls_server_options *options = &self->options;
  struct MHD_OptionItem items[] = {
      {MHD_OPTION_LISTEN_SOCKET, listener, NULL},
      {MHD_OPTION_NOTIFY_CONNECTION, (intptr_t)on_connection, self},
      {MHD_OPTION_URI_LOG_CALLBACK, (intptr_t)ls_exchange_begin, self},
      {MHD_OPTION_NOTIFY_COMPLETED, (intptr_t)on_answered, self},
      {MHD_OPTION_CONNECTION_LIMIT, options->most_connections + MOST_SURPLUS, NULL},
      {MHD_OPTION_CONNECTION_MEMORY_LIMIT, HEAD_ROOM, NULL},
      {MHD_OPTION_CONNECTION_TIMEOUT, options->seconds + 2, NULL},
      {options->key ? MHD_OPTION_HTTPS_MEM_KEY : MHD_OPTION_END, 0, (void *)options->key},
      {MHD_OPTION_HTTPS_MEM_CERT, 0, (void *)options->certificate},
      {MHD_OPTION_END, 0, NULL},
  };
  unsigned flags = MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME | (options->key ? MHD_USE_TLS : 0);
  return MHD_start_daemon(flags, 0, NULL, NULL, ls_exchange_advance, self, MHD_OPTION_ARRAY, items,
                          MHD_OPTION_END);
}

ls_server *ls_server_new(const ls_port *port, const ls_server_options *options,
                         const char **problem) {
  int listener = listen_at(options, problem);
  if (listener < 0) return NULL;
  ls_server *self = ls_allocate(sizeof *self);
  *self = (ls_server){.port = *port, .options = *options};
  self->daemon = start_daemon(self, listener);
  if (!self->daemon) {
    *problem = options->key ? "the certificate and the key are not a pair in PEM" : strerror(errno);
    free(self);
    return NULL;
  }
  uv_loop_t *loop = ls_loop_uv(port->loop);
  uv_timer_init(loop, &self->timer);
  uv_timer_init(loop, &self->sweeper);
  uv_poll_init(loop, &self->poll,
               MHD_get_daemon_info(self->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd);
  uv_idle_init(loop, &self->roused);
  uv_check_init(loop, &self->check);
  uv_check_start(&self->check, run_if_roused);
  self->check.data = self->timer.data = self->sweeper.data = self->poll.data = self;
  uv_poll_start(&self->poll, UV_READABLE, on_ready);
  ls_loop_own(port->loop, free_server, self);
  return self;
}

int ls_server_port(const ls_server *server) {
  return MHD_get_daemon_info(server->daemon, MHD_DAEMON_INFO_BIND_PORT)->port;
}
