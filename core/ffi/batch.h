/* Records and batches. */
#pragma once

#include "ffi/job.h"

typedef enum {
  LS_JSON,             /* one JSON value */
  LS_TEXT,             /* a string, as its bytes */
  LS_RAW,              /* as a broker gave it: JSON, but only if a step needs it to be */
  LS_TOMBSTONE,        /* a key without a value; its bytes are "null" */
  LS_JSON_RUN,         /* any number of JSON values; a cursor makes records of them */
  LS_JSON_RUN_OF_LISTS /* the same, where a top-level array stands for its elements */
} ls_record_kind;

/* LS_ABSORBED marks a part that a step has taken out of its list. It is done when the list is. */
typedef enum { LS_DECODE, LS_REJECTED, LS_ERROR, LS_REFUSED, LS_ABSORBED } ls_failure_kind;

typedef struct {
  ls_slice message;
  ls_slice where;
  uint32_t step; /* the plan's number for the step; 0 for the source */
  uint8_t kind;
  bool truncated; /* the record holds only the start of the message */
  bool late;      /* a sink's server refused it, after it had passed the handlers */
} ls_failure;

typedef struct ls_record ls_record;

/* What travels beside a value. Never changed once a record points to it, so records share one. */
typedef struct {
  ls_slice path, entry, topic;
  ls_slice key, headers, meta;
  ls_slice destination; /* the topic that a sink sends it to, instead of its own */
  double time;
  double offset; /* in the partition of `topic` */
  int32_t partition;
  uint32_t attempt;
  uint32_t retried_by; /* the retry that last ran it, and how many tries it has had there */
  uint32_t tries;
  uint32_t caught_by;  /* a catch below its sink made it, so only later handlers may take it */
  uint32_t retry_slot; /* where a retry puts what comes of this message */
  uint32_t passed;     /* a retried message has come through the steps before this one */
  uint32_t rail;       /* of a list, from 1; else 0 */
  uint32_t part_count;
  const ls_record *parts; /* the messages that a `batch` step gathered into this one */
} ls_envelope;

/* One message. All that it points to lives as long as its batch. */
struct ls_record {
  const char *data;
  uint32_t length;
  uint16_t route; /* which way it came through merges, counted from its origin */
  uint8_t kind;
  bool gathered; /* it is the list of its envelope's parts, which fail when it does */
  double line;
  double serial;  /* names the source message among those in flight */
  uint64_t piece; /* which of the results of that one it is, by its places in flat_maps */
  uint32_t entry; /* tells apart what came of that one and then entered later guarded steps */
  const ls_envelope *envelope;
  const ls_record *origin;   /* as it entered the guarded steps; null if it is that still */
  const ls_failure *failure; /* a failed record keeps its place until a handler takes it */
};

typedef enum { LS_DATA, LS_FLUSH, LS_END } ls_batch_mark;

/* How far a watch follows a batch: to its end, past the retries that guard it, or past all
 * handlers. */
typedef enum { LS_UNTIL_DELIVERED, LS_UNTIL_RETRIED, LS_UNTIL_HANDLED } ls_watch;

/* Records, the memory behind them, and the tickets of the source batches they came from. Whoever
 * is handed a batch passes it on, settles it or abandons it, exactly once. */
typedef struct {
  ls_record *records;
  uint32_t count;
  uint32_t failures;
  uint32_t lane;   /* batches of one lane keep their order */
  bool is_checked; /* its source knows each record to be JSON, as a cursor would leave it */
  uint8_t mark;    /* LS_FLUSH and LS_END are empty batches that tell stages to let go */
} ls_batch;

/* `job` is the budget to charge, or null. */
ls_batch *ls_batch_new(ls_job *job, uint32_t lane);
/* An empty batch that may point into `parent`, and shares its tickets. */
ls_batch *ls_batch_derive(ls_batch *parent);
/* The same, without the tickets that ls_batch_watch added. */
ls_batch *ls_batch_derive_unwatched(ls_batch *parent);
/* Keeps the records of `batch` readable, whatever its verdict, until the result is settled. */
ls_batch *ls_batch_pin(ls_batch *batch);
/* Adds an owner: the batch must now be settled or abandoned once more. */
void ls_batch_share(ls_batch *batch);
/* Makes `batch` hold the tickets of `other`, but none of its memory. */
void ls_batch_hold_tickets(ls_batch *batch, const ls_batch *other);
/* Sends LS_SETTLED to `port` once all that is made from `batch` has a verdict, or has let go. */
void ls_batch_watch(ls_batch *batch, const ls_port *port, ls_watch until);
/* Takes over a batch, and returns one like it without the watches that end by `reached`. */
ls_batch *ls_batch_let_go(ls_batch *batch, ls_watch reached);
/* Notes that its records may owe something to messages that they do not name. */
void ls_batch_mix(ls_batch *batch);
/* Moves the records and memory of `other`, which nothing else uses, to the end of `batch`, and
 * settles it. `batch` must hold its tickets already. */
void ls_batch_absorb(ls_batch *batch, ls_batch *other);
/* The lane of the source message that one of its records came of. */
uint32_t ls_batch_lane_of(const ls_batch *batch, const ls_record *record);
/* The bytes of the batch's records. */
size_t ls_batch_length(const ls_batch *batch);
/* The batch is delivered, dropped on purpose, or lives on in others. */
void ls_batch_settle(ls_batch *batch);
/* The records from `first` on will not be delivered: no source commits past them. */
void ls_batch_abandon(ls_batch *batch, uint32_t first);
/* The same for the sources on these lanes. To the others the batch is dropped on purpose. */
void ls_batch_abandon_for(ls_batch *batch, uint32_t first, const uint32_t *lanes, uint32_t count);

/* Adds copies of `records` and of all that they point to. */
void ls_batch_adopt(ls_batch *batch, const ls_record *records, uint32_t count);
/* These return the new record, which may be changed until the next is added. */
/* Adds `record` without copying what it points to. */
ls_record *ls_batch_add(ls_batch *batch, const ls_record *record);
/* Adds a record like `model` (null for a fresh message) with a copy of other bytes. */
ls_record *ls_batch_add_value(ls_batch *batch, const ls_record *model, int kind, const char *data,
                              uint32_t length);
/* Adds `record` as failed. */
ls_record *ls_batch_add_failure(ls_batch *batch, const ls_record *record,
                                const ls_failure *failure);
/* Has one of its records fail, and keeps a copy of just its start, if it is larger than
 * `max_message`. */
void ls_batch_limit_record(ls_batch *batch, ls_record *record, uint32_t max_message);
/* Adds one JSON list of the healthy records among `parts`, which must outlive the batch.
 * Returns null if there are none. */
ls_record *ls_batch_gather(ls_batch *batch, const ls_record *parts, uint32_t count, uint32_t rail);

/* Memory that lives as long as the batch. */
ls_envelope *ls_batch_envelope(ls_batch *batch, const ls_envelope *model);
void ls_batch_store(ls_batch *batch, ls_slice *into, const char *data, uint32_t length);
const ls_record *ls_batch_store_records(ls_batch *batch, const ls_record *records, uint32_t count);
