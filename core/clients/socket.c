#include "clients/socket.h"

#include <netinet/tcp.h>
#include <openssl/err.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/thread.h"

enum { WATCHDOG_MS = 250, READ_BYTES = 64 << 10 };

#define CONNECT_SECONDS 5.0

static void free_handle(uv_handle_t *handle) { free(handle); }

static void hang_up(ls_socket *self) {
  if (self->poll) uv_close((uv_handle_t *)self->poll, free_handle);
  BIO_free_all(self->stream);
  self->poll = NULL;
  self->stream = NULL;
  self->established = false;
  self->watched = 0;
  uv_timer_stop(&self->timer);
}

static void lose(ls_socket *self, ls_notice notice, const char *reason) {
  ls_notify(&self->port, notice, "%s", reason);
  hang_up(self);
}

/* ---- Moving bytes ---- */

/* Returns whether the last read or write only has to wait. If not, the connection is lost. */
static bool must_wait(ls_socket *self, int result) {
  if (BIO_should_retry(self->stream)) return true;
  SSL *session = NULL;
  int system_error = errno;
  if (self->uses_tls) BIO_get_ssl(self->stream, &session);
  long verdict = session ? SSL_get_verify_result(session) : X509_V_OK;
  const char *reason = ERR_reason_error_string(ERR_peek_last_error());
  if (verdict != X509_V_OK) {
    char words[256];
    snprintf(words, sizeof words, "its certificate is not trusted: %s",
             X509_verify_cert_error_string(verdict));
    lose(self, LS_DENIED, words);
  } else {
    lose(self, LS_DOWN,
         reason       ? reason
         : result < 0 ? strerror(system_error)
                      : "it closed the connection");
  }
  ERR_clear_error();
  return false;
}

static void on_ready(uv_poll_t *poll, int status, int events);

static void watch(ls_socket *self, int events) {
  if (events != self->watched) uv_poll_start(self->poll, events, on_ready);
  self->watched = events;
}

static void write_some(ls_socket *self) {
  for (size_t left; (left = ls_arena_open_length(&self->outgoing) - self->written) > 0;) {
    int count =
        BIO_write(self->stream, self->outgoing.open + self->written, (int)LS_MIN(left, INT_MAX));
    if (count <= 0) {
      if (must_wait(self, count))
        watch(self, UV_READABLE | (BIO_should_write(self->stream) ? UV_WRITABLE : 0));
      return;
    }
    self->written += (size_t)count;
  }
  ls_arena_reset(&self->outgoing);
  self->written = 0;
  watch(self, UV_READABLE);
}

static void exchange(ls_socket *self) {
  char data[READ_BYTES];
  int count;
  while ((count = BIO_read(self->stream, data, sizeof data)) > 0) {
    self->heard_at = ls_clock();
    const char *problem = self->received(self, data, (size_t)count);
    if (problem) {
      lose(self, LS_DOWN, problem);
      return;
    }
  }
  if (must_wait(self, count)) write_some(self);
}

static void before_wait(uv_prepare_t *prepare) {
  ls_socket *self = prepare->data;
  uv_prepare_stop(prepare);
  if (self->is_new_question) self->heard_at = ls_clock();
  self->is_new_question = false;
  if (self->established) write_some(self);
}

void ls_socket_write(ls_socket *self, const char *data, size_t length) {
  self->is_new_question |= !self->expects_data;
  ls_arena_put(&self->outgoing, data, length);
  uv_prepare_start(&self->before_wait, before_wait);
}

/* ---- Connecting ---- */

