#include "lua/parts.h"

#include <stdlib.h>

ls_parts ls_parts_of(ls_cursor *cursor, ls_arena *scratch, uint32_t result_count) {
  const ls_envelope *envelope = cursor->envelope;
  ls_parts found = {.cursor = cursor};
  if (envelope->part_count == 0) return found;

  const ls_node *nodes = ls_cursor_of(cursor)->index.nodes;
  uint32_t node = 1;
  found.parts = ls_arena_allocate(scratch, envelope->part_count * sizeof(ls_part));
  for (const ls_record *part = envelope->parts; part < envelope->parts + envelope->part_count;
       part++) {
    if (part->failure) continue;
    found.parts[found.count++] = (ls_part){part, node};
    if (cursor->record.gathered) node += nodes[node].span;
  }
  found.one_result_each = found.count == result_count;
  ls_envelope *partless = ls_batch_envelope(cursor->out, envelope);
  partless->part_count = partless->rail = 0;
  found.partless = partless;
  return found;
}

static int compare_nodes(const void *a, const void *b) {
  uint32_t left = ((const ls_part *)a)->node;
  uint32_t right = ((const ls_part *)b)->node;
  return (left > right) - (left < right);
}

/* The part whose own doc is on top of the stack, or null. */
static const ls_part *find_owner(lua_State *L, ls_parts *parts) {
  const ls_record *list = &parts->cursor->record;
  ls_shape shape;
  if (!list->gathered || !lua_istable(L, -1) || !ls_recall(L, &shape) || !shape.node) return NULL;
  if (shape.original != parts->own_list) {
    ls_slice text = ls_node_text(shape.text, shape.original->nodes);
    if (!ls_slice_equal(text, (ls_slice){list->data, list->length})) return NULL;
    parts->own_list = shape.original;
  }
  ls_part wanted = {.node = (uint32_t)(shape.node - shape.original->nodes)};
  return bsearch(&wanted, parts->parts, parts->count, sizeof wanted, compare_nodes);
}

/* Whether the value on top of the stack is the string or null at a node of the cursor's record. */
static bool is_scalar_at(lua_State *L, ls_cursor *cursor, uint32_t number) {
  ls_index *index = &ls_cursor_of(cursor)->index;
  const ls_node *node = &index->nodes[number];
  if (lua_islightuserdata(L, -1)) return !lua_touserdata(L, -1) && node->type == LS_NULL;
  if (lua_type(L, -1) != LUA_TSTRING) return false;
  return ls_node_is_string(index->text, node, ls_string_at(L, -1), &index->scratch);
}

static const ls_part *scalar_owner(lua_State *L, ls_parts *parts, uint32_t position) {
  if (!parts->one_result_each || !parts->cursor->record.gathered) return NULL;
  const ls_part *part = &parts->parts[position - 1];
  return is_scalar_at(L, parts->cursor, part->node) ? part : NULL;
}

const ls_record *ls_unchanged_scalar(lua_State *L, ls_parts *parts, uint32_t position) {
  ls_cursor *cursor = parts->cursor;
  if (lua_istable(L, -1) || !ls_cursor_of(cursor)->indexed) return NULL;
  if (parts->count == 0) return is_scalar_at(L, cursor, 0) ? &cursor->record : NULL;
  const ls_part *owner = scalar_owner(L, parts, position);
  return owner ? owner->part : NULL;
}

const ls_part *ls_part_behind(lua_State *L, ls_parts *parts, uint32_t position, bool *is_own_doc) {
  const ls_part *owner =
      lua_istable(L, -1) ? find_owner(L, parts) : scalar_owner(L, parts, position);
  *is_own_doc = owner != NULL;
  return owner || !parts->one_result_each ? owner : &parts->parts[position - 1];
}

void ls_credit_part(lua_State *L, ls_parts *parts, uint32_t position, ls_record *result) {
  bool is_own_doc;
  const ls_part *behind = ls_part_behind(L, parts, position, &is_own_doc);
  const ls_record *part = behind ? behind->part : NULL;
  if (!is_own_doc) ls_batch_mix(parts->cursor->out);
  result->envelope = part ? part->envelope : parts->partless;
  if (!part) return;
  result->line = part->line;
  result->serial = part->serial;
  if (is_own_doc && parts->cursor->guarded) {
    result->origin = part->origin ? part->origin : part;
    result->route += part->route;
  }
}
