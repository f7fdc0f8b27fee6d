/* Everything that Lua calls through the FFI. The build turns this file into the cdef by dropping
 * its preprocessor lines, so it holds only plain declarations. No function here calls into Lua.
 * Text arguments are copied unless a comment says otherwise. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct ls_cache ls_cache;
typedef struct ls_change ls_change;
typedef struct ls_csv_writer ls_csv_writer;
typedef struct ls_http ls_http;
typedef struct ls_inlet ls_inlet;
typedef struct ls_job ls_job;
typedef struct ls_loop ls_loop;
typedef struct ls_reader ls_reader;
typedef struct ls_redis ls_redis;
typedef struct ls_server ls_server;
typedef struct ls_sink ls_sink;
typedef struct ls_source ls_source;
typedef struct ls_store ls_store;
typedef struct ls_tracker ls_tracker;
typedef struct ls_view ls_view;

enum { LS_MAX_DEPTH = 512, LS_MAX_FIELDS = 64 };

/* Borrowed bytes. A null `data` means absent, which differs from empty. */
typedef struct {
  const char *data;
  uint32_t length;
} ls_slice;

/* ---- Loops: how threads talk ---------------------------------------------------------------- */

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

/* ---- Jobs and workers ----------------------------------------------------------------------- */

/* What a worker is doing. It writes this without locks, and others may get a stale copy. */
typedef struct {
  uint32_t step; /* the plan's number for it; 0 between steps */
  double beat;   /* grows with each message */
} ls_activity;

/* What a Lua state is told about itself. */
typedef struct {
  ls_activity activity;
  ls_job *job; /* null in the control state */
  ls_loop *loop;
  ls_port parent;
  ls_slice argument;
  bool is_agent; /* it runs no user code, so the job's memory cap is not for it */
} ls_context;

ls_job *ls_job_new(void);
void ls_job_set_budget(ls_job *job, double bytes);
bool ls_job_is_over_budget(ls_job *job);
double ls_job_bytes_in_flight(ls_job *job);
/* Limits what the job's Lua states and memory caches hold. Before its first worker. */
void ls_job_cap_memory(ls_job *job, double bytes);
/* Asks the job's scripts to stop running. Any thread. */
void ls_job_interrupt(ls_job *job);
typedef enum { LS_NO_ALARM, LS_INTERRUPTED, LS_OVER_CAP } ls_alarm;
int ls_job_alarm(ls_job *job);
/* Starts a thread with a Lua state that runs `luastream.worker`, and returns its loop. */
ls_loop *ls_job_add_worker(ls_job *job, const ls_port *parent, const char *argument,
                           uint32_t length);
/* Frees a worker that has sent LS_ENDED. */
void ls_job_remove_worker(ls_job *job, ls_loop *loop);
/* Copies what the nth worker is doing. Returns false past the last. */
bool ls_job_activity(ls_job *job, uint32_t n, ls_activity *into);
/* The number of source batches that have no verdict yet. */
uint32_t ls_job_unsettled(ls_job *job);
/* Frees the sources and sinks, which must all have ended or closed. */
void ls_job_free_connectors(ls_job *job);
/* The same for one sink, agent or Kafka consumer. */
void ls_job_free_connector(ls_job *job, void *connector);
/* And for the sources that send to `port`, whose lanes must be idle. */
void ls_job_free_sources(ls_job *job, const ls_port *port);
/* Waits for the workers to end, then frees the job with its sources, sinks, caches and counters. */
void ls_job_free(ls_job *job);

/* Counters are shared by the job's threads and live as long as it does. */
typedef struct ls_counter ls_counter;
ls_counter *ls_job_counter(ls_job *job, const char *name);
/* The name of the nth counter made, or null past the last. */
const char *ls_job_counter_name(ls_job *job, uint32_t n);
/* Returns the new total. */
double ls_counter_add(ls_counter *counter, double amount);
void ls_counter_set(ls_counter *counter, double total);

/* ---- Records and batches -------------------------------------------------------------------- */

typedef enum {
  LS_JSON,             /* one JSON value */
  LS_TEXT,             /* a string, as its bytes */
  LS_RAW,              /* as a broker gave it: JSON, but only if a step needs it to be */
  LS_TOMBSTONE,        /* a key without a value; its bytes are "null" */
  LS_JSON_RUN,         /* any number of JSON values; a cursor makes records of them */
  LS_JSON_RUN_OF_LISTS /* the same, where a top-level array stands for its elements */
} ls_record_kind;

