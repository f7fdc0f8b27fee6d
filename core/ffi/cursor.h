/* Cursors: one stage's walk over one batch. */
#pragma once

#include "ffi/batch.h"

typedef enum {
  LS_ABSENT,
  LS_NULL,
  LS_FALSE,
  LS_TRUE,
  LS_NUMBER,
  LS_STRING,
  LS_BIG_INTEGER,
  LS_ARRAY,
  LS_OBJECT,
  LS_NO_VALUE /* a tombstone */
} ls_value_type;

/* One step of a path that a stage uses. Field 0 is the document; a field's children are
 * consecutive, in the order of their names. */
typedef struct {
  ls_slice name;
  uint8_t parent, first_child, child_count;
  bool read; /* false if the stage only assigns to it */
} ls_field;

/* A field's value in the current record. */
typedef struct {
  double number;
  ls_slice text; /* valid until the cursor moves */
  uint32_t node;
  uint8_t type;
} ls_slot;

typedef struct {
  ls_batch *in, *out;
  const ls_field *fields; /* borrowed, and set by the state that is about to move the cursor */
  uint32_t field_count;
  uint32_t max_message;
  bool guarded;                /* a handler may ask for the origins of what comes out */
  bool stop_at_failure;        /* pause after each failed record */
  bool skims;                  /* nothing looks at the doc, so LS_RAW records are not parsed */
  uint32_t visited;            /* messages seen so far, failed ones included */
  uint32_t consumed;           /* the stage's own count */
  ls_record record;            /* the current one */
  const ls_envelope *envelope; /* what its results carry */
  ls_slice note;               /* the stage's own, from the thread that moved it */
  ls_slot slots[LS_MAX_FIELDS];
} ls_cursor;

/* Borrows `in`, which may be null for a cursor that is only used with ls_cursor_visit. */
ls_cursor *ls_cursor_new(ls_batch *in, uint32_t max_message);
void ls_cursor_free(ls_cursor *cursor);
/* Borrows `in` instead, to walk over just one of its records. */
void ls_cursor_aim(ls_cursor *cursor, ls_batch *in, uint32_t position);
/* Moves to the next healthy record and fills the slots; failed ones go to `out` on the way.
 * Returns false at the end, and also to pause: give it a new `out`, and it goes on. */
bool ls_cursor_next(ls_cursor *cursor);
bool ls_cursor_has_more(ls_cursor *cursor);
/* The position in `in` of the first record that the cursor is not done with. */
uint32_t ls_cursor_position(ls_cursor *cursor);
/* Makes `record` the current one. Returns false if it is no readable value. */
bool ls_cursor_visit(ls_cursor *cursor, const ls_record *record);
/* Sets the `text` of a field that is a list or an object to its JSON, as the encoder would write
 * it. Returns false for any other, and in a record that is nested half as deep as the limit. */
bool ls_cursor_text_of(ls_cursor *cursor, uint32_t field);
/* Gives its results an envelope of their own, with this key; null for none. */
void ls_cursor_rekey(ls_cursor *cursor, const char *key, uint32_t length);
/* Each of these adds a result for the current record to `out`. */
void ls_cursor_keep(ls_cursor *cursor);
void ls_cursor_fail(ls_cursor *cursor, const ls_failure *failure);
/* The record with the changes below. Returns null, or why it cannot be added. */
const ls_slice *ls_cursor_splice(ls_cursor *cursor);

/* Write a result piece by piece, for encoders that know its shape. `prefix` is JSON text to go
 * before the value; a comma goes after it. Those that can fail return false. */
void ls_cursor_put_json(ls_cursor *cursor, const char *json, uint32_t length);
bool ls_cursor_put_number(ls_cursor *cursor, const char *prefix, uint32_t prefix_length,
                          double number);
bool ls_cursor_put_string(ls_cursor *cursor, const char *prefix, uint32_t prefix_length,
                          const char *data, uint32_t length);
/* Ends an object or a list inside the result. */
void ls_cursor_put_end(ls_cursor *cursor, char closer);
/* Ends the outermost object and adds the result if `keep` and it fits; else drops it. */
bool ls_cursor_put_last(ls_cursor *cursor, bool keep);

/* Changes to a field of the current record, whose parent must be an object there. */
void ls_cursor_remove(ls_cursor *cursor, uint32_t field);
/* Returns false for a new number that JSON cannot hold. */
bool ls_cursor_set_number(ls_cursor *cursor, uint32_t field, double number);
void ls_cursor_set_string(ls_cursor *cursor, uint32_t field, const char *data, uint32_t length);
void ls_cursor_set_json(ls_cursor *cursor, uint32_t field, const char *json, uint32_t length);
