/* Cuts one CSV row into cells (RFC 4180, and any of CR, LF and CRLF). */
#pragma once

#include "reader/framer.h"

typedef struct ls_cell {
  ls_slice text; /* inside its quotes, if it has them */
  bool quoted, doubled_quotes;
} ls_cell;

typedef enum { LS_ROW_WHOLE, LS_ROW_UNFINISHED, LS_ROW_STRAY_QUOTE } ls_row_verdict;

typedef struct {
  ls_row_verdict verdict;
  ls_slice text;    /* without its line break; only the first line of a row with a stray quote */
  const char *next; /* the next row's start */
  uint32_t lines;
  size_t width; /* cells up to the last that is not blank */
} ls_row;

/* Fills `csv->cells`. With `last`, the text at `end` is the end of the row too. */
ls_row ls_csv_read_row(ls_csv_framing *csv, char separator, const char *at, const char *end,
                       bool last);

/* Where the line at `at` stops, and in `*next` where the next starts: null if more text is needed
 * to tell. */
const char *ls_csv_line_end(const char *at, const char *end, bool last, const char **next);

/* A cell's text with its quotes undoubled, which may be a piece of `scratch`. */
ls_slice ls_cell_text(const ls_cell *cell, ls_arena *scratch);
ls_slice ls_trimmed(ls_slice text);

/* Finds the separator and the header, from the first lines. Returns false if it needs more text.
 * Else `*header` is where that row starts, or `end` if there is none. */
bool ls_csv_find_header(ls_framer *framer, ls_slice text, bool last, const char **header);
