/* A client's connection, plain or TLS, on one loop and for its thread only. */
#pragma once

#include <openssl/ssl.h>

#include "base/arena.h"
#include "engine/loop.h"

typedef struct ls_socket ls_socket;

/* A client embeds one first in its own allocation. */
struct ls_socket {
  /* The client's. `received` returns null, or why the connection must be dropped. */
  const char *(*received)(ls_socket *socket, const char *data, size_t length);
  bool expects_data; /* silence is then an outage */

  ls_port port; /* gets LS_DOWN or LS_DENIED when the connection is lost */
  char *host, *service, *ca_file;
  double timeout, heard_at;
  bool uses_tls, resolving, established;
  bool is_new_question; /* the silence counts from when it leaves */
  uv_timer_t timer;
  uv_prepare_t before_wait;
  uv_getaddrinfo_t lookup;
  struct addrinfo *addresses, *untried;
  uv_poll_t *poll;
  int watched; /* its events */
  SSL_CTX *tls;
  BIO *stream;
  ls_arena outgoing; /* its open piece */
  size_t written;
};

void ls_socket_init(ls_socket *socket, const ls_port *port, const ls_socket_options *options);
/* Drops the connection and what was not sent, and connects after `delay` seconds. */
void ls_socket_connect(ls_socket *socket, double delay);
/* The bytes leave before the loop next waits. */
void ls_socket_write(ls_socket *socket, const char *data, size_t length);
/* After the loop has closed its handles. */
void ls_socket_free(ls_socket *socket);