/* The last is only for a part that a step has taken out of its list, and that is done when that is.
 */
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
/* Adds one JSON list of the healthy records among `parts`, which must outlive the batch.
 * Returns null if there are none. */
ls_record *ls_batch_gather(ls_batch *batch, const ls_record *parts, uint32_t count, uint32_t rail);

/* Memory that lives as long as the batch. */
ls_envelope *ls_batch_envelope(ls_batch *batch, const ls_envelope *model);
void ls_batch_store(ls_batch *batch, ls_slice *into, const char *data, uint32_t length);
const ls_record *ls_batch_store_records(ls_batch *batch, const ls_record *records, uint32_t count);

/* ---- Trackers ------------------------------------------------------------------------------- */

/* Follows the batches of one ordered source, numbered from 0, which may finish in any order.
 * One thread only. */
ls_tracker *ls_tracker_new(void);
/* Returns true, and sets `*committable`, when the finished prefix has grown. A batch of another
 * epoch is ignored. */
bool ls_tracker_finish(ls_tracker *tracker, uint32_t epoch, uint64_t sequence, int64_t position,
                       int64_t *committable);
/* Forgets every batch and numbers from 0 again. Returns the new epoch; the first is 0. */
uint32_t ls_tracker_restart(ls_tracker *tracker);
void ls_tracker_free(ls_tracker *tracker);

/* ---- Cursors: one stage's walk over one batch ----------------------------------------------- */

typedef enum {
  LS_ABSENT,
  LS_NULL,
  LS_FALSE,
  LS_TRUE,
  LS_NUMBER,
  LS_STRING,
  LS_BIG_INTEGER,
  LS_ARRAY,
  LS_OBJECT,
  LS_NO_VALUE /* a tombstone */
} ls_value_type;

/* One step of a path that a stage uses. Field 0 is the document; a field's children are
 * consecutive, in the order of their names. */
typedef struct {
  ls_slice name;
  uint8_t parent, first_child, child_count;
  bool read; /* false if the stage only assigns to it */
} ls_field;

/* A field's value in the current record. */
typedef struct {
  double number;
  ls_slice text; /* valid until the cursor moves */
  uint32_t node;
  uint8_t type;
} ls_slot;

typedef struct {
  ls_batch *in, *out;
  const ls_field *fields; /* borrowed, and set by the state that is about to move the cursor */
  uint32_t field_count;
  uint32_t max_message;
  bool guarded;                /* a handler may ask for the origins of what comes out */
  bool stop_at_failure;        /* pause after each failed record */
  bool skims;                  /* nothing looks at the doc, so LS_RAW records are not parsed */
  uint32_t visited;            /* messages seen so far, failed ones included */
  uint32_t consumed;           /* the stage's own count */
  ls_record record;            /* the current one */
  const ls_envelope *envelope; /* what its results carry */
  ls_slice note;               /* the stage's own, from the thread that moved it */
  ls_slot slots[LS_MAX_FIELDS];
} ls_cursor;

/* Borrows `in`, which may be null for a cursor that is only used with ls_cursor_visit. */
ls_cursor *ls_cursor_new(ls_batch *in, uint32_t max_message);
void ls_cursor_free(ls_cursor *cursor);
/* Borrows `in` instead, to walk over just one of its records. */
void ls_cursor_aim(ls_cursor *cursor, ls_batch *in, uint32_t position);
/* Moves to the next healthy record and fills the slots; failed ones go to `out` on the way.
 * Returns false at the end, and also to pause: give it a new `out`, and it goes on. */
bool ls_cursor_next(ls_cursor *cursor);
bool ls_cursor_has_more(ls_cursor *cursor);
/* The position in `in` of the first record that the cursor is not done with. */
uint32_t ls_cursor_position(ls_cursor *cursor);
/* Makes `record` the current one. Returns false if it is no readable value. */
bool ls_cursor_visit(ls_cursor *cursor, const ls_record *record);
/* Gives its results an envelope of their own, with this key; null for none. */
void ls_cursor_rekey(ls_cursor *cursor, const char *key, uint32_t length);
/* Each of these adds a result for the current record to `out`. */
void ls_cursor_keep(ls_cursor *cursor);
void ls_cursor_fail(ls_cursor *cursor, const ls_failure *failure);
/* The record with the changes below. Returns null, or why it cannot be added. */
const ls_slice *ls_cursor_splice(ls_cursor *cursor);

/* Write a result piece by piece, for encoders that know its shape. `prefix` is JSON text to go
 * before the value; a comma goes after it. Those that can fail return false. */
