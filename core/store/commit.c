/* Changes, and the thread that commits them. All that wait go in one transaction, in their order,
 * so one sync serves many. None is passed over: without room the thread tries again, and after any
 * other error it commits nothing more. */
#include <stdlib.h>
#include <unistd.h>

#include "engine/loop.h"
#include "store/store.h"

#define NANOSECONDS 1e9
#define TICK_SECONDS 0.25
#define TIDY_SECONDS 1.0

/* ---- Listeners and retentions ---- */

void ls_store_listen(ls_store *store, ls_listener listener) {
  uv_mutex_lock(&store->mutex);
  store->listeners = ls_make_room(store->listeners, &store->listener_capacity,
                                  store->listener_count + 1, sizeof listener);
  store->listeners[store->listener_count++] = listener;
  uv_mutex_unlock(&store->mutex);
}

void ls_store_follow(ls_store *store, const ls_port *port, const char *stream) {
  ls_store_listen(store, (ls_listener){*port, stream});
}

void ls_store_ignore(ls_store *store, const ls_port *port) {
  uv_mutex_lock(&store->mutex);
  ls_listener *listener = store->listeners;
  while (listener->port.loop != port->loop || listener->port.token != port->token) listener++;
  *listener = store->listeners[--store->listener_count];
  uv_mutex_unlock(&store->mutex);
}

void ls_store_limit(ls_store *store, ls_retention *retention) {
  uv_mutex_lock(&store->mutex);
  retention->next = store->retentions;
  store->retentions = retention;
  uv_mutex_unlock(&store->mutex);
}

void ls_store_lift(ls_store *store, ls_retention *retention) {
  uv_mutex_lock(&store->mutex);
  ls_retention **link = &store->retentions;
  while (*link != retention) link = &(*link)->next;
  *link = retention->next;
  uv_mutex_unlock(&store->mutex);
}

static void tell(ls_store *store, ls_notice notice) {
  uv_mutex_lock(&store->mutex);
  for (size_t i = 0; i < store->listener_count; i++) {
    const ls_listener *listener = &store->listeners[i];
    if (!listener->stream) ls_notify(&listener->port, notice, "%s", store->sql.problem);
  }
  uv_mutex_unlock(&store->mutex);
}

static void wake_followers(ls_store *store, const ls_change *oldest) {
  const char *woken = NULL;
  uv_mutex_lock(&store->mutex);
  for (const ls_change *change = oldest; change; change = change->next) {
    if (!change->grown || (woken && strcmp(woken, change->grown) == 0)) continue;
    woken = change->grown;
    for (size_t i = 0; i < store->listener_count; i++) {
      const ls_listener *listener = &store->listeners[i];
      if (listener->stream && strcmp(listener->stream, woken) == 0)
        ls_port_send(&listener->port, LS_BATCH, 0, NULL);
    }
  }
  uv_mutex_unlock(&store->mutex);
  /* Other processes watch the folder. They see the log change before a commit shows. */
  if (woken) (void)!ftruncate(store->lock, 0);
}

/* ---- Committing ---- */

static void tidy(ls_store *store) {
  ls_entries_expire(&store->sql);
  uv_mutex_lock(&store->mutex);
  for (const ls_retention *each = store->retentions; each; each = each->next)
    ls_stream_retain(&store->sql, each);
  uv_mutex_unlock(&store->mutex);
}

static bool transact(ls_store *store, ls_change *oldest, bool tidies) {
  ls_sql *sql = &store->sql;
  ls_sql_rows(sql, "BEGIN IMMEDIATE", "");
  for (ls_change *change = oldest; change; change = change->next) {
    change->result = -1;
    for (const ls_edit *edit = change->first; edit; edit = edit->next)
      edit->apply(sql, change, edit);
    ls_entries_write(sql, change);
  }
  if (tidies) tidy(store);
  ls_sql_rows(sql, "COMMIT", "");
  if (sql->error) sqlite3_exec(sql->db, "ROLLBACK", NULL, NULL, NULL);
  return !sql->error;
}

static bool may_pass(int error) {
  return error == SQLITE_FULL || error == SQLITE_IOERR_WRITE || error == SQLITE_IOERR_SHMSIZE ||
         (error & 0xFF) == SQLITE_BUSY;
}

