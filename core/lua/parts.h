/* Gives the results of a flat_map over a batch back to the messages that were gathered. */
#pragma once

#include "engine/cursor.h"
#include "lua/values.h"

typedef struct {
  const ls_record *part;
  uint32_t node; /* of its doc in the list, while that is as it was gathered */
} ls_part;

typedef struct {
  ls_cursor *cursor;
  ls_part *parts;
  uint32_t count; /* 0 if the current record is no batch */
  bool one_result_each;
  const ls_envelope *partless;
  const ls_original *own_list; /* one that is known to be of the current record */
} ls_parts;

ls_parts ls_parts_of(ls_cursor *cursor, ls_arena *scratch, uint32_t result_count);
/* `result` was made of the value on top of the stack, at `position` from 1. A part's own doc
 * becomes that message again. Else, with one result for each part, it takes the envelope of the
 * part at its position, but a failure still concerns the whole batch. */
void ls_credit_part(lua_State *L, ls_parts *parts, uint32_t position, ls_record *result);
/* The part that it would credit, or null. */
const ls_part *ls_part_behind(lua_State *L, ls_parts *parts, uint32_t position, bool *is_own_doc);
/* The message or part whose very string or null is on top of the stack, or null. Only that knows
 * whether it is text, JSON or a tombstone. */
const ls_record *ls_unchanged_scalar(lua_State *L, ls_parts *parts, uint32_t position);