void ls_cursor_put_json(ls_cursor *cursor, const char *json, uint32_t length);
bool ls_cursor_put_number(ls_cursor *cursor, const char *prefix, uint32_t prefix_length,
                          double number);
bool ls_cursor_put_string(ls_cursor *cursor, const char *prefix, uint32_t prefix_length,
                          const char *data, uint32_t length);
/* Ends an object or a list inside the result. */
void ls_cursor_put_end(ls_cursor *cursor, char closer);
/* Ends the outermost object and adds the result, if `keep` and it is not too large. Else drops it.
 */
bool ls_cursor_put_last(ls_cursor *cursor, bool keep);

/* Changes to a field of the current record, whose parent must be an object there. */
void ls_cursor_remove(ls_cursor *cursor, uint32_t field);
/* Returns false for a new number that JSON cannot hold. */
bool ls_cursor_set_number(ls_cursor *cursor, uint32_t field, double number);
void ls_cursor_set_string(ls_cursor *cursor, uint32_t field, const char *data, uint32_t length);
void ls_cursor_set_json(ls_cursor *cursor, uint32_t field, const char *json, uint32_t length);

/* How many bytes that were not UTF-8 this thread has replaced since the last call. */
uint32_t ls_json_take_repairs(void);
/* The length of the longest prefix that is UTF-8. */
uint32_t ls_utf8_prefix(const char *data, uint32_t length);

/* ---- Readers: bytes to batches -------------------------------------------------------------- */

typedef enum { LS_BY_NAME, LS_AS_JSON, LS_AS_CSV, LS_AS_TEXT, LS_AS_BYTES } ls_format;
typedef enum { LS_SPLIT_BY_NAME, LS_SPLIT_NEVER, LS_SPLIT_ALWAYS } ls_split_arrays;

typedef struct {
  uint32_t max_message;
  uint32_t batch_bytes; /* for smaller batches than the usual; else 0 */
  uint32_t header_line; /* CSV; 0 finds it */
  uint8_t format;
  uint8_t split_arrays;
  char separator;    /* CSV; 0 finds it */
  char encoding[32]; /* an iconv name; empty for UTF-8 */
} ls_read_options;

bool ls_encoding_exists(const char *name);
/* Reads the files in order; "-" is standard input. */
ls_reader *ls_reader_of_files(ls_job *job, const ls_read_options *options, const char **paths,
                              uint32_t count);
/* Reads the bytes of `record`, which must outlive the reader and its batches. Those derive from
 * `parent`. */
ls_reader *ls_reader_of_record(ls_batch *parent, const ls_read_options *options,
                               const ls_record *record);
/* Blocks for the next batch; null at the end. What cannot be read comes as failed records. */
ls_batch *ls_reader_next(ls_reader *reader);
/* Of the CSV content read last: its separator, and its nth column as a JSON key, or null. */
char ls_reader_separator(const ls_reader *reader);
const ls_slice *ls_reader_column(const ls_reader *reader, uint32_t n);
void ls_reader_free(ls_reader *reader);

/* ---- Sources -------------------------------------------------------------------------------- */

/* How a source ended. */
typedef enum { LS_EXHAUSTED, LS_STOPPED, LS_STOPPED_MID_MESSAGE } ls_source_outcome;

/* Sources belong to the job. Each sends LS_BATCH and LS_STALLED to `port`, then LS_ENDED. */
/* Reads on a thread of its own, and owns `reader`. */
ls_source *ls_file_source(ls_job *job, const ls_port *port, uint32_t lane, ls_reader *reader);
/* A source that its caller feeds. After ls_source_admit said no, LS_ROOM comes to `feeder`; so
 * does LS_SETTLED, with the position as its `value`, whenever one may be committed. */
ls_source *ls_fed_source(ls_job *job, const ls_port *port, uint32_t lane, const ls_port *feeder);

/* The same, where each record's offset is its position. */
ls_source *ls_offset_source(ls_job *job, const ls_port *port, uint32_t lane, const ls_port *feeder);
/* Before its first batch: has the store keep its position, as for a stream. Returns that position,
 * or -1 if there is none or it sets `*problem`, to be freed. */
double ls_fed_source_place(ls_source *source, ls_view *view, const char *input, const char *group,
                           const char *folds, char **problem);
/* Before its first batch too: says where it begins. */
void ls_fed_source_move(ls_source *source, double position);
/* The position before which all is delivered, or -1. */
double ls_fed_source_done(ls_source *source);

