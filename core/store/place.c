#include "store/place.h"

#include <stdio.h>
#include <stdlib.h>

#include "store/packing.h"

/* ---- Receipts ---- */

static void add_receipts(ls_sql *sql, ls_change *change, const ls_edit *edit) {
  (void)change;
  ls_sql_rows(sql, "INSERT INTO receipts VALUES (?, ?, ?, ?, ?, ?)", "tttibi", edit->input,
              edit->reader, edit->owner, edit->number, edit->bytes, ls_checksum(edit->bytes));
}

/* Each is how far its offset is from the one before, modulo 2^64, and its piece. */
void ls_place_keep(const ls_place *place, ls_change *change, const char *owner,
                   const ls_receipt *receipts, size_t count) {
  ls_edit edit = {
      .apply = add_receipts, .input = place->input, .reader = place->reader, .owner = owner};
  for (size_t i = 0; i < count; i++) {
    ls_pack_count(&change->memory,
                  (uint64_t)(receipts[i].offset - (i ? receipts[i - 1].offset : 0)));
    ls_pack_count(&change->memory, receipts[i].piece);
    edit.number = LS_MAX(edit.number, receipts[i].offset);
  }
  edit.bytes = ls_arena_close(&change->memory);
  ls_change_edit(change, edit);
}

static void load_receipts(ls_place *place, ls_sql *sql) {
  sqlite3_stmt *row = ls_sql_rows(
      sql,
      "SELECT owner, messages, checksum FROM receipts WHERE input = ? AND reader = ? ORDER BY last",
      "tt", place->input, place->reader);
  for (; row; row = ls_sql_next(sql, row)) {
    ls_ledger *ledger = ls_ledger_of(&place->ledgers, (const char *)sqlite3_column_text(row, 0));
    ls_receipt receipt = {0};
    for (ls_slice rest = ls_sql_checked(sql, row, 1); rest.length > 0;) {
      receipt.offset += (int64_t)ls_unpack_count(&rest);
      receipt.piece = ls_unpack_count(&rest);
      ls_ledger_add(ledger, receipt, place->position);
    }
  }
}

/* ---- Positions ---- */

/* Takes the next name off a list of folds. */
static ls_slice next_fold(const char **folds) {
  const char *end = strchr(*folds, '\n');
  ls_slice name = {end ? *folds : NULL, end ? (uint32_t)(end - *folds) : 0};
  if (end) *folds = end + 1;
  return name;
}

static void set_position(ls_sql *sql, const ls_edit *edit, ls_slice owner) {
  ls_sql_rows(sql, "REPLACE INTO positions VALUES (?, ?, CAST(? AS TEXT), ?)", "ttbi", edit->input,
              edit->reader, owner, edit->number);
}

static void move(ls_sql *sql, ls_change *change, const ls_edit *edit) {
  (void)change;
  const char *folds = edit->owner;
  set_position(sql, edit, ls_slice_of(""));
  for (ls_slice fold; (fold = next_fold(&folds)).data;) set_position(sql, edit, fold);
  ls_sql_rows(sql, "DELETE FROM receipts WHERE input = ? AND reader = ? AND last < ?", "tti",
              edit->input, edit->reader, edit->number);
}

static void move_and_trim(ls_sql *sql, ls_change *change, const ls_edit *edit) {
  move(sql, change, edit);
  const char *text = "SELECT min(next) FROM positions WHERE input = ? AND owner = ''";
  ls_stream_trim(sql, edit->input, ls_sql_integer(ls_sql_rows(sql, text, "t", edit->input), 0));
}

void ls_place_move(ls_place *place, ls_change *change, int64_t position) {
  place->position = position;
  ls_change_edit(change, (ls_edit){.apply = place->consumes ? move_and_trim : move,
                                   .input = place->input,
                                   .reader = place->reader,
                                   .owner = place->folds,
                                   .number = position});
}

void ls_place_move_soon(ls_place *place, int64_t position) {
  ls_change *change = ls_change_new(place->store);
  ls_place_move(place, change, position);
  ls_change_queue(change, false);
}

static void check_fold(const ls_place *place, ls_sql *sql, ls_slice fold, char **problem) {
  sqlite3_stmt *row = ls_sql_rows(
      sql, "SELECT reader, next FROM positions WHERE input = ? AND owner = CAST(? AS TEXT)", "tb",
      place->input, fold);
  for (; row; row = ls_sql_next(sql, row)) {
    const char *reader = (const char *)sqlite3_column_text(row, 0);
    long long next = sqlite3_column_int64(row, 1);
    if (*problem || (strcmp(reader, place->reader) == 0 && next == place->position)) continue;
    *problem = ls_print(
        "the state \"%.*s\" was made by the group \"%s\" up to offset %lld of %s, but "
        "the group \"%s\" is at %lld, so its totals would be wrong. To start "
        "afresh, give the fold another name",
        (int)fold.length, fold.data, reader, next, place->input, place->reader,
        (long long)LS_MAX(place->position, 0));
  }
}

ls_place *ls_place_open(ls_view *view, const char *input, const char *reader, const char *folds,
                        char **problem) {
  ls_place *place = ls_allocate(sizeof *place);
  place->store = ls_store_hold(view->store);
  place->input = ls_copy_string(input);
  place->reader = ls_copy_string(reader);
  place->folds = ls_copy_string(folds);
  *problem = NULL;
  ls_sql *sql = ls_view_sql(view);
  const char *text = "SELECT next FROM positions WHERE input = ? AND reader = ? AND owner = ''";
  place->position = ls_sql_integer(ls_sql_rows(sql, text, "tt", input, reader), -1);
  load_receipts(place, sql);
  for (ls_slice fold; (fold = next_fold(&folds)).data;) check_fold(place, sql, fold, problem);
  if (sql->error && !*problem) *problem = ls_print("the store failed: %s", sql->problem);
  if (!*problem) return place;
  ls_place_free(place);
  return NULL;
}

void ls_place_free(ls_place *place) {
  if (!place) return;
  ls_ledgers_free(place->ledgers);
  ls_store_close(place->store);
  free(place->input);
  free(place->reader);
  free(place->folds);
  free(place);
}

/* A fold's own position stays, so that it is found out. */
void ls_places_cut(ls_sql *sql, const char *stream, int64_t end) {
  ls_sql_rows(sql, "UPDATE positions SET next = ?2 WHERE input = ?1 AND owner = '' AND next > ?2",
              "ti", stream, end);
  ls_sql_rows(sql, "DELETE FROM receipts WHERE input = ? AND last >= ?", "ti", stream, end);
}

static void forget(ls_sql *sql, ls_change *change, const ls_edit *edit) {
  (void)change;
  ls_sql_rows(sql, "DELETE FROM positions WHERE input = ? AND reader = ?", "tt", edit->input,
              edit->reader);
  ls_sql_rows(sql, "DELETE FROM receipts WHERE input = ? AND reader = ?", "tt", edit->input,
              edit->reader);
}

void ls_change_forget(ls_change *change, const char *input, const char *reader) {
  ls_change_edit(change, (ls_edit){.apply = forget, .input = input, .reader = reader});
}

static void fill_position(ls_view *view) {
  view->row = (ls_found){.name = ls_sql_bytes(view->rows, 0),
                         .value = ls_sql_bytes(view->rows, 1),
                         .next = sqlite3_column_double(view->rows, 2)};
}

void ls_view_positions(ls_view *view) {
  const char *text = "SELECT input, reader, next FROM positions WHERE owner = '' ORDER BY 1, 2";
  ls_view_list(view, ls_sql_rows(ls_view_sql(view), text, ""), fill_position);
}
