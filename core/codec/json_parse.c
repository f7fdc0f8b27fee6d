/* The one JSON parser (RFC 8259, UTF-8). Its helpers return null once the text has broken. */
#include <stdio.h>

#include "codec/json_index.h"
#include "codec/scan.h"

#define HOT static inline __attribute__((always_inline))

static const char too_deep[] = "nested deeper than the limit of 512";
static const char not_utf8[] = "not UTF-8 (for another character set, give the source an encoding)";
_Static_assert(LS_MAX_DEPTH == 512, "the message above names the limit");

__attribute__((cold)) static const char *broken(ls_index *index, const char *at,
                                                const char *problem) {
  index->stop = at;
  index->problem = problem;
  return NULL;
}

HOT const char *skip_space(ls_index *index, const char *at, const char *end) {
  if (LS_UNLIKELY((unsigned char)*at <= ' ')) {
    index->loose = true;
    for (; at < end && ls_is_space(*at); at++) index->newlines += *at == '\n';
  }
  return at;
}

/* Without a branch on the kind of escape, which is hard to foresee. */
HOT bool is_escape(const char *backslash) {
  enum { SHORT = 1, HEX = 2 };
  static const uint8_t classes[256] = {
      ['"'] = SHORT, ['\\'] = SHORT,      ['/'] = SHORT,       ['n'] = SHORT,
      ['r'] = SHORT, ['t'] = SHORT,       ['0' ... '9'] = HEX, ['A' ... 'F'] = HEX,
      ['a'] = HEX,   ['c' ... 'e'] = HEX, ['b'] = SHORT | HEX, ['f'] = SHORT | HEX};
  const uint8_t *at = (const uint8_t *)backslash;
  unsigned digits = classes[at[2]] & classes[at[3]] & classes[at[4]] & classes[at[5]];
  return (classes[at[1]] & SHORT) | (digits & (at[1] == 'u') * HEX);
}

/* From after the opening quote to the closing one. UTF-8 is checked later, all at once. */
HOT const char *skip_string(ls_index *index, ls_scanner *scanner, const char *at, ls_node *node,
                            uint8_t escaped) {
  while (LS_UNLIKELY(*(at = ls_scan_to_stop(scanner, at)) != '"')) {
    if (*at != '\\') return broken(index, at, "a string must be closed, or this character escaped");
    node->flags |= escaped;
    if (LS_UNLIKELY(!is_escape(at))) {
      return broken(
          index, at,
          at[1] == 'u' ? "\\u needs four hex digits" : "a backslash that starts no escape");
    }
    at += 2; /* hex digits are plain */
  }
  return at;
}

HOT const char *skip_digits(ls_index *index, const char *at) {
  if (LS_UNLIKELY(!ls_is_digit(*at))) return broken(index, at, "expected a digit");
  do at++;
  while (ls_is_digit(*at));
  return at;
}

HOT const char *skip_number(ls_index *index, const char *at) {
  if (*at == '-') at++;
  if (LS_UNLIKELY(at[0] == '0' && ls_is_digit(at[1]))) {
    return broken(index, at, "a number cannot have a leading zero");
  }
  at = skip_digits(index, at);
  if (at && *at == '.') at = skip_digits(index, at + 1);
  if (at && LS_UNLIKELY((*at | 0x20) == 'e')) {
    at = skip_digits(index, at + 1 + (at[1] == '+' || at[1] == '-'));
  }
  return at;
}

HOT const char *skip_scalar(ls_index *index, ls_scanner *scanner, const char *at, ls_node *node) {
  if (*at == '"') {
    node->type = LS_STRING;
    at = skip_string(index, scanner, at + 1, node, LS_ESCAPED);
    return at ? at + 1 : NULL;
  }
  if (ls_is_digit(*at) || *at == '-') {
    node->type = LS_NUMBER;
    return skip_number(index, at);
  }
  if (memcmp(at, "null", 4) == 0) {
    node->type = LS_NULL;
    return at + 4;
  }
  if (memcmp(at, "true", 4) == 0) {
    node->type = LS_TRUE;
    return at + 4;
  }
  node->type = LS_FALSE;
  return memcmp(at, "false", 5) == 0 ? at + 5 : broken(index, at, "expected a value");
}

/* From a member's start to its value. */
HOT const char *skip_key(ls_index *index, ls_scanner *scanner, const char *at, const char *end,
                         ls_node *node) {
  if (LS_UNLIKELY(*at != '"')) return broken(index, at, "expected a key in double quotes");
  const char *key = at + 1;
  at = skip_string(index, scanner, key, node, LS_KEY_ESCAPED);
  if (!at) return NULL;
  node->key = (uint32_t)(key - index->text);
  node->key_length = (uint32_t)(at - key);
  if (LS_UNLIKELY(*++at != ':')) {
    at = skip_space(index, at, end);
    if (*at != ':') return broken(index, at, "expected ':'");
  }
  return skip_space(index, at + 1, end);
}

/* Returns where the next node goes, when `used` fill the index. */
__attribute__((cold)) static size_t make_room(ls_index *index, size_t used) {
  if (index->only_validate && used > 0) return 0;
  index->nodes = ls_make_room(index->nodes, &index->capacity, used + 64, sizeof(ls_node));
  return used;
}

