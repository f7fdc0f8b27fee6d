/* Loops: how threads talk. */
#pragma once

#include "ffi/base.h"

typedef struct ls_loop ls_loop;

/* The address of one channel of one loop. Token 0 is the loop's own inbox. */
typedef struct {
  ls_loop *loop;
  uint32_t token;
} ls_port;

typedef enum {
  LS_BATCH,     /* from a source: `pointer` is a batch, now the receiver's */
  LS_RETURNED,  /* from a source: the same, for the undelivered rest of a batch that it had sent */
  LS_IDLE,      /* from a source: all that was begun on lane `value` has its verdict, or is back */
  LS_STALLED,   /* from a source: lane `value` waits for the budget */
  LS_REVOKED,   /* from a source: lane `value` is going to another reader */
  LS_CAUGHT_UP, /* from a source: it has sent all that was there when it was asked */
  LS_ENDED,     /* from a source or a worker: `value` is its outcome */
  LS_ROOM,      /* a source may read again, or a sink takes more */
  LS_FAILED,    /* from a sink: `value` is an errno */
  LS_REFUSAL,   /* from a sink: `pointer` is a batch of failed records, now the receiver's */
  LS_NOTICE,    /* `value` is an ls_notice, and `pointer` its text, to be freed */
  LS_REPLIES,   /* from a client: there are replies to take */
  LS_REQUEST,   /* from a server: `pointer` is a request, to be answered */
  LS_CLOSED,    /* from a source or a sink: it is done with the outside world */
  LS_SETTLED,   /* a ticket: `value` is 1 if all of it was delivered */
  LS_SIGNAL,    /* `value` is the signal's number */
  LS_DRAIN,     /* to a worker: stop reading, finish, end */
  LS_RELOAD,    /* to a worker: load the script again */
  LS_RUNNING,   /* from a worker: its script has loaded; `pointer` is null, or JSON to be freed */
  LS_PARTIAL,   /* from a worker: `pointer` is an unfinished file's path, to be freed */
  LS_WORK,      /* to a worker: run stage `value` over the cursor in `pointer` */
  LS_WORK_DONE  /* from a worker: the cursor in `pointer` is back */
} ls_event_kind;

/* What a connector or a client says about its server. */
typedef enum {
  LS_DETAIL, /* for the debug log */
  LS_WARNING,
  LS_UP,      /* it serves */
  LS_DOWN,    /* it does not, and is tried again */
  LS_DENIED,  /* it rejects our settings or credentials, and is tried again */
  LS_HOPELESS /* the job must fail */
} ls_notice;

typedef struct {
  uint32_t token;
  int32_t kind;
  int32_t value;
  void *pointer;
} ls_event;

/* Any thread. */
void ls_port_send(const ls_port *port, int kind, int value, void *pointer);
/* Runs the loop until an event is queued or `seconds` pass; negative waits without limit. */
void ls_loop_wait(ls_loop *loop, double seconds);
/* The next queued event, valid until the next call, or null. */
const ls_event *ls_loop_next(ls_loop *loop);
/* Turns SIGINT, SIGTERM and SIGHUP into events in the loop's inbox. */
void ls_loop_catch_signals(ls_loop *loop);
