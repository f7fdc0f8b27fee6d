#include "codec/json_index.h"

#include <endian.h>
#include <stdlib.h>

#include "codec/number.h"

enum { FEW_MEMBERS = 16, SOME_MEMBERS = 256 };

/* Equal for equal keys, and never 0. It looks only at a key's ends, without a branch. */
static uint32_t signature_of(const char *text, const ls_node *member) {
  uint32_t length = member->key_length;
  uint32_t head_length = LS_MIN(length, 8);
  const char *key = text + member->key;
  uint64_t kept = (UINT64_C(1) << head_length * 4 << head_length * 4) - 1;
  uint64_t head = le64toh(ls_word_at(key)) & kept;
  uint64_t tail = le64toh(ls_word_at(key + length - head_length)) & kept;
  return (uint32_t)ls_hash_mix(head * ls_hash_seed + length, tail << 1) | 1U << 31;
}

static bool may_repeat_among_some(const char *text, const ls_node *object) {
  uint32_t seen[SOME_MEMBERS * 4] = {0};
  unsigned members = 0;
  LS_FOR_CHILDREN (member, object) {
    uint32_t signature = signature_of(text, member);
    size_t at = signature % LS_COUNT(seen);
    while (LS_UNLIKELY(seen[at]) && seen[at] != signature) at = (at + 1) % LS_COUNT(seen);
    if (seen[at] || member->flags & LS_KEY_ESCAPED || ++members > SOME_MEMBERS) return true;
    seen[at] = signature;
  }
  return false;
}

/* A quick "no" for the usual object, whose keys are few and unlike. */
static bool may_repeat(const char *text, const ls_node *object) {
  uint64_t seen = 0;
  unsigned members = 0;
  LS_FOR_CHILDREN (member, object) {
    if (LS_UNLIKELY(member->flags & LS_KEY_ESCAPED || ++members > FEW_MEMBERS)) {
      return may_repeat_among_some(text, object);
    }
    ls_slice key = {text + member->key, member->key_length};
    uint64_t bit = ls_sieve_bit(key);
    for (const ls_node *other = object + 1; seen & bit && other < member; other += other->span) {
      if (ls_slice_equal(key, (ls_slice){text + other->key, other->key_length})) return true;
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

/* `into` has room for the node's own text, which is no shorter than what is written. */
static char *write_tight(char *into, const char *text, const ls_node *node) {
  bool object = node->type == LS_OBJECT;
  *into++ = object ? '{' : '[';
  LS_FOR_CHILDREN (child, node) {
    if (child->flags & LS_SHADOWED) continue;
    if (object) {
      into = ls_copy_padded(into, text + child->key - 1, child->key_length + 2);
      *into++ = ':';
    }
    into = child->type < LS_ARRAY ? ls_copy_padded(into, text + child->start, child->length)
                                  : write_tight(into, text, child);
    *into++ = ',';
  }
  into -= node->span > 1;
  *into++ = object ? '}' : ']';
  return into;
}

void ls_json_put_node(ls_arena *out, const ls_index *index, const ls_node *node) {
  if (index->loose && node->type >= LS_ARRAY) {
    out->next = write_tight(ls_arena_reserve(out, node->length), index->text, node);
  } else {
    ls_arena_put_padded(out, index->text + node->start, node->length);
  }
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