/* Checks the value's text from one window through another. It begins a little before them, where
 * all is ASCII, so that the first is checked as one block. */
static bool is_utf8(ls_index *index, const char *first, const char *last) {
  const char *start = first - LS_MIN(first - index->text, 3);
  const char *end = last + LS_MIN(index->stop - last, LS_WINDOW);
  start = end - LS_MIN(end - index->text, LS_MAX(end - start, LS_WINDOW + 3));
  const char *fault = start + ls_utf8_prefix(start, (uint32_t)(end - start));
  return fault == end || broken(index, fault, not_utf8);
}

bool ls_json_parse(ls_index *index, const char *text, const char *end) {
  struct {
    uint32_t node;
    char outer_closer;
  } open[LS_MAX_DEPTH];
  size_t depth = 0;
  char closer = 0; /* of the innermost open value */
  size_t used = 0;
  const char *at = text;
  ls_scanner scanner = {0};
  ls_scan_window(&scanner, text);

  index->text = text;
  index->newlines = 0;
  index->is_deep = index->loose = index->settled = false;
  if (index->scratch.blocks) ls_arena_reset(&index->scratch);

  for (;;) {
    if (LS_UNLIKELY(used == index->capacity)) used = make_room(index, used);
    ls_node *node = &index->nodes[used++];
    node->flags = node->field = 0;
    if (closer == '}') {
      at = skip_key(index, &scanner, at, end, node);
      if (!at) return false;
    }
    const char *start = at;
    node->start = (uint32_t)(start - text);
    if ((*at | 0x20) == '{') {
      if (LS_UNLIKELY(depth >= LS_MAX_DEPTH / 2)) {
        index->is_deep = true;
        if (depth == LS_MAX_DEPTH) return broken(index, at, too_deep);
      }
      open[depth].node = (uint32_t)used - 1;
      open[depth++].outer_closer = closer;
      node->type = *at == '{' ? LS_OBJECT : LS_ARRAY;
      closer = (char)(*at + 2);
      at = skip_space(index, at + 1, end);
      if (*at != closer) continue;
    } else {
      at = skip_scalar(index, &scanner, at, node);
      if (!at) return false;
      node->length = (uint32_t)(at - start);
      node->span = 1;
    }

    while (depth > 0) {
      if (*at == ',') break;
      at = skip_space(index, at, end);
      if (*at == ',') break;
      if (LS_UNLIKELY(*at != closer)) {
        return broken(index, at, closer == '}' ? "expected ',' or '}'" : "expected ',' or ']'");
      }
      node = &index->nodes[open[--depth].node];
      node->length = (uint32_t)(++at - text) - node->start;
      node->span = (uint32_t)used - open[depth].node;
      closer = open[depth].outer_closer;
    }
    if (depth == 0) break;
    at = skip_space(index, at + 1, end);
  }
  index->stop = at;
  return !scanner.first_foreign || is_utf8(index, scanner.first_foreign, scanner.last_foreign);
}

bool ls_json_parse_whole(ls_index *index, const char *text, const char *end) {
  while (text < end && ls_is_space(*text)) text++;
  if (!ls_json_parse(index, text, end)) return false;
  const char *at = index->stop;
  while (at < end && ls_is_space(*at)) at++;
  return at == end || broken(index, at, "expected nothing more after the value");
}

/* Names what people write that JSON does not have. */
static const char *usual_cause(const char *text, const char *stop) {
  const char *before = stop;
  while (before > text && ls_is_space(before[-1])) before--;
  if (before > text && before[-1] == ',' && (*stop == '}' || *stop == ']'))
    return "JSON has no trailing commas";
  if (strncmp(stop, "NaN", 3) == 0 || strncmp(stop, "Infinity", 8) == 0)
    return "JSON has no NaN or Infinity";
  if (strncmp(stop, "```", 3) == 0) return "this is a Markdown fence";
  if (*stop == '/' || *stop == '#') return "JSON has no comments";
  return *stop == '\'' ? "JSON has only double quotes" : NULL;
}

ls_slice ls_json_explain(ls_index *index, const char *text, const char *end, double line) {
  enum { LONGEST = 200 };
  const char *stop = index->stop;
  if (index->problem == too_deep) return ls_slice_of(too_deep);
  if (stop >= end) return ls_slice_of("invalid JSON: it ends before the value is complete");

  const char *newline = memrchr(text, '\n', (size_t)(stop - text));
  const char *cause = index->problem == not_utf8 ? NULL : usual_cause(text, stop);
  char found[16];
  unsigned char byte = (unsigned char)*stop;
  snprintf(found, sizeof found, byte >= ' ' && byte < 0x7F ? "'%c'" : "byte 0x%02X", byte);
  char *into = ls_arena_reserve(&index->scratch, LONGEST);
  index->scratch.next +=
      snprintf(into, LONGEST, "invalid JSON at line %.0f, column %td (%s): %s",
               line + (double)ls_count_newlines(text, (size_t)(stop - text)),
               newline ? stop - newline : stop - text + 1, found, cause ? cause : index->problem);
  return ls_arena_close(&index->scratch);
}
