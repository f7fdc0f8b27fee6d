#include "store/store.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { FORMAT = 1, APPLICATION_ID = 0x4C755374, LOCK_TRIES = 25 };

#define LOCK_SECONDS 0.02

/* Format 1. docs/internals.md says what the columns hold. */
#define TABLES                                                                                  \
  "CREATE TABLE streams (name TEXT PRIMARY KEY, first INTEGER NOT NULL, next INTEGER NOT NULL," \
  "  bytes INTEGER NOT NULL) WITHOUT ROWID;"                                                    \
  "CREATE TABLE blocks (stream TEXT NOT NULL, first INTEGER NOT NULL, count INTEGER NOT NULL,"  \
  "  written REAL NOT NULL, records BLOB NOT NULL, checksum INTEGER NOT NULL);"                 \
  "CREATE UNIQUE INDEX blocks_in_order ON blocks (stream, first);"                              \
  "CREATE TABLE positions (input TEXT, reader TEXT, owner TEXT, next INTEGER NOT NULL,"         \
  "  PRIMARY KEY (input, reader, owner)) WITHOUT ROWID;"                                        \
  "CREATE TABLE receipts (input TEXT NOT NULL, reader TEXT NOT NULL, owner TEXT NOT NULL,"      \
  "  last INTEGER NOT NULL, messages BLOB NOT NULL, checksum INTEGER NOT NULL);"                \
  "CREATE INDEX receipts_in_order ON receipts (input, reader, last);"                           \
  "CREATE TABLE entries (space TEXT, key BLOB, expires REAL, due REAL, value BLOB NOT NULL,"    \
  "  checksum INTEGER NOT NULL, PRIMARY KEY (space, key)) WITHOUT ROWID;"                       \
  "CREATE INDEX entries_by_expiry ON entries (expires) WHERE expires IS NOT NULL;"              \
  "CREATE INDEX entries_by_due ON entries (space, due) WHERE due IS NOT NULL;"

static uv_once_t once = UV_ONCE_INIT;
static uv_mutex_t all_mutex;
static ls_store *newest;

static void start_up(void) { uv_mutex_init(&all_mutex); }

/* ---- The folder ---- */

typedef struct {
  char text[PATH_MAX + 32];
} path;

static path path_of(const ls_store *store, const char *name) {
  path joined;
  snprintf(joined.text, sizeof joined.text, "%s/%s", store->folder, name);
  return joined;
}

static void fail_by_errno(ls_sql *sql) { ls_sql_fail(sql, SQLITE_CANTOPEN, "%s", strerror(errno)); }

/* A file that cannot be looked at counts, so that opening it says why. */
static bool is_there(const ls_store *store, const char *name) {
  return access(path_of(store, name).text, F_OK) == 0 || errno != ENOENT;
}

bool ls_store_exists(ls_store *store) {
  return !store->folder || is_there(store, "store.db") || is_there(store, "store.db-wal");
}

int ls_store_make_folder(ls_store *store) {
  path made = path_of(store, "");
  for (char *slash = made.text; (slash = strchr(slash + 1, '/'));) {
    *slash = 0;
    /* Moving a new folder onto itself syncs its parent. */
    if (mkdir(made.text, slash[1] ? 0777 : 0700) == 0) {
      ls_file_publish(made.text, made.text);
    } else if (errno != EEXIST) {
      return -1;
    }
    *slash = '/';
  }
  return 0;
}