static bool start_tls(ls_socket *self) {
  if (!self->tls) {
    self->tls = SSL_CTX_new(TLS_client_method());
    SSL_CTX_set_verify(self->tls, SSL_VERIFY_PEER, NULL);
    if (!(self->ca_file ? SSL_CTX_load_verify_file(self->tls, self->ca_file)
                        : SSL_CTX_set_default_verify_paths(self->tls))) {
      SSL_CTX_free(self->tls);
      self->tls = NULL;
      ERR_clear_error();
      return false;
    }
  }
  SSL *session;
  self->stream = BIO_push(BIO_new_ssl(self->tls, true), self->stream);
  BIO_get_ssl(self->stream, &session);
  SSL_set_mode(session, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
  SSL_set_tlsext_host_name(session, self->host);
  return SSL_set1_host(session, self->host);
}

static void on_watchdog(uv_timer_t *timer);

/* `error` is why the last address would not do. */
static void try_next_address(ls_socket *self, int error) {
  hang_up(self);
  while (self->untried) {
    const struct addrinfo *address = self->untried;
    self->untried = address->ai_next;
    int descriptor = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (descriptor < 0 ||
        (connect(descriptor, address->ai_addr, address->ai_addrlen) != 0 && errno != EINPROGRESS)) {
      error = errno;
      if (descriptor >= 0) close(descriptor);
      continue;
    }
    setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    self->stream = BIO_new_socket(descriptor, BIO_CLOSE);
    self->poll = ls_allocate(sizeof *self->poll);
    uv_poll_init(self->timer.loop, self->poll, descriptor);
    self->poll->data = self;
    self->heard_at = ls_clock();
    watch(self, UV_WRITABLE);
    uv_timer_start(&self->timer, on_watchdog, WATCHDOG_MS, WATCHDOG_MS);
    return;
  }
  lose(self, LS_DOWN, strerror(error));
}

static void on_ready(uv_poll_t *poll, int status, int events) {
  (void)events;
  ls_socket *self = poll->data;
  if (status < 0) self->watched = 0; /* libuv has stopped watching */
  if (!self->established) {
    int error = BIO_sock_error((int)BIO_get_fd(self->stream, NULL));
    if (error) {
      try_next_address(self, error);
      return;
    }
    if (self->uses_tls && !start_tls(self)) {
      lose(self, LS_DENIED, "the trusted certificates cannot be read");
      return;
    }
    self->established = true;
  }
  exchange(self);
}

/* The thread may have been busy for long, so it looks once more before it gives up. */
static void on_watchdog(uv_timer_t *timer) {
  ls_socket *self = timer->data;
  if (!self->established) {
    if (ls_clock() > self->heard_at + CONNECT_SECONDS) try_next_address(self, ETIMEDOUT);
  } else if (self->expects_data && !self->is_new_question &&
             ls_clock() > self->heard_at + self->timeout) {
    exchange(self);
    if (self->established && ls_clock() > self->heard_at + self->timeout) {
      lose(self, LS_DOWN, "it does not answer");
    }
  }
}

static void on_resolved(uv_getaddrinfo_t *lookup, int status, struct addrinfo *addresses) {
  ls_socket *self = lookup->data;
  uv_freeaddrinfo(self->addresses);
  self->addresses = self->untried = addresses;
  self->resolving = false;
  if (uv_is_closing((uv_handle_t *)&self->timer)) return;
  if (status < 0) lose(self, LS_DOWN, uv_strerror(status));
  if (status >= 0) try_next_address(self, EHOSTUNREACH);
}

static void resolve(uv_timer_t *timer) {
  ls_socket *self = timer->data;
  const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
  sigset_t before = ls_signals_block(); /* the first look-up starts libuv's threads */
  int status =
      uv_getaddrinfo(timer->loop, &self->lookup, on_resolved, self->host, self->service, &hints);
  ls_signals_restore(&before);
  self->resolving = status == 0;
  if (status < 0) lose(self, LS_DOWN, uv_strerror(status));
}

void ls_socket_connect(ls_socket *self, double delay) {
  hang_up(self);
  ls_arena_reset(&self->outgoing);
  self->written = 0;
  uv_update_time(self->timer.loop);
  if (!self->resolving) uv_timer_start(&self->timer, resolve, (uint64_t)(delay * 1000), 0);
}

void ls_socket_init(ls_socket *self, const ls_port *port, const ls_socket_options *options) {
  self->port = *port;
  self->host = ls_copy_string(options->host);
  self->service = ls_copy_string(options->port);
  self->ca_file = ls_copy_string(options->ca_file);
  self->timeout = options->timeout;
  self->uses_tls = options->tls;
  uv_timer_init(ls_loop_uv(port->loop), &self->timer);
  uv_prepare_init(ls_loop_uv(port->loop), &self->before_wait);
  self->timer.data = self->before_wait.data = self->lookup.data = self;
}

void ls_socket_free(ls_socket *self) {
  BIO_free_all(self->stream);
  SSL_CTX_free(self->tls);
  uv_freeaddrinfo(self->addresses);
  ls_arena_free(&self->outgoing);
  free(self->poll);
  free(self->host);
  free(self->service);
  free(self->ca_file);
}
