/* Streams: blocks of records, whose locations count from 0. */
#include <math.h>

#include "engine/batch.h"
#include "store/block.h"
#include "store/store.h"

/* Reading one record reads its block, and retention drops whole ones. */
enum { BLOCK_BYTES = 512 << 10, BLOCK_RECORDS = 4096, BATCH_BYTES = 256 << 10 };

#define SELECT_STREAMS "SELECT name, first, next, bytes FROM streams "
#define FROM_THE_BLOCK_OF                                                                     \
  "FROM blocks WHERE stream = ?1 AND first >= coalesce((SELECT max(first) FROM blocks WHERE " \
  "stream"                                                                                    \
  " = ?1 AND first <= ?2), ?2) "

/* ---- Appending ---- */

static void add_block(ls_sql *sql, const char *stream, int64_t first, const ls_edit *block) {
  ls_sql_rows(sql, "INSERT INTO blocks VALUES (?, ?, ?, ?, ?, ?)", "tiidbi", stream, first,
              block->number, ls_now(), block->bytes, block->checksum);
  ls_sql_rows(sql, "UPDATE streams SET next = ?, bytes = bytes + ? WHERE name = ?", "iit",
              first + block->number, (int64_t)block->bytes.length, stream);
}

static void append(ls_sql *sql, ls_change *change, const ls_edit *edit) {
  int64_t next = ls_sql_integer(
      ls_sql_rows(sql, "SELECT next FROM streams WHERE name = ?", "t", edit->input), -1);
  if (next < 0) ls_sql_rows(sql, "INSERT INTO streams VALUES (?, 0, 0, 0)", "t", edit->input);
  next = LS_MAX(next, 0);
  if (edit->number > 0) add_block(sql, edit->input, next, edit);
  if (change->result < 0) change->result = (double)next;
}

static ls_edit block_of(ls_change *change, const ls_record *records, uint32_t count) {
  ls_edit block = {.apply = append, .bytes = ls_block_write(&change->memory, records, count)};
  for (uint32_t i = 0; i < count; i++) block.number += !records[i].failure;
  block.checksum = ls_checksum(block.bytes);
  return block;
}

void ls_change_append(ls_change *change, const char *stream, const ls_batch *batch) {
  uint32_t first = 0;
  do {
    uint32_t count = 0;
    for (size_t bytes = 0; batch && first + count < batch->count; count++) {
      const ls_record *record = &batch->records[first + count];
      bytes += record->length + record->envelope->key.length + record->envelope->headers.length;
      if (count > 0 && (bytes > BLOCK_BYTES || count == BLOCK_RECORDS)) break;
    }
    ls_edit block =
        count ? block_of(change, batch->records + first, count) : (ls_edit){.apply = append};
    block.input = stream;
    ls_change_edit(change, block);
    first += count;
  } while (batch && first < batch->count);
  change->grown = change->last->input;
}

/* ---- Reading ---- */

static int64_t read_records(ls_sql *sql, const char *stream, int64_t from, int64_t stop,
                            ls_batch *batch) {
  ls_envelope model = {.attempt = 1};
  ls_batch_store(batch, &model.topic, stream, (uint32_t)strlen(stream));
  sqlite3_stmt *row =
      ls_sql_rows(sql, "SELECT first, count, rowid, checksum " FROM_THE_BLOCK_OF "ORDER BY first",
                  "ti", stream, from);
  for (; row; row = ls_sql_next(sql, row)) {
    int64_t first = sqlite3_column_int64(row, 0);
    int64_t end = first + sqlite3_column_int64(row, 1);
    if (end <= from) continue;
    model.offset = (double)first;
    ls_slice block = ls_sql_checked_block(sql, row, 2, &ls_body(batch)->values);
    bool has_gap = batch->count > 0 && first != from;
    if (block.data && (has_gap || !ls_block_read(batch, block, &model, from, stop)))
      ls_sql_fail(sql, SQLITE_CORRUPT, "it is damaged: a block of stream:%s is wrong", stream);
    from = LS_MIN(end, stop);
    if (from == stop || ls_batch_is_full(batch, BATCH_BYTES)) break;
  }
  sqlite3_reset(row);
  return from;
}

double ls_view_read(ls_view *view, const char *stream, double from, double stop, ls_batch *batch) {
  return (double)read_records(ls_view_sql(view), stream, (int64_t)from,
                              isinf(stop) ? INT64_MAX : (int64_t)stop, batch);
}