/* It gets its name only when it is whole, so an empty file is a damaged one. */
static void create(ls_store *store) {
  ls_sql *sql = &store->sql;
  path draft = path_of(store, "new.db");
  unlink(draft.text);
  int descriptor = open(draft.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (descriptor < 0 || close(descriptor) != 0) return fail_by_errno(sql);
  char script[4096];
  snprintf(script, sizeof script,
           "PRAGMA page_size = 16384; PRAGMA journal_mode = MEMORY; BEGIN;"
           "PRAGMA application_id = %d; PRAGMA user_version = %d; %s COMMIT;"
           "PRAGMA journal_mode = WAL",
           APPLICATION_ID, FORMAT, TABLES);
  ls_sql_open(sql, draft.text, SQLITE_OPEN_READWRITE);
  ls_sql_script(sql, script);
  ls_sql_close(sql);
  if (!sql->error && ls_file_publish(draft.text, path_of(store, "store.db").text) != 0)
    fail_by_errno(sql);
}

static void connect_to(ls_store *store, ls_sql *sql, int flags) {
  struct stat found;
  path file = path_of(store, "store.db");
  /* Given an empty file, SQLite would delete its log. */
  if (stat(file.text, &found) == 0 ? found.st_size == 0 : errno == ENOENT) {
    return ls_sql_fail(sql, SQLITE_CORRUPT, "it is damaged: store.db is empty or missing");
  }
  ls_sql_open(sql, file.text, flags);
  int64_t application = ls_sql_integer(ls_sql_rows(sql, "PRAGMA application_id", ""), 0);
  int64_t format = ls_sql_integer(ls_sql_rows(sql, "PRAGMA user_version", ""), 0);
  if (application != APPLICATION_ID || format < 1) {
    ls_sql_fail(sql, SQLITE_NOTADB, "it is damaged, or store.db is another program's");
  } else if (format > FORMAT) {
    ls_sql_fail(sql, SQLITE_NOTADB,
                "it has format %lld, from a newer luastream; this one knows format %d",
                (long long)format, FORMAT);
  }
}

/* Returns the descriptor that holds the lock, or -1. */
static int lock_folder(ls_store *store) {
  int lock = -1;
  if (ls_store_make_folder(store) == 0)
    lock = open(path_of(store, "lock").text, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  /* A writer that has just been killed may take a moment to go. */
  for (int tries = 0; lock >= 0 && tries < LOCK_TRIES; tries++) {
    if (tries > 0) ls_block(LOCK_SECONDS);
    if (flock(lock, LOCK_EX | LOCK_NB) == 0) return lock;
  }
  if (errno == EWOULDBLOCK) {
    ls_sql_fail(&store->sql, SQLITE_BUSY,
                "another process is writing to it; others may only read streams, without a group");
  }
  fail_by_errno(&store->sql);
  if (lock >= 0) close(lock);
  return -1;
}

static void claim(ls_store *store) {
  ls_sql *sql = &store->sql;
  sql->error = 0;
  int lock = lock_folder(store);
  if (lock < 0) return;
  if (!ls_store_exists(store)) create(store);
  if (!sql->error) connect_to(store, sql, SQLITE_OPEN_READWRITE);
  ls_sql_script(sql,
                "PRAGMA synchronous = FULL; PRAGMA secure_delete = OFF; PRAGMA cache_size = -8000;"
                "PRAGMA journal_size_limit = 67108864");
  if (sql->error) {
    ls_sql_close(sql);
    close(lock);
    return;
  }
  store->lock = lock;
  ls_thread_start(&store->thread, ls_store_write, store);
}

char *ls_store_claim(ls_store *store) {
  uv_mutex_lock(&store->mutex);
  if (store->folder && store->lock < 0) claim(store);
  char *problem = store->folder && store->lock < 0 ? ls_copy_string(store->sql.problem) : NULL;
  uv_mutex_unlock(&store->mutex);
  return problem;
}

bool ls_store_is_claimed(ls_store *store) {
  uv_mutex_lock(&store->mutex);
  bool is_claimed = store->lock >= 0;
  uv_mutex_unlock(&store->mutex);
  return is_claimed;
}

/* ---- Stores ---- */

static ls_store *new_store(const char *folder) {
  ls_store *store = ls_allocate(sizeof *store);
  store->lock = -1;
  store->after_newest = &store->oldest;
  uv_mutex_init(&store->mutex);
  uv_cond_init(&store->changed);
  store->older = newest;
  newest = store;
  if (folder) {
    store->folder = ls_copy_string(folder);
    return store;
  }
  ls_sql_open(&store->sql, "", SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE);
  ls_sql_script(
      &store->sql,
      "PRAGMA journal_mode = OFF; PRAGMA secure_delete = OFF; PRAGMA cache_size = -4000;" TABLES);
  return store;
}

ls_store *ls_store_open(const char *folder) {
  uv_once(&once, start_up);
  uv_mutex_lock(&all_mutex);
  ls_store *store = folder ? newest : NULL;
  while (store && !(store->folder && strcmp(store->folder, folder) == 0)) store = store->older;
  if (!store) store = new_store(folder);
  store->references++;
  uv_mutex_unlock(&all_mutex);
  return store;
}

ls_store *ls_store_hold(ls_store *store) {
  uv_mutex_lock(&all_mutex);
  store->references++;
  uv_mutex_unlock(&all_mutex);
  return store;
}

static void free_store(ls_store *store) {
  ls_store **link = &newest;
  while (*link != store) link = &(*link)->older;
  *link = store->older;
  uv_mutex_lock(&store->mutex);
  store->is_closing = true;
  uv_cond_signal(&store->changed);
  uv_mutex_unlock(&store->mutex);
  if (store->lock >= 0) uv_thread_join(&store->thread);
  ls_sql_close(&store->sql);
  if (store->lock >= 0) close(store->lock);
  uv_cond_destroy(&store->changed);
  uv_mutex_destroy(&store->mutex);
  free(store->listeners);
  free(store->folder);
  free(store);
}

void ls_store_close(ls_store *store) {
  uv_mutex_lock(&all_mutex);
  if (--store->references == 0) free_store(store);
  uv_mutex_unlock(&all_mutex);
}

/* ---- Views ---- */

ls_view *ls_view_new(ls_store *store, const ls_port *port) {
  ls_view *view = ls_allocate(sizeof *view);
  view->store = ls_store_hold(store);
  view->sql = store->folder ? &view->own : &store->sql;
  if (port) {
    view->port = *port;
    ls_store_listen(store, (ls_listener){.port = *port});
  }
  return view;
}

ls_sql *ls_view_sql(ls_view *view) {
  ls_sql *sql = view->sql;
  if (!sql->db && !sql->error && ls_store_exists(view->store))
    connect_to(view->store, sql, SQLITE_OPEN_READONLY);
  return sql;
}

const char *ls_view_problem(ls_view *view) { return view->sql->error ? view->sql->problem : NULL; }

void ls_view_list(ls_view *view, sqlite3_stmt *rows, void (*fill)(ls_view *view)) {
  view->rows = rows;
  view->fill = fill;
  view->row.name.data = NULL;
}

const ls_found *ls_view_next(ls_view *view) {
  if (view->rows && view->row.name.data) view->rows = ls_sql_next(view->sql, view->rows);
  if (!view->rows) return NULL;
  view->fill(view);
  return view->sql->error ? ls_view_next(view) : &view->row;
}

void ls_view_stop(ls_view *view) {
  sqlite3_reset(view->rows);
  view->rows = NULL;
}

void ls_view_free(ls_view *view) {
  if (view->port.loop) ls_store_ignore(view->store, &view->port);
  ls_sql_close(&view->own);
  ls_arena_free(&view->scratch);
  ls_store_close(view->store);
  free(view);
}