/* Whether the source may read another batch now. If not, it is resumed when it may. */
bool ls_source_admit(ls_source *source);
/* Gives `batch` a ticket and sends it on. `position` is where the source stands after it. */
void ls_source_deliver(ls_source *source, ls_batch *batch, int64_t position);
void ls_source_end(ls_source *source, int outcome);
/* The receiver has begun on a batch, so its source may read further ahead. */
void ls_source_taken(ls_batch *batch);
/* Has LS_RETURNED bring back whatever of this batch, just taken, is abandoned. Until its verdict it
 * then stays in memory. */
void ls_source_insure(ls_batch *batch);
/* Asks for LS_IDLE. Until then, what is abandoned of the lane comes back as LS_RETURNED, unless it
 * has been copied out of its source's batch. Returns false if no source has that lane. */
bool ls_job_await_lane(ls_job *job, uint32_t lane);
typedef struct {
  uint32_t number;
  bool is_busy; /* it has batches without a verdict */
} ls_lane;
/* Those of the sources that send to `port`. Returns how many there are, which may exceed `room`. */
uint32_t ls_job_lanes(ls_job *job, const ls_port *port, ls_lane *lanes, uint32_t room);
/* Asks for the end. Safe to repeat. */
void ls_source_stop(ls_source *source);

/* ---- Sinks ---------------------------------------------------------------------------------- */

typedef enum { LS_PLAIN, LS_GZIP, LS_ZSTD } ls_compression;

typedef struct {
  int descriptor; /* the sink's from now on */
  uint8_t compression;
  bool newlines;   /* end each record with one */
  bool mends_line; /* begin with one too, for a file whose last line is unfinished */
  bool sync_each;  /* sync before settling */
  bool sync_close; /* nobody reads it before its end, so write in whole blocks and sync then */
} ls_file_sink_options;

/* Sinks belong to the job. `delivered` counts their settled records. */
ls_sink *ls_file_sink(ls_job *job, const ls_port *port, const ls_file_sink_options *options);
/* Takes `batch`, to settle once written or abandon after LS_FAILED, and adds `messages` to
 * `delivered` with it. Returns false if the caller should wait for LS_ROOM before the next. */
bool ls_sink_write(ls_sink *sink, ls_batch *batch, ls_counter *delivered, uint32_t messages);
/* Has what was written leave now, instead of waiting for more. */
void ls_sink_flush(ls_sink *sink);
/* Has it stop waiting for its server, and abandon all that it has or gets. */
void ls_sink_give_up(ls_sink *sink);
/* Finishes what was written, then sends LS_CLOSED. */
void ls_sink_close(ls_sink *sink);

/* `columns` are copied. With none, the first record to be checked gives them. Unless `selects`,
 * a field that is no column is refused. */
ls_csv_writer *ls_csv_writer_new(char separator, const char **columns, uint32_t count,
                                 bool selects);
/* Why the current record cannot be a row, valid until the next call, or null. */
const char *ls_csv_writer_check(ls_csv_writer *writer, ls_cursor *cursor);
/* Adds the row last checked to the cursor's `out`. */
void ls_csv_writer_row(ls_csv_writer *writer, ls_cursor *cursor);
/* Adds the header to `batch`. Returns false if the columns are not known yet. */
bool ls_csv_writer_header(ls_csv_writer *writer, ls_batch *batch);
void ls_csv_writer_free(ls_csv_writer *writer);

/* ---- Kafka ---------------------------------------------------------------------------------- */

/* `properties` are librdkafka's: names and values by turns, then null. Later ones win. */
typedef struct ls_kafka_consumer ls_kafka_consumer;

enum { LS_LATEST = -1, LS_EARLIEST = -2 };

typedef struct {
  const char **properties;
  const char **topics; /* ended by null */
  ls_store *store;     /* keeps its positions, if it feeds `folds` */
  const char *folds;   /* the names of their state, each ended by a newline */
  double start;        /* without a committed offset: epoch milliseconds, or one of the above */
  uint32_t max_message;
  uint32_t id;    /* a consumer without a group goes on where the job's last of this id ended */
  uint8_t kind;   /* of its records */
  bool commits;   /* it has a group */
  bool tells_lag; /* in the counters "luastream.lag GROUP/TOPIC/PARTITION"; NaN where it has none */
  bool until_end; /* it reads only what is there at its start, then sends LS_CAUGHT_UP */
} ls_kafka_source_options;

/* Why librdkafka rejects a property, to be freed; null if it takes it. */
char *ls_kafka_check_property(const char *name, const char *value);
/* librdkafka's own table of its properties, in Markdown, to be freed. */
char *ls_kafka_property_table(void);

