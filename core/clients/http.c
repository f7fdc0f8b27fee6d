/* HTTP calls on libcurl's multi interface, driven by the caller's loop. */
#include <curl/curl.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "base/arena.h"
#include "engine/loop.h"
#include "reader/inlet.h"

enum { MOST_CONNECTIONS = 16384, MOST_HEADER_BYTES = 256 << 10 };

typedef struct call {
  ls_http_reply reply;
  ls_http *owner;
  struct call *next_idle, *older;
  CURL *handle;
  struct curl_slist *request_headers;
  ls_arena headers, body;
  size_t most_bytes;
  ls_inlet *inlet;
  long inlet_status;
  size_t streamed;
  bool is_active;
  char problem[CURL_ERROR_SIZE];
} call;

typedef struct watch {
  uv_poll_t poll;
  ls_http *owner;
  curl_socket_t descriptor;
  struct watch *next, **link;
} watch;

struct ls_http {
  ls_port port;
  CURLM *multi;
  uv_timer_t timer;
  call *idle, *newest;
  watch *watches;
  bool freeing;
};

/* ---- The loop ---- */

static long status_of(const call *self) {
  long status = 0;
  curl_easy_getinfo(self->handle, CURLINFO_RESPONSE_CODE, &status);
  return status;
}

static void finish(call *done, CURLcode result) {
  curl_off_t retry_after = 0;
  done->is_active = false;
  curl_easy_getinfo(done->handle, CURLINFO_RETRY_AFTER, &retry_after);
  curl_multi_remove_handle(done->owner->multi, done->handle);
  const char *problem = done->problem[0] ? done->problem : curl_easy_strerror(result);
  done->reply = (ls_http_reply){
      .status = (int)status_of(done),
      .streamed = (double)done->streamed,
      .retry_after = (double)retry_after,
      .headers = ls_arena_close(&done->headers),
      .body = ls_arena_close(&done->body),
      .problem = result == CURLE_OK ? NULL : problem,
      .is_too_large = result == CURLE_WRITE_ERROR,
      .is_untrusted =
          result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_SSL_CACERT_BADFILE,
      .id = done->reply.id,
  };
  ls_port_send(&done->owner->port, LS_REPLIES, 0, &done->reply);
}

static void act(ls_http *self, curl_socket_t descriptor, int events) {
  int count;
  curl_multi_socket_action(self->multi, descriptor, events, &count);
  for (CURLMsg *message; (message = curl_multi_info_read(self->multi, &count));) {
    char *done;
    curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &done);
    finish((call *)done, message->data.result);
  }
}

static void on_ready(uv_poll_t *poll, int status, int events) {
  watch *ready = (watch *)poll;
  /* After an error, a read or a write tells curl which. */
  if (status < 0) events = UV_READABLE | UV_WRITABLE;
  act(ready->owner, ready->descriptor,
      (events & UV_READABLE ? CURL_CSELECT_IN : 0) | (events & UV_WRITABLE ? CURL_CSELECT_OUT : 0));
}

static void on_timer(uv_timer_t *timer) { act(timer->data, CURL_SOCKET_TIMEOUT, 0); }

static int set_timer(CURLM *multi, long milliseconds, void *opaque) {
  (void)multi;
  ls_http *self = opaque;
  if (self->freeing) return 0;
  if (milliseconds < 0) return uv_timer_stop(&self->timer);
  return uv_timer_start(&self->timer, on_timer, (uint64_t)milliseconds, 0);
}

static void free_watch(uv_handle_t *poll) { free(poll); }

static int set_watch(CURL *handle, curl_socket_t descriptor, int wanted, void *opaque,
                     void *known) {
  (void)handle;
  ls_http *self = opaque;
  watch *each = known;
  if (self->freeing || (wanted == CURL_POLL_REMOVE && !each)) return 0;
  if (wanted == CURL_POLL_REMOVE) {
    *each->link = each->next;
    if (each->next) each->next->link = each->link;
    uv_close((uv_handle_t *)&each->poll, free_watch);
    return 0;
  }
  if (!each) {
    each = ls_allocate(sizeof *each);
    *each = (watch){
        .owner = self, .descriptor = descriptor, .next = self->watches, .link = &self->watches};
    if (each->next) each->next->link = &each->next;
    self->watches = each;
    uv_poll_init(self->timer.loop, &each->poll, descriptor);
    curl_multi_assign(self->multi, descriptor, each);
  }
  return uv_poll_start(
      &each->poll,
      (wanted & CURL_POLL_IN ? UV_READABLE : 0) | (wanted & CURL_POLL_OUT ? UV_WRITABLE : 0),
      on_ready);
}

