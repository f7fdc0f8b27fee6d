/* The store: changes write to it, and views read it. */
#pragma once

#include "ffi/batch.h"

typedef struct ls_store ls_store;
typedef struct ls_change ls_change;
typedef struct ls_view ls_view;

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
/* Removes a stream's records from a location on, or the stream. Its readers must not be running,
 * since these take their positions back. */
void ls_change_cut(ls_change *change, const char *stream, double from);
void ls_change_drop(ls_change *change, const char *stream);
/* Removes a group's position in an input, with those of its folds. */
void ls_change_forget(ls_change *change, const char *input, const char *group);
/* Leaves a fold or a cache as if its name were new. The result is 1 if it had anything, else 0. */
void ls_change_delete_state(ls_change *change, const char *name);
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

/* For the job's first worker. Takes over a batch, and returns it without the messages for which
 * `owner` has receipts. */
ls_batch *ls_batch_sieve(ls_batch *batch, const char *owner);
/* Gives `owner` receipts for the healthy records. They count at once. Those of a source whose
 * position is in the store also go into `change`, unless that is null. */
void ls_batch_sign(ls_batch *batch, const char *owner, ls_change *change);
