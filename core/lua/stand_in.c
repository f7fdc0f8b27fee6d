/* The text for a table that stands in for a part of a record. */
#include "engine/cursor.h"

bool ls_cursor_text_of(ls_cursor *cursor, uint32_t field) {
  ls_index *index = &ls_cursor_of(cursor)->index;
  ls_slot *slot = &cursor->slots[field];
  if (!ls_cursor_of(cursor)->indexed || slot->type < LS_ARRAY || index->is_deep) return false;
  const ls_node *node = &index->nodes[slot->node];
  ls_json_mark_repeats(index);
  slot->text = ls_node_text(index->text, node);
  if (index->loose) {
    ls_json_put_node(&index->scratch, index, node);
    slot->text = ls_arena_close(&index->scratch);
  }
  return true;
}