/* ---- Calls ---- */

static size_t gather(ls_arena *into, const char *data, size_t length, size_t most_bytes) {
  if (ls_arena_open_length(into) + length > most_bytes) return 0;
  ls_arena_put(into, data, length);
  return length;
}

static size_t take_body(char *data, size_t one, size_t length, void *opaque) {
  call *self = opaque;
  if (!self->inlet || status_of(self) != self->inlet_status)
    return gather(&self->body, data, one * length, self->most_bytes);
  if (!ls_inlet_put(self->inlet, data, one * length)) return CURL_WRITEFUNC_PAUSE;
  self->streamed += one * length;
  return one * length;
}

static size_t take_header(char *data, size_t one, size_t length, void *opaque) {
  call *self = opaque;
  if (length > 5 && memcmp(data, "HTTP/", 5) == 0) ls_arena_discard(&self->headers);
  return gather(&self->headers, data, one * length, MOST_HEADER_BYTES);
}

static int keep_from_children(void *unused, curl_socket_t descriptor, curlsocktype purpose) {
  (void)unused, (void)purpose;
  return fcntl(descriptor, F_SETFD, FD_CLOEXEC);
}

static call *new_call(ls_http *self) {
  call *added = ls_allocate(sizeof *added);
  *added = (call){.owner = self, .older = self->newest, .handle = curl_easy_init()};
  self->newest = added;
  CURL *handle = added->handle;
  curl_easy_setopt(handle, CURLOPT_PRIVATE, added);
  curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, added->problem);
  curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, take_body);
  curl_easy_setopt(handle, CURLOPT_WRITEDATA, added);
  curl_easy_setopt(handle, CURLOPT_HEADERFUNCTION, take_header);
  curl_easy_setopt(handle, CURLOPT_HEADERDATA, added);
  curl_easy_setopt(handle, CURLOPT_SOCKOPTFUNCTION, keep_from_children);
  curl_easy_setopt(handle, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(handle, CURLOPT_TCP_KEEPALIVE, 1L);
  return added;
}

static void set_trust(CURL *handle, const char *ca_file) {
  const curl_version_info_data *system = curl_version_info(CURLVERSION_NOW);
  curl_easy_setopt(handle, CURLOPT_CAINFO, ca_file ? ca_file : system->cainfo);
  curl_easy_setopt(handle, CURLOPT_CAPATH, ca_file ? NULL : system->capath);
}

/* A paused HTTP/2 stream would go on to buffer many megabytes. */
static void set_manner(CURL *handle, const ls_http_request *request) {
  bool streams = request->inlet != NULL;
  long milliseconds = (long)(request->timeout * 1000);
  curl_easy_setopt(handle, CURLOPT_TIMEOUT_MS, streams ? 0L : milliseconds);
  curl_easy_setopt(handle, CURLOPT_CONNECTTIMEOUT_MS, milliseconds);
  curl_easy_setopt(handle, CURLOPT_LOW_SPEED_LIMIT, (long)streams);
  curl_easy_setopt(handle, CURLOPT_LOW_SPEED_TIME, streams ? milliseconds / 1000 + 1 : 0L);
  curl_easy_setopt(handle, CURLOPT_BUFFERSIZE,
                   (long)(streams ? LS_LARGEST_PUT : CURL_MAX_WRITE_SIZE));
  curl_easy_setopt(handle, CURLOPT_HTTP_VERSION,
                   (long)(streams ? CURL_HTTP_VERSION_1_1 : CURL_HTTP_VERSION_NONE));
  curl_easy_setopt(handle, CURLOPT_PATH_AS_IS, (long)request->is_verbatim);
  curl_easy_setopt(handle, CURLOPT_ACCEPT_ENCODING, request->is_verbatim ? NULL : "");
  curl_easy_setopt(handle, CURLOPT_NOPROXY, request->skips_proxy ? "*" : NULL);
}

