/* Finds the values in a text of many: separated by white space, or the elements of top-level
 * arrays. A broken value comes as one piece, and costs its neighbours nothing. The text may arrive
 * in parts, and gives the same pieces however it is cut. */
#pragma once

#include "codec/json_index.h"

/* Where a search for the end of a broken value stands. */
typedef struct {
  enum { LS_NOT_RECOVERING, LS_TO_LINE_END, LS_TO_NEXT_VALUE, LS_TO_NEXT_ELEMENT } goal;
  int value_indent, indent;
  unsigned depth;
  char last; /* the latest byte that was no white space */
  bool in_string, escaped;
} ls_json_recovery;

/* Start from a zeroed one with the first four fields and `line` set. */
typedef struct {
  uint32_t max_message;
  bool split_arrays;
  /* The text at hand. `*end` is a newline or a NUL. All before `at` is used up. */
  const char *at, *end;
  bool last; /* no more text will follow */
  double line;

  enum { LS_AT_TOP, LS_AT_FIRST_ELEMENT, LS_AT_ELEMENT, LS_AFTER_ELEMENT } place;
  int indent;                /* of `at`; -1 if it is not the first thing on its line */
  size_t verified;           /* this much text from `at` is known to hold whole values */
  ls_json_recovery skipping; /* the rest of a value that was too large */
} ls_json_splitter;

typedef struct {
  ls_slice text;
  double line;
  ls_slice problem; /* absent for a value, which `index` then describes */
  bool truncated;
} ls_json_piece;

/* Returns false when the text at hand holds no further whole piece. */
bool ls_json_split(ls_json_splitter *splitter, ls_index *index, ls_json_piece *piece);

/* Skips text that another splitter can start on afresh, without parsing it, and returns it with
 * its first line. It is empty where no such cut can be proved. */
ls_slice ls_json_split_run(ls_json_splitter *splitter, double *line);

/* How much of a message over the limit is kept for its dead letter. */
enum { LS_KEPT_OF_OVERSIZED = 4096 };

/* Says that a message is over the limit, as a piece of `scratch`. */
ls_slice ls_explain_too_large(ls_arena *scratch, uint32_t max_message);