static bool is_closing(ls_store *store) {
  uv_mutex_lock(&store->mutex);
  bool closing = store->is_closing;
  uv_mutex_unlock(&store->mutex);
  return closing;
}

static bool commit(ls_store *store, ls_change *oldest, bool tidies) {
  ls_sql *sql = &store->sql;
  bool was_down = false;
  while (!transact(store, oldest, tidies) && may_pass(sql->error) && !is_closing(store)) {
    sql->error = 0;
    if (!oldest) return true;
    tell(store, LS_DOWN);
    was_down = true;
    /* The log is then written from its start again, in room that it has already. */
    sqlite3_wal_checkpoint_v2(sql->db, NULL, SQLITE_CHECKPOINT_PASSIVE, NULL, NULL);
    ls_block(TICK_SECONDS);
  }
  if (sql->error ? oldest != NULL : was_down) tell(store, sql->error ? LS_HOPELESS : LS_UP);
  return !sql->error;
}

static void conclude(ls_change *oldest, bool committed) {
  for (ls_change *change = oldest, *next; change; change = next) {
    next = change->next;
    if (change->done) {
      change->done(change, committed);
    } else {
      ls_change_free(change);
    }
  }
}

static ls_change *take_waiting(ls_store *store, bool *is_last) {
  uv_mutex_lock(&store->mutex);
  if (!store->is_urgent && !store->is_closing)
    (void)uv_cond_timedwait(&store->changed, &store->mutex, (uint64_t)(TICK_SECONDS * NANOSECONDS));
  ls_change *oldest = store->oldest;
  store->oldest = NULL;
  store->after_newest = &store->oldest;
  store->is_urgent = false;
  *is_last = store->is_closing;
  uv_mutex_unlock(&store->mutex);
  return oldest;
}

void ls_store_write(void *store) {
  double tidy_at = 0;
  for (bool is_last = false; !is_last;) {
    ls_change *oldest = take_waiting(store, &is_last);
    bool tidies = ls_clock() >= tidy_at;
    if (tidies) tidy_at = ls_clock() + TIDY_SECONDS;
    bool committed = (oldest || tidies) && commit(store, oldest, tidies);
    if (committed) wake_followers(store, oldest);
    conclude(oldest, committed);
  }
}

/* ---- Changes ---- */

ls_change *ls_change_new(ls_store *store) {
  ls_change *change = ls_allocate(sizeof *change);
  change->store = store;
  return change;
}

void ls_change_edit(ls_change *change, ls_edit edit) {
  edit.input = ls_arena_copy_string(&change->memory, edit.input);
  edit.reader = ls_arena_copy_string(&change->memory, edit.reader);
  edit.owner = ls_arena_copy_string(&change->memory, edit.owner);
  ls_edit *added = memcpy(ls_arena_allocate(&change->memory, sizeof edit), &edit, sizeof edit);
  *(change->last ? &change->last->next : &change->first) = added;
  change->last = added;
}

void ls_change_queue(ls_change *change, bool urgent) {
  ls_store *store = change->store;
  if (!store->folder) return conclude(change, transact(store, change, true));
  uv_mutex_lock(&store->mutex);
  *store->after_newest = change;
  store->after_newest = &change->next;
  store->is_urgent |= urgent;
  if (urgent) uv_cond_signal(&store->changed);
  uv_mutex_unlock(&store->mutex);
}

static void send_verdict(ls_change *change, bool committed) {
  ls_port port = change->port;
  ls_port_send(&port, LS_SETTLED, committed, change);
}

void ls_change_submit(ls_change *change, const ls_port *port) {
  change->port = *port;
  change->done = send_verdict;
  ls_change_queue(change, true);
}

static void post(ls_change *change, bool committed) {
  *(bool *)change->detail = committed;
  uv_sem_post(change->owner);
}

bool ls_change_finish(ls_change *change) {
  bool committed = false;
  uv_sem_t done;
  uv_sem_init(&done, 0);
  change->done = post;
  change->owner = &done;
  change->detail = &committed;
  ls_change_queue(change, true);
  uv_sem_wait(&done);
  uv_sem_destroy(&done);
  ls_change_free(change);
  return committed;
}

double ls_change_result(const ls_change *change) { return change->result; }

void ls_change_free(ls_change *change) {
  ls_arena_free(&change->memory);
  free(change->entries);
  free(change);
}
