/* Turns CSV rows into JSON objects of strings, so that the rest of the engine knows one format. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "reader/csv_row.h"

void ls_csv_begin(ls_csv_framing *csv) {
  csv->separator = 0;
  csv->refused = false;
  csv->column_count = 0;
  ls_arena_reset(&csv->keys);
}

void ls_csv_free(ls_csv_framing *csv) {
  ls_arena_free(&csv->keys);
  free(csv->columns);
  free(csv->cells);
}

__attribute__((format(printf, 3, 4))) static void fail_row(ls_framer *framer, const ls_row *row,
                                                           const char *format, ...) {
  char problem[256];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(problem, sizeof problem, format, arguments);
  va_end(arguments);
  ls_framer_fail(framer, row->text, ls_slice_of(problem), false);
}

/* Fails a row that no header could make readable. */
static bool is_sound(ls_framer *framer, const ls_row *row) {
  if (row->text.length > framer->options->max_message) {
    ls_framer_fail_oversized(framer, row->text);
  } else if (row->verdict == LS_ROW_STRAY_QUOTE) {
    fail_row(framer, row,
             "invalid CSV: a quoted cell is not closed, or a quote inside it is not doubled");
  } else if (ls_utf8_prefix(row->text.data, row->text.length) < row->text.length) {
    fail_row(framer, row,
             "the row is not UTF-8; for another character set, give the source an encoding, such "
             "as \"windows-1252\"");
  } else {
    return true;
  }
  return false;
}

static ls_slice column_name(ls_framer *framer, size_t column) {
  ls_arena *scratch = &framer->index.scratch;
  ls_slice name = ls_trimmed(ls_cell_text(&framer->csv.cells[column], scratch));
  if (name.length > 0) return name;
  char made[32];
  snprintf(made, sizeof made, "column_%zu", column + 1);
  return ls_arena_copy(scratch, ls_slice_of(made));
}

static bool take_header(ls_framer *framer, const ls_row *row) {
  ls_csv_framing *csv = &framer->csv;
  if (!is_sound(framer, row)) return false;
  if (row->width > csv->cell_count) {
    fail_row(framer, row, "the header has more columns than the limit of %zu", csv->cell_count);
    return false;
  }
  csv->columns = ls_make_room(csv->columns, &csv->column_capacity, row->width, sizeof(ls_slice));
  csv->spaced = row->width > 1;
  for (size_t i = 1; i < row->width; i++) {
    const ls_cell *cell = &csv->cells[i];
    csv->spaced &= cell->text.data[cell->quoted ? -2 : 0] == ' ';
  }
  ls_name_set_reset(&framer->index.keys, (uint32_t)row->width);
  for (; csv->column_count < row->width; csv->column_count++) {
    ls_slice name = column_name(framer, csv->column_count);
    if (!ls_name_set_add(&framer->index.keys, name)) {
      fail_row(framer, row, "the header names the column \"%.*s\" twice, so no row can be read",
               (int)LS_MIN(name.length, 100), name.data);
      return false;
    }
    ls_json_put_string(&csv->keys, name);
    ls_arena_put_char(&csv->keys, ':');
    csv->columns[csv->column_count] = ls_arena_close(&csv->keys);
  }
  return true;
}

static void take_row(ls_framer *framer, const ls_row *row) {
  ls_csv_framing *csv = &framer->csv;
  if (csv->refused) {
    fail_row(framer, row, "the row cannot be read, because the header on line %.0f cannot",
             csv->header_line);
    return;
  }
  if (!is_sound(framer, row)) return;
  if (csv->cell_count < csv->column_count || row->width > csv->column_count) {
    size_t cells = LS_MAX(row->width, csv->cell_count);
    fail_row(
        framer, row,
        "invalid CSV: the row has %zu cell%s, but the header on line %.0f has %zu (the options "
        "header_line and separator say where and how to read it)",
        cells, cells == 1 ? "" : "s", csv->header_line, csv->column_count);
    return;
  }
  ls_arena *out = &ls_body(framer->batch)->extras;
  ls_arena_put_char(out, '{');
  for (size_t i = 0; i < csv->column_count; i++) {
    ls_arena_put_padded(out, csv->columns[i].data, csv->columns[i].length);
    ls_slice text = ls_cell_text(&csv->cells[i], &framer->index.scratch);
    if (csv->spaced && i > 0 && !csv->cells[i].quoted && text.length > 0 && text.data[0] == ' ') {
      text = (ls_slice){text.data + 1, text.length - 1};
    }
    ls_json_put_string(out, text);
    ls_arena_put_char(out, ',');
  }
  ls_json_put_closer(out, '}');
  ls_framer_add(framer, ls_arena_close(out), LS_JSON);
}

/* Passes whole lines up to `header`, or the rest of one that was too large. */
static const char *skip_lines(ls_framer *framer, const char *at, const char *until, const char *end,
                              bool last) {
  while (at < until || framer->skipping) {
    const char *next;
    const char *line_end = ls_csv_line_end(at, end, last, &next);
    if (!next) return line_end;
    at = next;
    framer->model.line++;
    framer->skipping = false;
  }
  return at;
}

size_t ls_frame_csv(ls_framer *framer, ls_slice text, bool last) {
  ls_csv_framing *csv = &framer->csv;
  const char *end = text.data + text.length;
  const char *at = text.data;
  if (!csv->separator && !ls_csv_find_header(framer, text, last, &at)) return 0;
  at = skip_lines(framer, text.data, at, end, last);

  while (at < end && !framer->skipping && !ls_framer_is_full(framer)) {
    ls_row row = ls_csv_read_row(csv, csv->separator, at, end, last);
    if (row.verdict == LS_ROW_UNFINISHED) {
      if ((size_t)(end - at) <= (size_t)framer->options->max_message + 1) break;
      /* Too large, or a quote that never closes: either way only its first line is given up. */
      row = ls_csv_read_row(csv, csv->separator, at, end, true);
      framer->skipping = row.next == end;
      if (framer->skipping) row.lines = 0;
    }
    ls_arena_reset(&framer->index.scratch);
    bool blank = row.verdict == LS_ROW_WHOLE && row.width == 0;
    if (!blank && csv->column_count == 0 && !csv->refused) {
      csv->header_line = framer->model.line;
      csv->refused = !take_header(framer, &row);
    } else if (!blank) {
      take_row(framer, &row);
    }
    framer->model.line += row.lines;
    at = row.next;
  }
  return (size_t)(at - text.data);
}
