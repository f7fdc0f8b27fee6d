/* The embedded store. store.c has its folder and format, and commit.c the thread that writes.
 * streams.c, entries.c and place.c each write and read their own tables. */
#pragma once

#include "base/arena.h"
#include "base/thread.h"
#include "store/sql.h"

typedef struct {
  ls_port port;
  const char *stream; /* the one whose growth it wants to know of; null for notices instead */
} ls_listener;

typedef struct ls_retention {
  struct ls_retention *next;
  const char *stream;
  double seconds, bytes; /* infinite for no limit */
} ls_retention;

struct ls_store {
  ls_store *older;
  unsigned references; /* under the mutex of all stores */
  char *folder;        /* null for a scratch store, whose one thread uses `sql` for everything */
  ls_sql sql;          /* the writing thread's */
  int lock;            /* a descriptor, once this process may write; else -1 */
  uv_thread_t thread;

  uv_mutex_t mutex; /* guards the rest */
  uv_cond_t changed;
  ls_change *oldest, **after_newest;
  bool is_urgent, is_closing;
  ls_listener *listeners;
  size_t listener_count, listener_capacity;
  ls_retention *retentions;
};

struct ls_view {
  ls_store *store;
  ls_sql own, *sql;
  ls_port port;
  sqlite3_stmt *rows; /* of the listing that is being read, at its next row */
  void (*fill)(ls_view *view);
  ls_found row;
  ls_arena scratch;
};

/* One part of a change. Its kind decides what the fields mean. */
typedef struct ls_edit {
  struct ls_edit *next;
  void (*apply)(ls_sql *sql, ls_change *change, const struct ls_edit *edit);
  const char *input, *reader, *owner;
  ls_slice bytes;
  int64_t number, checksum;
} ls_edit;

struct ls_change {
  ls_store *store;
  ls_change *next;
  ls_arena memory;
  ls_edit *first, *last;
  struct ls_entry_edit *entries;
  size_t entry_count, entry_capacity;
  const char *grown; /* the stream that it appends to */
  double result;

  /* Called on the writing thread, and takes the change over. Without one it is freed. */
  void (*done)(ls_change *change, bool committed);
  void *owner, *detail;
  ls_port port;
};

ls_store *ls_store_hold(ls_store *store);
void ls_store_listen(ls_store *store, ls_listener listener);
/* Has a stream trimmed every second, until ls_store_lift. */
void ls_store_limit(ls_store *store, ls_retention *retention);
void ls_store_lift(ls_store *store, ls_retention *retention);
bool ls_store_is_claimed(ls_store *store);
void ls_store_write(void *store);

/* The connection, which has no `db` while there is no store. */
ls_sql *ls_view_sql(ls_view *view);
/* Has ls_view_next go through `rows`, with `fill` setting the view's `row` from each. */
void ls_view_list(ls_view *view, sqlite3_stmt *rows, void (*fill)(ls_view *view));

/* Adds a copy of `edit` and of its names. Its bytes must be the change's own. */
void ls_change_edit(ls_change *change, ls_edit edit);
/* One that is not `urgent` waits up to a quarter of a second for another to go with. */
void ls_change_queue(ls_change *change, bool urgent);
/* Blocks until the store is done with all that it has been given. */
static inline void ls_store_await(ls_store *store) { ls_change_finish(ls_change_new(store)); }

void ls_entries_write(ls_sql *sql, ls_change *change);
void ls_entries_expire(ls_sql *sql);
/* Drops the blocks that lie wholly before a location. */
void ls_stream_trim(ls_sql *sql, const char *stream, int64_t before);
void ls_stream_retain(ls_sql *sql, const ls_retention *retention);
/* Takes a stream's readers back to where it now ends. */
void ls_places_cut(ls_sql *sql, const char *stream, int64_t end);