/* Belongs to the job. It is a source for each partition, with a new lane for each assignment. */
ls_kafka_consumer *ls_kafka_source(ls_job *job, const ls_port *port,
                                   const ls_kafka_source_options *options);
/* Asks for LS_CAUGHT_UP. */
void ls_kafka_source_catch_up(ls_kafka_consumer *consumer);
/* Asks for LS_ENDED. LS_CLOSED follows once every batch has its verdict, and that is committed. */
void ls_kafka_source_stop(ls_kafka_consumer *consumer);

/* `topic` may be null if every record names its destination. With `by_tries`, a record's `tries`
 * choose its partition, so that a retry queue's long waits are not in front of its short ones. */
ls_sink *ls_kafka_sink(ls_job *job, const ls_port *port, const char **properties, const char *topic,
                       bool by_tries);
/* Takes over a batch, and returns one in which what Kafka cannot take has failed. */
ls_batch *ls_kafka_screen(ls_batch *batch, uint32_t most_bytes);

/* ---- The store ------------------------------------------------------------------------------ */

/* The process's one store of an absolute path, for any thread. Nothing is read or made yet. Without
 * a folder it is a scratch store for one thread, which commits at once and leaves nothing behind.
 */
ls_store *ls_store_open(const char *folder);
/* The last to close it waits for its changes. */
void ls_store_close(ls_store *store);
bool ls_store_exists(ls_store *store);
int ls_store_make_folder(ls_store *store);
/* Makes this process its one writer, creating it. Returns null, or why not, to be freed. */
char *ls_store_claim(ls_store *store);

/* Has LS_BATCH sent to `port` whenever a stream grows. The name is borrowed until ls_store_ignore.
 */
void ls_store_follow(ls_store *store, const ls_port *port, const char *stream);
void ls_store_ignore(ls_store *store, const ls_port *port);

/* A change of a claimed store is committed whole or not at all, after all that were submitted
 * before it. Its entries are written last. Times are epoch seconds, or infinite for none. */
ls_change *ls_change_new(ls_store *store);
/* Appends the healthy records, and creates the stream; `batch` may be null. The change's result is
 * the location of the first. */
void ls_change_append(ls_change *change, const char *stream, const ls_batch *batch);
/* Removes a stream's blocks before a location, its records from one on, or the stream. Its readers
 * must not be running for the last two, which take their positions back. */
void ls_change_trim(ls_change *change, const char *stream, double before);
void ls_change_cut(ls_change *change, const char *stream, double from);
void ls_change_drop(ls_change *change, const char *stream);
/* Removes a group's position in an input, with those of its folds. */
void ls_change_forget(ls_change *change, const char *input, const char *group);
/* Sets an entry. A null `value` removes it. */
void ls_change_put(ls_change *change, const char *space, const char *key, uint32_t key_length,
                   const char *value, uint32_t length, double expires, double due);
/* Has the change's one entry set only if it has no value. The result is 1 if it was, else 0. */
void ls_change_unless_there(ls_change *change);
void ls_change_clear(ls_change *change, const char *space);
/* LS_SETTLED brings it back, with the `value` 1 if it was committed. Free it then. */
void ls_change_submit(ls_change *change, const ls_port *port);
/* Submits it, blocks until it is back, and frees it. Returns whether it was committed. */
bool ls_change_finish(ls_change *change);
double ls_change_result(const ls_change *change);
void ls_change_free(ls_change *change);

/* What a view has found, valid until its next call. */
typedef struct {
  ls_slice name;      /* of a stream, space or input; an entry's key */
  ls_slice value;     /* an entry's; a position's group */
  double first, next; /* a stream's locations; `next` is also a position, or a count of entries */
  double bytes;
  double expires, due;
} ls_found;

/* Reads what is committed, on the caller's thread; nothing while there is no store. `port` may be
 * null, or gets the store's notices. */
ls_view *ls_view_new(ls_store *store, const ls_port *port);
/* Why it has failed, or null. A view that has failed finds nothing. */
const char *ls_view_problem(ls_view *view);
void ls_view_free(ls_view *view);
/* Adds about a batch of the records from the first location at or after `from`, and before `stop`.
 * Returns the location after them. */
