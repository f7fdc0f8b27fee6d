/* The part of a cursor that only C sees. Its operations are in ffi/cursor.h. */
#pragma once

#include "codec/json_split.h"
#include "engine/batch.h"

typedef struct {
  ls_cursor head;
  ls_index index;
  uint32_t next, stop;  /* in `in` */
  const ls_record *run; /* being split, or null */
  ls_json_splitter splitter;
  const ls_record *lasting; /* the current record where it outlives the cursor, once there is one */

  bool indexed; /* `index` is that of the current record */

  /* Bit n is field n. */
  uint64_t changed;        /* it has a replacement; an absent one removes it */
  uint64_t changed_inside; /* a field below it has */
  ls_slice replacements[LS_MAX_FIELDS];
  ls_slice problem;
} ls_cursor_body;

static inline ls_cursor_body *ls_cursor_of(ls_cursor *cursor) { return (ls_cursor_body *)cursor; }

/* Where a result is written, for ls_cursor_commit to add it. */
static inline ls_arena *ls_cursor_output(ls_cursor *cursor) {
  return &ls_body(cursor->out)->values;
}
void ls_cursor_commit(ls_cursor *cursor, int kind);

/* Fills the slots from the index. */
void ls_cursor_pick(ls_cursor_body *cursor);
