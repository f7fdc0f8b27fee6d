/* JSON objects to CSV rows that a spreadsheet will not run. */
#include <stdio.h>
#include <stdlib.h>

#include "codec/scan.h"
#include "engine/cursor.h"

struct ls_csv_writer {
  char separator;
  bool selects;
  ls_name_set columns;
  ls_arena names;
  const ls_node **cells; /* of the record last checked, by column */
  char problem[256];
};

static void expect_columns(ls_csv_writer *self, uint32_t count) {
  ls_name_set_reset(&self->columns, count);
  self->cells = ls_resize(self->cells, (count + 1) * sizeof(ls_node *));
}

static void add_column(ls_csv_writer *self, ls_slice name) {
  ls_name_set_add(&self->columns, ls_arena_copy(&self->names, name));
}

ls_csv_writer *ls_csv_writer_new(char separator, const char **columns, uint32_t count,
                                 bool selects) {
  ls_csv_writer *self = ls_allocate(sizeof *self);
  self->separator = separator;
  self->selects = selects;
  expect_columns(self, count);
  for (uint32_t i = 0; i < count; i++) add_column(self, ls_slice_of(columns[i]));
  return self;
}

void ls_csv_writer_free(ls_csv_writer *writer) {
  ls_name_set_free(&writer->columns);
  ls_arena_free(&writer->names);
  free(writer->cells);
  free(writer);
}

const char *ls_csv_writer_check(ls_csv_writer *writer, ls_cursor *cursor) {
  ls_index *index = &ls_cursor_of(cursor)->index;
  const ls_node *object = index->nodes;
  if (!ls_cursor_of(cursor)->indexed || object->type != LS_OBJECT) {
    return "a CSV row must be a table with named fields";
  }
  ls_json_mark_repeats(index);
  if (writer->columns.count == 0) {
    if (object->span == 1) return "a table without fields cannot give a CSV file its columns";
    expect_columns(writer, object->span);
    LS_FOR_CHILDREN (member, object)
      add_column(writer, ls_node_key(index->text, member, &index->scratch));
  }
  memset(writer->cells, 0, writer->columns.count * sizeof(ls_node *));
  LS_FOR_CHILDREN (member, object) {
    ls_slice key = ls_node_key(index->text, member, &index->scratch);
    int32_t column = ls_name_set_find(&writer->columns, key);
    if (column != LS_NO_NAME) {
      writer->cells[column] = member;
    } else if (!writer->selects) {
      snprintf(
          writer->problem, sizeof writer->problem,
          "the field \"%.*s\" is not among the CSV file's columns; list them in the option columns",
          (int)LS_MIN(key.length, 100), key.data);
      return writer->problem;
    }
  }
  return NULL;
}

/* A signed number is the one harmless text that starts like a formula. */
static bool may_run(ls_slice text) {
  if (text.length == 0 || !text.data[0] || !strchr("=+-@\t\r", text.data[0])) return false;
  if (text.data[0] != '+' && text.data[0] != '-') return true;
  for (uint32_t i = 1; i < text.length; i++) {
    if (!ls_is_digit(text.data[i]) && text.data[i] != '.') return true;
  }
  return false;
}

/* Any usual separator is quoted, since a spreadsheet may split on another than ours. */
static bool needs_quotes(ls_slice text, char separator) {
  static const bool special[256] = {
      ['"'] = 1, [','] = 1, [';'] = 1, ['\t'] = 1, ['\r'] = 1, ['\n'] = 1};
  for (uint32_t i = 0; i < text.length; i++) {
    if (special[(unsigned char)text.data[i]] || text.data[i] == separator) return true;
  }
  return false;
}

static void put_cell(ls_arena *out, ls_slice text, char separator) {
  bool quoted = needs_quotes(text, separator);
  if (quoted) ls_arena_put_char(out, '"');
  if (may_run(text)) ls_arena_put_char(out, '\'');
  for (const char *quote; quoted && (quote = memchr(text.data, '"', text.length));) {
    uint32_t length = (uint32_t)(quote + 1 - text.data);
    ls_arena_put(out, text.data, length);
    ls_arena_put_char(out, '"');
    text = (ls_slice){quote + 1, text.length - length};
  }
  ls_arena_put(out, text.data, text.length);
  if (quoted) ls_arena_put_char(out, '"');
}

void ls_csv_writer_row(ls_csv_writer *writer, ls_cursor *cursor) {
  ls_index *index = &ls_cursor_of(cursor)->index;
  ls_arena *out = ls_cursor_output(cursor);
  for (uint32_t column = 0; column < writer->columns.count; column++) {
    const ls_node *node = writer->cells[column];
    if (column > 0) ls_arena_put_char(out, writer->separator);
    if (!node || node->type == LS_NULL) continue;
    if (node->type == LS_STRING) {
      put_cell(out, ls_node_string(index->text, node, &index->scratch), writer->separator);
    } else if (node->type < LS_ARRAY) {
      ls_json_put_node(out, index, node);
    } else {
      ls_json_put_node(&index->scratch, index, node);
      put_cell(out, ls_arena_close(&index->scratch), writer->separator);
    }
  }
  if (ls_arena_open_length(out) == 0) ls_arena_put(out, "\"\"", 2); /* a blank line is no row */
  ls_cursor_commit(cursor, LS_TEXT);
}

bool ls_csv_writer_header(ls_csv_writer *writer, ls_batch *batch) {
  if (writer->columns.count == 0) return false;
  ls_record model = {.envelope = ls_batch_envelope(batch, NULL)};
  ls_arena *out = &ls_body(batch)->values;
  for (uint32_t column = 0; column < writer->columns.count; column++) {
    if (column > 0) ls_arena_put_char(out, writer->separator);
    put_cell(out, writer->columns.names[column], writer->separator);
  }
  ls_batch_add_written(batch, &model, LS_TEXT);
  return true;
}