double ls_view_read(ls_view *view, const char *stream, double from, double stop, ls_batch *batch);
/* These two return null if there is none. */
const ls_found *ls_view_stream(ls_view *view, const char *stream);
const ls_found *ls_view_entry(ls_view *view, const char *space, const char *key, uint32_t length);
/* These begin a listing. Read it to its end, or stop it, before any other call. */
void ls_view_streams(ls_view *view);
void ls_view_positions(ls_view *view);
void ls_view_spaces(ls_view *view);
/* Entries by their keys, from one on; and those that are due at some time, the earliest first. */
void ls_view_entries(ls_view *view, const char *space, const char *from, uint32_t length);
void ls_view_due(ls_view *view, const char *space);
const ls_found *ls_view_next(ls_view *view);
void ls_view_stop(ls_view *view);

/* One record with its key, headers and time, as bytes that live as long as `memory`; and back. */
const ls_slice *ls_record_pack(ls_batch *memory, const ls_record *record);
void ls_record_unpack(ls_batch *batch, const char *packed, uint32_t length);

/* ---- Streams, and exactly once -------------------------------------------------------------- */

typedef struct {
  const char *stream;
  const char *group; /* or null */
  const char *folds; /* as for Kafka */
  double start;      /* as for Kafka */
  double resumes_at; /* a location to take instead, or -1 */
  uint32_t max_message;
  uint8_t kind;
  bool until_end;
  bool consumes; /* what every group has passed is deleted */
} ls_stream_source_options;

/* It sends what a Kafka source does. With a group, the store must be claimed. */
ls_source *ls_stream_source(ls_job *job, const ls_port *port, uint32_t lane, ls_store *store,
                            const ls_stream_source_options *options);
void ls_stream_source_catch_up(ls_source *source);
/* After LS_CLOSED: the location before which all is delivered, or -1. */
double ls_stream_source_done(ls_source *source);

typedef struct {
  const char *stream;
  const char *ledger;    /* the owner of its receipts; null to append whatever comes */
  double seconds, bytes; /* its retention */
} ls_stream_sink_options;

ls_sink *ls_stream_sink(ls_job *job, const ls_port *port, ls_store *store,
                        const ls_stream_sink_options *options);

/* For the job's first worker. Takes over a batch, and returns it without the messages for which
 * `owner` has receipts. */
ls_batch *ls_batch_sieve(ls_batch *batch, const char *owner);
/* Gives `owner` receipts for the healthy records. They count at once. Those of a source whose
 * position is in the store also go into `change`, unless that is null. */
void ls_batch_sign(ls_batch *batch, const char *owner, ls_change *change);

/* A source for a fold's results. With a view, its position in `stream` is the store's, and what it
 * has passed is deleted. Returns null, and sets `*problem`, if it cannot. */
ls_source *ls_outbox(ls_job *job, const ls_port *port, uint32_t lane, ls_view *view,
                     const char *stream, char **problem);
/* Makes the healthy records, which have envelopes of their own, the outbox's next messages. */
void ls_outbox_issue(ls_source *outbox, ls_batch *batch, uint16_t route);
/* The position before which all is delivered. */
double ls_outbox_delivered(ls_source *outbox);
/* ---- Agents and objects --------------------------------------------------------------------- */

/* A connector's own thread, with a Lua state that runs `module` and no user code. It belongs to the
 * job. `port` is its parent, and gets LS_CLOSED when the module has returned. */
typedef struct ls_agent ls_agent;
ls_agent *ls_agent_start(ls_job *job, const ls_port *port, const char *module, const char *argument,
                         uint32_t length);
/* Sends LS_DRAIN to its inbox. */
void ls_agent_stop(ls_agent *agent);

/* A batch that was written to an agent's sink. The agent adds `messages` to `delivered` itself. */
typedef struct {
  ls_batch *batch;
  ls_counter *delivered;
  uint32_t messages;
  ls_sink *sink;
  void *delivery;
} ls_parcel;

/* An agent as a sink. Its inbox gets LS_BATCH with a parcel, LS_STALLED for a flush, LS_REVOKED to
 * give up, and LS_DRAIN to close. */
ls_sink *ls_agent_sink(ls_job *job, const ls_port *port, const char *module, const char *argument,
                       uint32_t length);
/* Frees a parcel, and settles or abandons its batch. */
void ls_parcel_done(ls_parcel *parcel, bool is_taken);

typedef struct {
  uint32_t batches;
  bool is_finished; /* it was not stopped before its end */
  bool is_whole;    /* its records, failed ones too, hold all of its content */
} ls_object_outcome;

/* A source that reads one object at a time, for the thread of `feeder` only. That gets LS_ROOM from
 * the inlet, LS_ENDED with each object's outcome, and LS_SETTLED with each batch's ticket. */
typedef struct ls_object_source ls_object_source;
ls_object_source *ls_object_source_new(ls_job *job, const ls_port *port, const ls_port *feeder,
                                       const ls_read_options *options);
