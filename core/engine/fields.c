/* Reads just the fields that a stage uses, and splices its changes into the record's own bytes.
 * The result must equal what the full encoder (lua/encode.c) writes, byte for byte. */
#include <math.h>

#include "codec/number.h"
#include "engine/cursor.h"

static uint64_t bit(uint32_t field) { return UINT64_C(1) << field; }

/* Gives the children's slots their nodes. Of a repeated key, the last counts. */
static void find_children(ls_cursor_body *cursor, const ls_field *field, const ls_node *object) {
  ls_index *index = &cursor->index;
  const ls_field *children = cursor->head.fields + field->first_child;
  ls_slot *slots = cursor->head.slots + field->first_child;
  unsigned count = field->child_count;
  /* Most keys differ from all that are wanted in their length or their ends. */
  uint64_t wanted = 0;
  for (unsigned i = 0; i < count; i++) wanted |= ls_sieve_bit(children[i].name);
  LS_FOR_CHILDREN (member, object) {
    ls_slice key = ls_node_key(index->text, member, &index->scratch);
    if (!(wanted & ls_sieve_bit(key))) continue;
    for (unsigned i = 0; i < count; i++) {
      if (ls_slice_equal(children[i].name, key)) {
        slots[i].node = (uint32_t)(member - index->nodes);
        break;
      }
    }
  }
}

static void read_scalar(ls_index *index, const ls_node *node, ls_slot *slot) {
  if (node->type == LS_STRING) {
    slot->text = ls_node_string(index->text, node, &index->scratch);
  } else if (node->type == LS_NUMBER) {
    slot->text = ls_node_text(index->text, node);
    if (!ls_number_parse(slot->text, &slot->number)) slot->type = LS_BIG_INTEGER;
  }
}

void ls_cursor_pick(ls_cursor_body *cursor) {
  ls_cursor *head = &cursor->head;
  for (uint32_t i = 0; i < head->field_count; i++) {
    head->slots[i].type = LS_ABSENT;
    head->slots[i].node = 0;
  }
  if (!cursor->indexed) {
    /* A doc that nothing looks at may as well be an object. */
    static const uint8_t types[] = {
        [LS_TEXT] = LS_STRING, [LS_RAW] = LS_OBJECT, [LS_TOMBSTONE] = LS_NO_VALUE};
    head->slots[0] = (ls_slot){.type = types[head->record.kind],
                               .text = {head->record.data, head->record.length}};
    return;
  }
  /* Parents come before their children. */
  for (uint32_t i = 0; i < head->field_count; i++) {
    ls_slot *slot = &head->slots[i];
    if (i > 0 && slot->node == 0) continue;
    const ls_field *field = &head->fields[i];
    ls_node *node = &cursor->index.nodes[slot->node];
    node->field = (uint8_t)i;
    slot->type = node->type;
    if (node->type == LS_OBJECT) {
      if (field->child_count > 0) find_children(cursor, field, node);
    } else if (field->read) {
      read_scalar(&cursor->index, node, slot);
    }
  }
}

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

/* ---- Changes ---- */

static void replace(ls_cursor *cursor, uint32_t field, ls_slice replacement) {
  ls_cursor_body *body = ls_cursor_of(cursor);
  body->replacements[field] = replacement;
  body->changed |= bit(field);
  while (field > 0) {
    field = cursor->fields[field].parent;
    body->changed_inside |= bit(field);
  }
}

/* The field's node, or null if the record lacks it. */
static const ls_node *node_of(ls_cursor *cursor, uint32_t field) {
  const ls_slot *slot = &cursor->slots[field];
  return slot->type == LS_ABSENT ? NULL : &ls_cursor_of(cursor)->index.nodes[slot->node];
}

void ls_cursor_remove(ls_cursor *cursor, uint32_t field) {
  if (node_of(cursor, field)) replace(cursor, field, (ls_slice){0});
}

