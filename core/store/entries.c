/* Values by key, in named spaces: the state of folds, and caches. */
#include <math.h>
#include <stdlib.h>

#include "store/store.h"

typedef struct ls_entry_edit {
  const char *space;
  ls_slice key, value;
  double expires, due;
} entry_edit;

/* ---- Writing ---- */

static const char *space_in(ls_change *change, const char *space) {
  const char *last = change->entry_count ? change->entries[change->entry_count - 1].space : NULL;
  if (last && strcmp(last, space) == 0) return last;
  return ls_arena_copy_string(&change->memory, space);
}

void ls_change_put(ls_change *change, const char *space, const char *key, uint32_t key_length,
                   const char *value, uint32_t length, double expires, double due) {
  entry_edit edit = {.space = space_in(change, space), .expires = expires, .due = due};
  edit.key = ls_arena_copy(&change->memory, (ls_slice){key, key_length});
  edit.value = ls_arena_copy(&change->memory, (ls_slice){value, length});
  change->entries =
      ls_make_room(change->entries, &change->entry_capacity, change->entry_count + 1, sizeof edit);
  change->entries[change->entry_count++] = edit;
}

static int compare_keys(const void *a, const void *b) {
  const entry_edit *left = *(entry_edit *const *)a;
  const entry_edit *right = *(entry_edit *const *)b;
  int order = ls_slice_compare(left->key, right->key);
  return order ? order : (left > right) - (left < right);
}

/* In the order of the keys, so that each page is visited once. */
void ls_entries_write(ls_sql *sql, ls_change *change) {
  if (change->entry_count == 0) return;
  entry_edit **sorted = ls_resize(NULL, change->entry_count * sizeof(entry_edit *));
  for (size_t i = 0; i < change->entry_count; i++) sorted[i] = &change->entries[i];
  qsort(sorted, change->entry_count, sizeof(entry_edit *), compare_keys);
  for (size_t i = 0; i < change->entry_count; i++) {
    const entry_edit *edit = sorted[i];
    if (edit->value.data) {
      ls_sql_rows(sql, "REPLACE INTO entries VALUES (?, ?, ?, ?, ?, ?)", "tbddbi", edit->space,
                  edit->key, edit->expires, edit->due, edit->value, ls_checksum(edit->value));
    } else {
      ls_sql_rows(sql, "DELETE FROM entries WHERE space = ? AND key = ?", "tb", edit->space,
                  edit->key);
    }
  }
  free(sorted);
}

static void test_absence(ls_sql *sql, ls_change *change, const ls_edit *edit) {
  const char *text =
      "SELECT 1 FROM entries WHERE space = ? AND key = ? AND (expires IS NULL OR expires > ?)";
  bool is_there =
      ls_sql_integer(ls_sql_rows(sql, text, "tbd", edit->input, edit->bytes, ls_now()), 0);
  change->result = !is_there;
  change->entry_count = !is_there;
}

void ls_change_unless_there(ls_change *change) {
  const entry_edit *entry = change->entries;
  ls_change_edit(change,
                 (ls_edit){.apply = test_absence, .input = entry->space, .bytes = entry->key});
}

static void clear(ls_sql *sql, ls_change *change, const ls_edit *edit) {
  (void)change;
  ls_sql_rows(sql, "DELETE FROM entries WHERE space = ?", "t", edit->input);
}

void ls_change_clear(ls_change *change, const char *space) {
  ls_change_edit(change, (ls_edit){.apply = clear, .input = space});
}

void ls_entries_expire(ls_sql *sql) {
  ls_sql_rows(sql, "DELETE FROM entries WHERE expires <= ?", "d", ls_now());
}

/* ---- Reading ---- */

#define SELECT_ENTRIES "SELECT key, value, checksum, expires, due FROM entries "
#define UNEXPIRED " AND (expires IS NULL OR expires > ?)"

static double time_in(sqlite3_stmt *row, int column) {
  return sqlite3_column_type(row, column) == SQLITE_NULL ? INFINITY
                                                         : sqlite3_column_double(row, column);
}

static void fill_entry(ls_view *view) {
  view->row = (ls_found){.name = ls_sql_bytes(view->rows, 0),
                         .value = ls_sql_checked(view->sql, view->rows, 1),
                         .expires = time_in(view->rows, 3),
                         .due = time_in(view->rows, 4)};
}

const ls_found *ls_view_entry(ls_view *view, const char *space, const char *key, uint32_t length) {
  ls_view_list(
      view,
      ls_sql_rows(ls_view_sql(view), SELECT_ENTRIES "WHERE space = ? AND key = ?" UNEXPIRED, "tbd",
                  space, (ls_slice){key, length}, ls_now()),
      fill_entry);
  if (!ls_view_next(view)) return NULL;
  ls_arena_reset(&view->scratch);
  view->row.value = ls_arena_copy(&view->scratch, view->row.value);
  view->row.name = (ls_slice){key, length};
  ls_view_stop(view);
  return &view->row;
}

void ls_view_entries(ls_view *view, const char *space, const char *from, uint32_t length) {
  ls_arena_reset(&view->scratch);
  ls_slice first = ls_arena_copy(&view->scratch, (ls_slice){from, length});
  ls_view_list(view,
               ls_sql_rows(ls_view_sql(view),
                           SELECT_ENTRIES "WHERE space = ? AND key >= ?" UNEXPIRED " ORDER BY key",
                           "tbd", space, first, ls_now()),
               fill_entry);
}

void ls_view_due(ls_view *view, const char *space) {
  ls_view_list(view,
               ls_sql_rows(ls_view_sql(view),
                           SELECT_ENTRIES "INDEXED BY entries_by_due "
                                          "WHERE space = ? AND due IS NOT NULL ORDER BY due, key",
                           "t", space),
               fill_entry);
}

static void fill_space(ls_view *view) {
  view->row = (ls_found){.name = ls_sql_bytes(view->rows, 0),
                         .next = sqlite3_column_double(view->rows, 1),
                         .bytes = sqlite3_column_double(view->rows, 2)};
}

void ls_view_spaces(ls_view *view) {
  const char *text =
      "SELECT space, count(*), sum(length(key) + length(value)) FROM entries "
      "WHERE 1" UNEXPIRED " GROUP BY space";
  ls_view_list(view, ls_sql_rows(ls_view_sql(view), text, "d", ls_now()), fill_space);
}
