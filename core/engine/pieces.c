/* Results written piece by piece, by Lua code that knows their shape. */
#include <math.h>

#include "codec/number.h"
#include "engine/cursor.h"

void ls_cursor_put_json(ls_cursor *cursor, const char *json, uint32_t length) {
  ls_arena_put(ls_cursor_output(cursor), json, length);
}

bool ls_cursor_put_number(ls_cursor *cursor, const char *prefix, uint32_t prefix_length,
                          double number) {
  if (!isfinite(number)) return false;
  ls_arena *out = ls_cursor_output(cursor);
  ls_arena_put(out, prefix, prefix_length);
  ls_number_put(out, number);
  ls_arena_put_char(out, ',');
  return true;
}

bool ls_cursor_put_string(ls_cursor *cursor, const char *prefix, uint32_t prefix_length,
                          const char *data, uint32_t length) {
  ls_arena *out = ls_cursor_output(cursor);
  if (ls_arena_open_length(out) + length > cursor->max_message) return false;
  ls_arena_put(out, prefix, prefix_length);
  ls_json_put_string(out, (ls_slice){data, length});
  ls_arena_put_char(out, ',');
  return true;
}

void ls_cursor_put_end(ls_cursor *cursor, char closer) {
  ls_json_put_closer(ls_cursor_output(cursor), closer);
  ls_arena_put_char(ls_cursor_output(cursor), ',');
}

bool ls_cursor_put_last(ls_cursor *cursor, bool keep) {
  ls_arena *out = ls_cursor_output(cursor);
  ls_json_put_closer(out, '}');
  if (!keep || ls_arena_open_length(out) > cursor->max_message) {
    ls_arena_discard(out);
    return false;
  }
  ls_cursor_commit(cursor, LS_JSON);
  return true;
}