bool ls_cursor_set_number(ls_cursor *cursor, uint32_t field, double number) {
  ls_index *index = &ls_cursor_of(cursor)->index;
  const ls_node *node = node_of(cursor, field);
  if (node && ls_node_is_number(index->text, node, number)) return true;
  if (!isfinite(number)) return false;
  ls_number_put(&index->scratch, number);
  replace(cursor, field, ls_arena_close(&index->scratch));
  return true;
}

void ls_cursor_set_string(ls_cursor *cursor, uint32_t field, const char *data, uint32_t length) {
  ls_index *index = &ls_cursor_of(cursor)->index;
  const ls_node *node = node_of(cursor, field);
  ls_slice string = {data, length};
  if (node && ls_node_is_string(index->text, node, string, &index->scratch)) return;
  ls_json_put_string(&index->scratch, string);
  replace(cursor, field, ls_arena_close(&index->scratch));
}

void ls_cursor_set_json(ls_cursor *cursor, uint32_t field, const char *json, uint32_t length) {
  ls_arena *scratch = &ls_cursor_of(cursor)->index.scratch;
  replace(cursor, field, ls_arena_copy(scratch, (ls_slice){json, length}));
}

/* ---- The splice ---- */

static void put_new_members(ls_cursor_body *cursor, ls_arena *out, const ls_field *field) {
  for (uint32_t i = field->first_child; i < field->first_child + field->child_count; i++) {
    if (!(cursor->changed & bit(i)) || cursor->head.slots[i].type != LS_ABSENT) continue;
    ls_json_put_string(out, cursor->head.fields[i].name);
    ls_arena_put_char(out, ':');
    ls_arena_put_padded(out, cursor->replacements[i].data, cursor->replacements[i].length);
    ls_arena_put_char(out, ',');
  }
}

static void put_object(ls_cursor_body *cursor, ls_arena *out, const ls_node *object) {
  const ls_index *index = &cursor->index;
  /* Field 0 is the document, so on a member it means "no field". */
  uint64_t touched = (cursor->changed | cursor->changed_inside) & ~bit(0);
  const ls_node *first = NULL;
  const ls_node *last = NULL;
  ls_arena_put_char(out, '{');
  LS_FOR_CHILDREN (member, object) {
    uint64_t own = bit(member->field);
    if (!(touched & own) && !index->loose) {
      if (!first) first = member;
      last = member;
      continue;
    }
    if (first) ls_json_put_members(out, index->text, first, last);
    first = NULL;

    const ls_slice *replacement =
        cursor->changed & own ? &cursor->replacements[member->field] : NULL;
    if (member->flags & LS_SHADOWED || (replacement && !replacement->data)) continue;
    ls_json_put_key(out, index->text, member);
    if (replacement) {
      ls_arena_put_padded(out, replacement->data, replacement->length);
    } else if (touched & own) {
      put_object(cursor, out, member);
    } else {
      ls_json_put_node(out, index, member);
    }
    ls_arena_put_char(out, ',');
  }
  if (first) ls_json_put_members(out, index->text, first, last);
  put_new_members(cursor, out, &cursor->head.fields[object->field]);
  ls_json_put_closer(out, '}');
}

const ls_slice *ls_cursor_splice(ls_cursor *cursor) {
  ls_cursor_body *body = ls_cursor_of(cursor);
  if (body->indexed) ls_json_mark_repeats(&body->index);
  if (!body->indexed || (!body->changed && !body->index.loose)) {
    ls_cursor_keep(cursor);
    return NULL;
  }
  ls_arena *out = ls_cursor_output(cursor);
  put_object(body, out, body->index.nodes);
  if (LS_UNLIKELY(ls_arena_open_length(out) > cursor->max_message)) {
    ls_arena_discard(out);
    body->problem = ls_explain_too_large(&body->index.scratch, cursor->max_message);
    return &body->problem;
  }
  ls_cursor_commit(cursor, LS_JSON);
  return NULL;
}