/* Begins an object, whose bytes go into the result. */
ls_inlet *ls_object_source_read(ls_object_source *source, int64_t id, const char *path);
/* No more bytes come. With a `problem`, the object fails there. */
void ls_inlet_end(ls_inlet *inlet, const char *problem);
/* Takes over a batch, and sends it as if it were an object's only one. */
void ls_object_source_give(ls_object_source *source, int64_t id, ls_batch *batch);
/* Whether only the start of one of its messages was kept, as of one that is too large. */
bool ls_ticket_has_cut(const void *ticket);
/* Takes a ticket, and returns the id of its object. */
double ls_object_source_finish(void *ticket);
/* Ends the object at hand soon. No other may follow. */
void ls_object_source_stop(ls_object_source *source);
/* Ends its thread, after the last object's LS_ENDED. The job frees the rest. */
void ls_object_source_close(ls_object_source *source);

/* Streaming gzip and zstd. `compression` is LS_GZIP or LS_ZSTD. */
typedef struct ls_compressor ls_compressor;
ls_compressor *ls_compressor_new(int compression);
/* What it can give of the compressed form, valid until the next call. With `finish`, that ends a
 * whole member or frame, and further input starts another. */
const ls_slice *ls_compress(ls_compressor *compressor, const char *data, size_t length,
                            bool finish);
void ls_compressor_free(ls_compressor *compressor);

/* The text of an XML document, with each tag as NUL, `<` or `>`, its name and NUL. Free it. It is
 * empty if that is no XML. */
char *ls_xml_flatten(const char *text, uint32_t length, size_t *flat_length);

/* ---- Redis ---------------------------------------------------------------------------------- */

typedef struct {
  const char *host, *port;
  const char *ca_file; /* null for the system's certificates */
  double timeout;      /* the longest silence while a reply is due */
  bool tls;
} ls_socket_options;

/* One part of a reply. An array's `length` elements follow it. */
typedef struct {
  const char *data; /* a string, or an integer's digits */
  uint32_t length;
  uint8_t type; /* LS_NULL, LS_NUMBER, LS_STRING, LS_ARRAY, or LS_ABSENT for an error */
} ls_redis_part;

/* A connection on the loop of `port`, for that loop's thread only. It sends LS_REPLIES, and LS_DOWN
 * or LS_DENIED when it is lost, with all that was unanswered. The loop frees it. */
ls_redis *ls_redis_new(const ls_port *port, const ls_socket_options *options);
/* Drops any connection, and makes a new one after `delay` seconds. */
void ls_redis_connect(ls_redis *redis, double delay);
/* Queues `count` commands in RESP. They leave before the loop next waits. */
void ls_redis_send(ls_redis *redis, const char *commands, uint32_t length, uint32_t count);
/* The next reply, valid until the next call, or null. */
const ls_redis_part *ls_redis_next(ls_redis *redis);

/* ---- HTTP ----------------------------------------------------------------------------------- */

typedef struct {
  const char *method, *url;
  const char *ca_file; /* null for the system's certificates */
  ls_slice headers;    /* lines, each ended by a NUL */
  ls_slice body;       /* borrowed until the reply */
  double timeout;
  uint32_t most_bytes; /* of the reply's body */
  bool is_verbatim;    /* the path goes as it is, and the body comes as it is stored */
  bool skips_proxy;
  /* The body of a reply with `inlet_status` goes there, and `timeout` is the longest silence. */
  ls_inlet *inlet;
  int inlet_status;
} ls_http_request;

typedef struct {
  uint32_t id;
  int status;
  const char *problem; /* why there is no whole reply, or null */
  bool is_too_large, is_untrusted;
  double retry_after; /* seconds, or 0 */
  double streamed;    /* bytes that went into the inlet */
  ls_slice headers, body;
} ls_http_reply;

/* A client on the loop of `port`, for that loop's thread only. The loop frees it. */
ls_http *ls_http_new(const ls_port *port);
/* LS_REPLIES follows, with the result as its `pointer`: by then a reply, to release. */
ls_http_reply *ls_http_start(ls_http *http, const ls_http_request *request, uint32_t id);
/* Goes on after its inlet's LS_ROOM. */
void ls_http_resume(ls_http_reply *reply);
/* Ends the call with a problem, unless it has ended. */
void ls_http_cancel(ls_http_reply *reply);
void ls_http_release(ls_http_reply *reply);

