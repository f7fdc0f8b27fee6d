#include "reader/csv_row.h"

/* Cells past this many are counted but not kept: no header has so many. */
enum { MOST_CELLS = 1 << 16 };

static bool is_break(char byte) { return byte == '\n' || byte == '\r'; }

ls_slice ls_trimmed(ls_slice text) {
  while (text.length > 0 && text.data[0] == ' ') text = (ls_slice){text.data + 1, text.length - 1};
  while (text.length > 0 && text.data[text.length - 1] == ' ') text.length--;
  return text;
}

ls_slice ls_cell_text(const ls_cell *cell, ls_arena *scratch) {
  if (!cell->doubled_quotes) return cell->text;
  for (uint32_t i = 0; i < cell->text.length; i += cell->text.data[i] == '"' ? 2 : 1) {
    ls_arena_put_char(scratch, cell->text.data[i]);
  }
  return ls_arena_close(scratch);
}

const char *ls_csv_line_end(const char *at, const char *end, bool last, const char **next) {
  while (at < end && !is_break(*at)) at++;
  if (at == end || (at + 1 == end && *at == '\r')) {
    *next = last ? end : NULL;
  } else {
    *next = at + 1 + (at[0] == '\r' && at[1] == '\n');
  }
  return at;
}

/* From after the opening quote to the closing one, or null. */
static const char *find_closing_quote(const char *at, const char *end, ls_cell *cell) {
  while ((at = memchr(at, '"', (size_t)(end - at))) && at[1] == '"') {
    cell->doubled_quotes = true;
    at += 2;
  }
  return at;
}

static uint32_t count_breaks(ls_slice text) {
  uint32_t count = 0;
  for (uint32_t i = 0; i < text.length; i++) {
    count += text.data[i] == '\n' || (text.data[i] == '\r' && text.data[i + 1] != '\n');
  }
  return count;
}

static ls_row ending_with_line(ls_row row, const char *at, const char *end, bool last) {
  row.text.length = (uint32_t)(ls_csv_line_end(at, end, last, &row.next) - row.text.data);
  if (!row.next) row.verdict = LS_ROW_UNFINISHED;
  return row;
}

ls_row ls_csv_read_row(ls_csv_framing *csv, char separator, const char *at, const char *end,
                       bool last) {
  ls_row row = {.text.data = at, .lines = 1};
  const ls_row stray = {.verdict = LS_ROW_STRAY_QUOTE, .text.data = at, .lines = 1};
  csv->cell_count = 0;
  for (size_t count = 1;; count++, at++) {
    ls_cell cell = {.text.data = at};
    while (*at == ' ' && separator != ' ') at++;
    if (*at == '"') {
      cell.text.data = at + 1;
      cell.quoted = true;
      at = find_closing_quote(at + 1, end, &cell);
      if (!at && !last) return (ls_row){.verdict = LS_ROW_UNFINISHED};
      if (!at) return ending_with_line(stray, row.text.data, end, last);
      cell.text.length = (uint32_t)(at++ - cell.text.data);
      row.lines += count_breaks(cell.text);
      while (*at == ' ' && separator != ' ') at++;
      if (at < end && *at != separator && !is_break(*at))
        return ending_with_line(stray, row.text.data, end, last);
      /* `""` alone is how a single column writes an empty row. */
      if (cell.text.length > 0 || (count == 1 && *at != separator)) row.width = count;
    } else {
      const char *start = at;
      while (*at != separator &&
             (LS_UNLIKELY((unsigned char)*at <= '\r') ? at < end && !is_break(*at) : true))
        at++;
      cell.text.length = (uint32_t)(at - cell.text.data);
      if (at > start) row.width = count;
    }
    if (count <= MOST_CELLS) {
      csv->cells = ls_make_room(csv->cells, &csv->cell_capacity, count, sizeof cell);
      csv->cells[csv->cell_count++] = cell;
    }
    if (*at != separator) return ending_with_line(row, at, end, last);
  }
}
