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
  partless->part_count = 0;
  found.partless = partless;
  return found;
}

static int compare_nodes(const void *a, const void *b) {
  uint32_t left = ((const ls_part *)a)->node;
  uint32_t right = ((const ls_part *)b)->node;
  return (left > right) - (left < right);
}

/* The part whose own doc is on top of the stack, or null. */
static const ls_record *find_owner(lua_State *L, ls_parts *parts) {
  const ls_record *list = &parts->cursor->record;
  ls_shape shape;
  if (!list->gathered || !lua_istable(L, -1) || !ls_recall(L, &shape) || !shape.node) return NULL;
  if (shape.original != parts->own_list) {
    ls_slice text = ls_node_text(shape.text, shape.original->nodes);
    if (!ls_slice_equal(text, (ls_slice){list->data, list->length})) return NULL;
    parts->own_list = shape.original;
  }
  ls_part wanted = {.node = (uint32_t)(shape.node - shape.original->nodes)};
  const ls_part *owner = bsearch(&wanted, parts->parts, parts->count, sizeof wanted, compare_nodes);
  return owner ? owner->part : NULL;
}

void ls_credit_part(lua_State *L, ls_parts *parts, uint32_t position, ls_record *result) {
  const ls_record *owner = find_owner(L, parts);
  const ls_record *part =
      owner || !parts->one_result_each ? owner : parts->parts[position - 1].part;
  result->envelope = part ? part->envelope : parts->partless;
  if (!part) return;
  result->line = part->line;
  result->serial = part->serial;
  if (owner && parts->cursor->guarded) {
    result->origin = owner->origin ? owner->origin : owner;
    result->route += owner->route;
  }
}
