/* Validates one JSON value and notes where each of its parts lies, without copying any. */
#pragma once

#include "base/name_set.h"
#include "codec/json_string.h"

enum {
  LS_ESCAPED = 1,     /* the string holds an escape */
  LS_KEY_ESCAPED = 2, /* the key does */
  LS_SHADOWED = 4     /* a later member has the same key, and counts instead */
};

/* One value. Its members or elements follow it, in order. Offsets are into the indexed text. */
typedef struct {
  uint32_t start, length;
  uint32_t key, key_length; /* inside its quotes; members only */
  uint32_t span;            /* this node and all inside it */
  uint8_t type;             /* an ls_value_type; big integers are LS_NUMBER */
  uint8_t flags;
  uint8_t field; /* free for the index's user; starts as 0 */
} ls_node;

/* A zeroed index is ready for use, and for reuse. */
typedef struct {
  const char *text;
  ls_node *nodes;
  size_t capacity;
  const char *stop;    /* after the value, or where it broke */
  const char *problem; /* what was wrong there */
  uint32_t newlines;
  bool is_deep;       /* it reaches half of LS_MAX_DEPTH */
  bool loose;         /* the text has white space or shadowed members, which output leaves out */
  bool settled;       /* ls_json_mark_repeats has run */
  bool only_validate; /* set by the user: keep no nodes */
  ls_arena scratch;   /* emptied by each parse */
  ls_name_set keys;
} ls_index;

#define LS_FOR_CHILDREN(child, parent)                                                           \
  for (__typeof__ (&*(parent))(child) = (parent) + 1, after_##child = (parent) + (parent)->span; \
       (child) < after_##child; (child) += (child)->span)

/* Indexes the value that starts at `text`. Unless the value is known to be valid, `*end` must be a
 * newline or a NUL. Padding must follow. */
bool ls_json_parse(ls_index *index, const char *text, const char *end);
/* As ls_json_parse, where white space and nothing else may surround the value. */
bool ls_json_parse_whole(ls_index *index, const char *text, const char *end);
/* Says why the parse failed, as a piece of the scratch. `text` began at `line`, and was cut at
 * `end`. */
ls_slice ls_json_explain(ls_index *index, const char *text, const char *end, double line);

/* Sets LS_SHADOWED where it applies. */
void ls_json_mark_repeats(ls_index *index);
/* Appends a value as it was written, less what makes the text loose. */
void ls_json_put_node(ls_arena *out, const ls_index *index, const ls_node *node);
void ls_index_free(ls_index *index);

static inline ls_slice ls_node_text(const char *text, const ls_node *node) {
  return (ls_slice){text + node->start, node->length};
}

/* What a key or a string stands for. Escaped ones become pieces of `scratch`. */
static inline ls_slice ls_node_key(const char *text, const ls_node *node, ls_arena *scratch) {
  ls_slice inside = {text + node->key, node->key_length};
  return LS_UNLIKELY(node->flags & LS_KEY_ESCAPED) ? ls_json_unescape(scratch, inside) : inside;
}

static inline ls_slice ls_node_string(const char *text, const ls_node *node, ls_arena *scratch) {
  ls_slice inside = {text + node->start + 1, node->length - 2};
  return node->flags & LS_ESCAPED ? ls_json_unescape(scratch, inside) : inside;
}

/* Appends a member's key as it was written, and a colon. */
static inline void ls_json_put_key(ls_arena *out, const char *text, const ls_node *member) {
  ls_arena_put_padded(out, text + member->key - 1, member->key_length + 3);
  out->next[-1] = ':';
}

/* Appends the members from `first` to `last` as they were written, and a comma. */
static inline void ls_json_put_members(ls_arena *out, const char *text, const ls_node *first,
                                       const ls_node *last) {
  uint32_t start = first->key - 1;
  ls_arena_put_padded(out, text + start, last->start + last->length + 1 - start);
  out->next[-1] = ',';
}

/* Ends a list or object whose items were each followed by a comma. */
static inline void ls_json_put_closer(ls_arena *out, char closer) {
  out->next -= out->next[-1] == ',';
  ls_arena_put_char(out, closer);
}

/* Whether a node still stands for a value, so that its own spelling can be kept. */
bool ls_node_is_number(const char *text, const ls_node *node, double number);
bool ls_node_is_string(const char *text, const ls_node *node, ls_slice string, ls_arena *scratch);
