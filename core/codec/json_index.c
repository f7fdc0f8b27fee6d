#include "codec/json_index.h"

#include <stdlib.h>

#include "codec/number.h"

enum { FEW_NODES = 64 };

/* A quick "no" for the usual object, whose keys are few and unlike. */
static bool may_repeat(const char *text, const ls_node *object) {
  uint64_t seen = 0;
  unsigned members = 0;
  LS_FOR_CHILDREN (member, object) {
    if (LS_UNLIKELY(member->flags & LS_KEY_ESCAPED || ++members > FEW_NODES / 2)) return true;
    ls_slice key = {text + member->key, member->key_length};
    /* An empty key is read as its quotes. */
    unsigned signature = key.length * 11 + (unsigned char)key.data[0] * 5U +
                         (unsigned char)key.data[(ptrdiff_t)key.length - 1];
    uint64_t bit = UINT64_C(1) << signature % 64;
    if (seen & bit) {
      for (const ls_node *other = object + 1; other < member; other += other->span) {
        if (ls_slice_equal(key, (ls_slice){text + other->key, other->key_length})) return true;
      }
    }
    seen |= bit;
  }
  return false;
}

static void mark_object(ls_index *index, ls_node *object) {
  uint32_t count = 0;
  LS_FOR_CHILDREN (member, object) count++;
  ls_node **members = ls_arena_allocate(&index->scratch, count * sizeof(ls_node *));
  count = 0;
  LS_FOR_CHILDREN (member, object) members[count++] = member;

  ls_name_set_reset(&index->keys, count);
  while (count-- > 0) {
    if (!ls_name_set_add(&index->keys, ls_node_key(index->text, members[count], &index->scratch))) {
      members[count]->flags |= LS_SHADOWED;
      index->loose = true;
    }
  }
}

void ls_json_mark_repeats(ls_index *index) {
  if (index->settled) return;
  index->settled = true;
  ls_node *end = index->nodes + index->nodes->span;
  for (ls_node *node = index->nodes; node < end; node++) {
    if (node->type == LS_OBJECT && may_repeat(index->text, node)) mark_object(index, node);
  }
}

void ls_json_put_node(ls_arena *out, const ls_index *index, const ls_node *node) {
  if (!index->loose || node->type < LS_ARRAY) {
    ls_arena_put_padded(out, index->text + node->start, node->length);
    return;
  }
  bool object = node->type == LS_OBJECT;
  ls_arena_put_char(out, object ? '{' : '[');
  LS_FOR_CHILDREN (child, node) {
    if (child->flags & LS_SHADOWED) continue;
    if (object) ls_json_put_key(out, index->text, child);
    ls_json_put_node(out, index, child);
    ls_arena_put_char(out, ',');
  }
  ls_json_put_closer(out, object ? '}' : ']');
}

bool ls_node_is_number(const char *text, const ls_node *node, double number) {
  double own;
  return node->type == LS_NUMBER && ls_number_parse(ls_node_text(text, node), &own) &&
         own == number;
}

bool ls_node_is_string(const char *text, const ls_node *node, ls_slice string, ls_arena *scratch) {
  return node->type == LS_STRING && ls_slice_equal(ls_node_string(text, node, scratch), string);
}

void ls_index_free(ls_index *index) {
  free(index->nodes);
  ls_arena_free(&index->scratch);
  ls_name_set_free(&index->keys);
}
