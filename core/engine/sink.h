/* What every sink shares: back pressure and verdicts. A connector embeds an ls_sink in its
 * own allocation, and calls ls_sink_done once for each delivery that it is given. */
#pragma once

#include "engine/job.h"

typedef struct ls_delivery {
  struct ls_delivery *next; /* the connector's */
  ls_batch *batch;
  ls_counter *delivered;
  uint32_t messages;
  size_t weight;
} ls_delivery;

typedef struct {
  /* These are called by the job's first worker, and must not block. `flush` and `give_up` may be
   * null. */
  void (*write)(ls_sink *sink, ls_delivery *delivery);
  void (*flush)(ls_sink *sink);
  void (*give_up)(ls_sink *sink);
  void (*close)(ls_sink *sink);
  /* After LS_CLOSED. */
  void (*free)(ls_sink *sink);
  size_t window; /* the bytes that may wait in it */
} ls_sink_type;

struct ls_sink {
  const ls_sink_type *type;
  ls_port port;
  atomic_size_t waiting;
};

void ls_sink_init(ls_sink *sink, const ls_sink_type *type, ls_job *job, const ls_port *port);
/* Gives the batch its verdict, and frees the delivery. Any thread. */
void ls_sink_done(ls_sink *sink, ls_delivery *delivery, bool delivered);