/* ---- Serving HTTP --------------------------------------------------------------------------- */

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
  const char *host, *origin;
  ls_slice body;      /* empty unless it is authorised */
  bool is_authorised; /* it has the token as a bearer's */
  uint16_t refusal;   /* the status for a limit that it is past, or 0 */
} ls_request;

/* Listens on the loop of `port`, for that loop's thread only, and sends LS_REQUEST. The loop frees
 * it. Returns null, and sets `*problem`, if it cannot. */
ls_server *ls_server_new(const ls_port *port, const ls_server_options *options,
                         const char **problem);
int ls_server_port(const ls_server *server);
/* `headers` are names and values by turns, then null. */
void ls_request_answer(ls_request *request, int status, const char **headers, const char *body,
                       uint32_t length);

/* ---- Memory caches -------------------------------------------------------------------------- */

/* Shared by the job's threads under its name. Times are ls_clock's. */
ls_cache *ls_job_cache(ls_job *job, const char *name);
/* Copies the value to `into` if it fits `room`. Returns its length, or -1 on a miss. */
int32_t ls_cache_get(ls_cache *cache, const char *key, uint32_t key_length, double now, char *into,
                     uint32_t room);
/* Returns false, changing nothing, if the key is there and `replace` is false. */
bool ls_cache_put(ls_cache *cache, const char *key, uint32_t key_length, const char *value,
                  uint32_t length, double now, double expires, bool replace);
void ls_cache_delete(ls_cache *cache, const char *key, uint32_t key_length);

/* ---- The system ----------------------------------------------------------------------------- */

typedef enum { LS_MISSING, LS_REGULAR, LS_DIRECTORY, LS_SPECIAL } ls_file_type;

typedef struct {
  uint64_t device, inode;
  double size, changed; /* the second is in epoch seconds */
  uint8_t type;
} ls_file_status;

/* Functions that return an int give -1, with errno set, on failure. */
int ls_file_stat(const char *path, ls_file_status *status);
int ls_descriptor_stat(int descriptor, ls_file_status *status);
int ls_descriptor_copy(int descriptor);
/* Opens to append, creating the file. */
int ls_file_append(const char *path);
/* Why lines must not be appended to a file that is not empty, or null. A compressed one is read to
 * its end. */
const char *ls_file_check_appendable(const char *path, int compression, bool *ends_line);
/* Creates `path`, which must be new, with the permissions of `like` if that exists. */
int ls_file_create(const char *path, const char *like);
/* Renames, and syncs the directory. */
int ls_file_publish(const char *from, const char *to);
/* The paths that match, each ended by a NUL, with a slash after directories. Free it. Null, with
 * errno set, if a directory on the way cannot be read. */
char *ls_glob(const char *pattern, uint32_t *length);

/* Seconds: since some fixed moment, and since the epoch. */
double ls_clock(void);
double ls_now(void);
/* Puts both clocks forward, for this thread. */
void ls_skip_time(double seconds);
/* Has both stand at a time, for this thread, which ls_block then only moves. 0 lets them run. */
void ls_pin_time(double seconds);
void ls_block(double seconds);
/* strftime in UTC. Returns the length written. */
uint32_t ls_time_format(double seconds, const char *pattern, char *into, uint32_t room);
/* strptime, in UTC unless the text has an offset. The whole text must match, and be a real date. */
bool ls_time_parse(const char *text, const char *pattern, double *seconds);
void ls_random_bytes(uint8_t *into, uint32_t length);
void ls_sha256(const char *data, uint32_t length, uint8_t digest[32]);
void ls_hmac_sha256(const char *key, uint32_t key_length, const char *data, uint32_t length,
                    uint8_t digest[32]);
/* `into` needs 4 bytes for every 3, and 5 more. Both return the length. Decoding gives -1, or
 * whole groups of three bytes. */
int ls_base64_encode(const char *data, uint32_t length, char *into);
int ls_base64_decode(const char *text, uint32_t length, char *into);

/* ---- From libraries, which declare these themselves for C ----------------------------------- */
#ifdef LS_FOR_LUA
void free(void *memory);
char *strdup(const char *text);
char *strerror(int error);
char *realpath(const char *path, char *resolved);
ptrdiff_t readlink(const char *path, char *target, size_t room);
int uv_resident_set_memory(size_t *bytes);
int close(int descriptor);
int fsync(int descriptor);
ptrdiff_t write(int descriptor, const void *data, size_t length);
int isatty(int descriptor);
void _exit(int status);
int rd_kafka_version(void);
int32_t rd_kafka_msg_partitioner_murmur2(const void *topic, const void *key, size_t length,
                                         int32_t count, void *topic_opaque, void *opaque);
#endif