ls_http_reply *ls_http_start(ls_http *http, const ls_http_request *request, uint32_t id) {
  call *self = http->idle ? http->idle : new_call(http);
  http->idle = self->next_idle;
  self->reply.id = id;
  self->most_bytes = request->most_bytes;
  self->inlet = request->inlet;
  self->inlet_status = request->inlet_status;
  self->streamed = 0;
  self->is_active = true;
  self->problem[0] = '\0';
  const char *end = request->headers.data + request->headers.length;
  for (const char *line = request->headers.data; line < end; line += strlen(line) + 1) {
    self->request_headers = curl_slist_append(self->request_headers, line);
  }

  CURL *handle = self->handle;
  curl_easy_setopt(handle, CURLOPT_URL, request->url);
  curl_easy_setopt(handle, CURLOPT_HTTPHEADER, self->request_headers);
  set_manner(handle, request);
  curl_easy_setopt(handle, CURLOPT_HTTPGET, 1L);
  if (request->body.data) {
    curl_easy_setopt(handle, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->body.length);
    curl_easy_setopt(handle, CURLOPT_POSTFIELDS, request->body.data);
  }
  if (strcmp(request->method, "HEAD") == 0) curl_easy_setopt(handle, CURLOPT_NOBODY, 1L);
  curl_easy_setopt(handle, CURLOPT_CUSTOMREQUEST, request->method);
  if (strncasecmp(request->url, "https", 5) == 0) set_trust(handle, request->ca_file);
  curl_multi_add_handle(http->multi, handle);
  return &self->reply;
}

void ls_http_resume(ls_http_reply *reply) {
  call *self = (call *)reply;
  if (self->is_active) curl_easy_pause(self->handle, CURLPAUSE_CONT);
}

void ls_http_cancel(ls_http_reply *reply) {
  call *self = (call *)reply;
  if (self->is_active) finish(self, CURLE_ABORTED_BY_CALLBACK);
}

void ls_http_release(ls_http_reply *reply) {
  call *self = (call *)reply;
  curl_slist_free_all(self->request_headers);
  self->request_headers = NULL;
  ls_arena_reset(&self->headers);
  ls_arena_free(&self->body);
  self->next_idle = self->owner->idle;
  self->owner->idle = self;
}

/* ---- The client ---- */

static void free_client(void *object) {
  ls_http *self = object;
  self->freeing = true;
  for (call *each = self->newest, *older; each; each = older) {
    older = each->older;
    curl_easy_cleanup(each->handle);
    curl_slist_free_all(each->request_headers);
    ls_arena_free(&each->headers);
    ls_arena_free(&each->body);
    free(each);
  }
  curl_multi_cleanup(self->multi);
  for (watch *each = self->watches, *next; each; each = next) {
    next = each->next;
    free(each);
  }
  free(self);
}

/* Each call in flight needs a descriptor, and the usual soft limit is 1,024. */
static void prepare_process(void) {
  curl_global_init(CURL_GLOBAL_DEFAULT);
  struct rlimit limit;
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = LS_MAX(limit.rlim_cur, LS_MIN(limit.rlim_max, MOST_CONNECTIONS * 2));
  setrlimit(RLIMIT_NOFILE, &limit);
}

ls_http *ls_http_new(const ls_port *port) {
  static uv_once_t once = UV_ONCE_INIT;
  uv_once(&once, prepare_process);
  ls_http *self = ls_allocate(sizeof *self);
  *self = (ls_http){.port = *port, .multi = curl_multi_init()};
  uv_timer_init(ls_loop_uv(port->loop), &self->timer);
  self->timer.data = self;
  curl_multi_setopt(self->multi, CURLMOPT_SOCKETFUNCTION, set_watch);
  curl_multi_setopt(self->multi, CURLMOPT_SOCKETDATA, self);
  curl_multi_setopt(self->multi, CURLMOPT_TIMERFUNCTION, set_timer);
  curl_multi_setopt(self->multi, CURLMOPT_TIMERDATA, self);
  curl_multi_setopt(self->multi, CURLMOPT_MAXCONNECTS, (long)MOST_CONNECTIONS);
  ls_loop_own(port->loop, free_client, self);
  return self;
}