static void fill_stream(ls_view *view) {
  view->row = (ls_found){.name = ls_sql_bytes(view->rows, 0),
                         .first = sqlite3_column_double(view->rows, 1),
                         .next = sqlite3_column_double(view->rows, 2),
                         .bytes = sqlite3_column_double(view->rows, 3)};
}

void ls_view_streams(ls_view *view) {
  ls_view_list(view, ls_sql_rows(ls_view_sql(view), SELECT_STREAMS "ORDER BY name", ""),
               fill_stream);
}

const ls_found *ls_view_stream(ls_view *view, const char *stream) {
  ls_view_list(view, ls_sql_rows(ls_view_sql(view), SELECT_STREAMS "WHERE name = ?", "t", stream),
               fill_stream);
  if (!ls_view_next(view)) return NULL;
  ls_view_stop(view);
  view->row.name = ls_slice_of(stream);
  return &view->row;
}

/* ---- Removing ---- */

void ls_stream_trim(ls_sql *sql, const char *stream, int64_t before) {
#define WHOLLY_BEFORE "FROM blocks WHERE stream = ?1 AND first < ?2 AND first + count <= ?2"
  ls_sql_rows(sql,
              "UPDATE streams SET first = gone.next, bytes = bytes - gone.size FROM (SELECT "
              "max(first + count) AS next, sum(length(records)) AS size " WHOLLY_BEFORE
              ") AS gone WHERE name = ?1 AND gone.next IS NOT NULL",
              "ti", stream, before);
  ls_sql_rows(sql, "DELETE " WHOLLY_BEFORE, "ti", stream, before);
}

/* What is left is at least `bytes`, and all of the last `seconds`. */
void ls_stream_retain(ls_sql *sql, const ls_retention *retention) {
  const char *stream = retention->stream;
  double left = (double)ls_sql_integer(
      ls_sql_rows(sql, "SELECT bytes FROM streams WHERE name = ?", "t", stream), 0);
  int64_t before = 0;
  sqlite3_stmt *row = ls_sql_rows(
      sql,
      "SELECT first + count, written, length(records) FROM blocks WHERE stream = ? ORDER BY first",
      "t", stream);
  for (; row; row = ls_sql_next(sql, row)) {
    left -= sqlite3_column_double(row, 2);
    if (sqlite3_column_double(row, 1) > ls_now() - retention->seconds && left < retention->bytes)
      break;
    before = sqlite3_column_int64(row, 0);
  }
  sqlite3_reset(row);
  if (before > 0) ls_stream_trim(sql, stream, before);
}

/* The block that the cut goes through is written again, shorter. */
static void cut(ls_sql *sql, ls_change *change, const ls_edit *edit) {
  const char *stream = edit->input;
  int64_t first = ls_sql_integer(
      ls_sql_rows(sql, "SELECT first " FROM_THE_BLOCK_OF "AND first + count > ?2 ORDER BY first",
                  "ti", stream, edit->number),
      -1);
  if (first < 0) return;
  ls_batch *kept = ls_batch_new(NULL, 0);
  if (first < edit->number) read_records(sql, stream, first, edit->number, kept);
  ls_sql_rows(sql,
              "UPDATE streams SET next = ?2, bytes = bytes - (SELECT sum(length(records)) FROM "
              "blocks WHERE stream = ?1 AND first >= ?2) WHERE name = ?1",
              "ti", stream, first);
  ls_sql_rows(sql, "DELETE FROM blocks WHERE stream = ? AND first >= ?", "ti", stream, first);
  if (kept->count > 0) {
    ls_edit block = block_of(change, kept->records, kept->count);
    add_block(sql, stream, first, &block);
  }
  ls_places_cut(sql, stream, first + kept->count);
  ls_batch_settle(kept);
}

void ls_change_cut(ls_change *change, const char *stream, double from) {
  ls_change_edit(change, (ls_edit){.apply = cut, .input = stream, .number = (int64_t)from});
}

static void drop(ls_sql *sql, ls_change *change, const ls_edit *edit) {
  (void)change;
  ls_sql_rows(sql, "DELETE FROM blocks WHERE stream = ?", "t", edit->input);
  ls_sql_rows(sql, "DELETE FROM streams WHERE name = ?", "t", edit->input);
  ls_places_cut(sql, edit->input, 0);
}

void ls_change_drop(ls_change *change, const char *stream) {
  ls_change_edit(change, (ls_edit){.apply = drop, .input = stream});
}
