#include "codec/json_split.h"

#include <stdio.h>

#include "codec/scan.h"

/* An error this near the end of the text at hand may be a token that is cut in two. */
enum { LONGEST_TOKEN_CUT = 6 };

static const char byte_order_mark[] = "\xEF\xBB\xBF";

static bool is_opener(char byte) { return byte == '{' || byte == '['; }
static bool is_closer(char byte) { return byte == '}' || byte == ']'; }
static bool is_blank(char byte) { return byte == ' ' || byte == '\t' || byte == '\r'; }

ls_slice ls_explain_too_large(ls_arena *scratch, uint32_t max_message) {
  enum { LONGEST = 128 };
  char *into = ls_arena_reserve(scratch, LONGEST);
  scratch->next += snprintf(into, LONGEST,
                            "the message is larger than the limit of %u bytes "
                            "(ls.configure { max_message = ... } changes it)",
                            max_message);
  return ls_arena_close(scratch);
}

static void advance(ls_json_splitter *splitter, const char *to) {
  splitter->line += (double)ls_count_newlines(splitter->at, (size_t)(to - splitter->at));
  splitter->at = to;
}

static void skip_space(ls_json_splitter *splitter) {
  const char *at = splitter->at;
  for (; at < splitter->end; at++) {
    if (*at == '\n') {
      splitter->line++;
      splitter->indent = 0;
    } else if (is_blank(*at)) {
      splitter->indent += splitter->indent >= 0 && splitter->indent < INT32_MAX;
    } else if (*at == byte_order_mark[0] && memcmp(at, byte_order_mark, 3) == 0) {
      at += 2; /* files that were joined each bring their own */
    } else {
      break;
    }
  }
  splitter->verified -= LS_MIN(splitter->verified, (size_t)(at - splitter->at));
  splitter->at = at;
}

/* ---- Finding the end of a broken value ---- */

/* An element in the middle of a line ends at the comma or bracket that is outside it. */
static bool ends_element(ls_json_recovery *search, char byte) {
  if (search->in_string) {
    search->in_string = byte != '\n' && (search->escaped || byte != '"');
    search->escaped = !search->escaped && byte == '\\';
    return false;
  }
  if (search->depth == 0 && (byte == ',' || byte == ']')) return true;
  search->in_string = byte == '"';
  search->escaped = false;
  search->depth += is_opener(byte);
  search->depth -= search->depth > 0 && is_closer(byte);
  return false;
}

/* A value over several lines ends before a line, no deeper than its own first, that opens another,
 * or before a shallower one that closes the array around it. */
static bool starts_next_value(ls_json_recovery *search, char byte) {
  if (byte == '\n') {
    search->indent = 0;
  } else if (search->indent >= 0 && is_blank(byte)) {
    search->indent += search->indent < INT32_MAX;
  } else if (search->indent >= 0) {
    if (is_opener(byte) && search->indent <= search->value_indent) return true;
    if (byte == ']' && search->indent < search->value_indent) return true;
    search->indent = -1;
  }
  return false;
}

/* A value ends with its first line, unless that line clearly goes on. */
static bool ends_line(ls_json_recovery *search, char byte) {
  if (byte != '\n') {
    if (!is_blank(byte)) search->last = byte;
    return false;
  }
  search->indent = 0;
  if (!is_opener(search->last) && search->last != ',' && search->last != ':') return true;
  search->goal = LS_TO_NEXT_VALUE;
  return false;
}

/* Returns where reading resumes, or null if that is past the text at hand. */
static const char *recover(ls_json_recovery *search, const char *at, const char *end) {
  for (; at < end; at++) {
    bool found = search->goal == LS_TO_LINE_END     ? ends_line(search, *at)
                 : search->goal == LS_TO_NEXT_VALUE ? starts_next_value(search, *at)
                                                    : ends_element(search, *at);
    if (found) return at;
  }
  return NULL;
}

static ls_json_recovery begin_recovery(const ls_json_splitter *splitter) {
  ls_json_recovery search = {.value_indent = LS_MAX(splitter->indent, 0), .indent = -1};
  if (splitter->place == LS_AT_TOP) {
    search.goal = LS_TO_LINE_END;
  } else {
    bool has_own_lines = splitter->indent >= 0 && is_opener(*splitter->at);
    search.goal = has_own_lines ? LS_TO_NEXT_VALUE : LS_TO_NEXT_ELEMENT;
  }
  return search;
}

/* Moves past a broken value, to `resume` or, if that is null, through the text at hand. */
static void pass_broken(ls_json_splitter *splitter, ls_json_recovery search, const char *resume) {
  advance(splitter, resume ? resume : splitter->end);
  splitter->skipping = search;
  if (!resume && !splitter->last) return;

  splitter->skipping.goal = LS_NOT_RECOVERING;
  splitter->indent = search.indent;
  if (!resume) {
    splitter->place = LS_AT_TOP;
  } else if (splitter->place != LS_AT_TOP) {
    splitter->place = search.goal == LS_TO_NEXT_ELEMENT ? LS_AFTER_ELEMENT : LS_AT_FIRST_ELEMENT;
  }
}

/* Makes a piece of the broken value at `at`. `unfinished` says that it is only too large. */
static bool take_broken(ls_json_splitter *splitter, ls_index *index, ls_json_piece *piece,
                        bool unfinished) {
  const char *start = splitter->at;
  ls_json_recovery search = begin_recovery(splitter);
  const char *resume = recover(&search, start, splitter->end);
  const char *end = resume ? resume : splitter->end;
  bool oversized = (size_t)(end - start) > splitter->max_message;
  if (!resume && !splitter->last && !oversized) return false;

  while (end > start && ls_is_space(end[-1])) end--;
  *piece = (ls_json_piece){.text = {start, (uint32_t)(end - start)}, .line = splitter->line};
  if (oversized) {
    piece->text.length =
        LS_MIN(LS_MIN(piece->text.length, splitter->max_message), LS_KEPT_OF_OVERSIZED);
    piece->truncated = true;
  }
  if (oversized && (unfinished || (size_t)(index->stop - start) > splitter->max_message)) {
    piece->problem = ls_explain_too_large(&index->scratch, splitter->max_message);
  } else {
    if (unfinished) index->stop = end;
    piece->problem = ls_json_explain(index, start, end > start ? end : end + 1, splitter->line);
  }
  pass_broken(splitter, search, resume);
  return true;
}

/* ---- Taking values ---- */

typedef enum { WHOLE, BROKEN, UNFINISHED } verdict;

static verdict parse(const ls_json_splitter *splitter, ls_index *index, const char *at) {
  bool valid = ls_json_parse(index, at, splitter->end);
  size_t left = (size_t)(splitter->end - index->stop);
  if (splitter->last) return valid ? WHOLE : BROKEN;
  if (valid) return left > 0 ? WHOLE : UNFINISHED;
  return left < LONGEST_TOKEN_CUT && !memchr(index->stop, '\n', left) ? UNFINISHED : BROKEN;
}

/* A top-level value counts only if the line ends after it, a container follows a container, or
 * further values lead to one of those. So `404 not found` is one broken piece, not a number. */
static verdict parse_top_level(ls_json_splitter *splitter, ls_index *index) {
  for (const char *at = splitter->at;;) {
    verdict result = parse(splitter, index, at);
    if (result != WHOLE || splitter->verified > 0) return result;
    const char *next = index->stop;
    while (is_blank(*next)) next++;
    if (next >= splitter->end && !splitter->last) return UNFINISHED;
    if (next >= splitter->end || *next == '\n' || (is_opener(*at) && is_opener(*next))) {
      if (at == splitter->at) return WHOLE;
      splitter->verified = (size_t)(index->stop - splitter->at);
      return parse(splitter, index, splitter->at);
    }
    if (next == index->stop) {
      index->problem = "expected white space after the value";
      return BROKEN;
    }
    at = next;
  }
}

/* An element counts only if a comma or a bracket follows, or the file ends. */
static verdict parse_element(const ls_json_splitter *splitter, ls_index *index) {
  verdict result = parse(splitter, index, splitter->at);
  if (result != WHOLE) return result;
  const char *next = index->stop;
  while (next < splitter->end && ls_is_space(*next)) next++;
  if (next == splitter->end) {
    if (!splitter->last) return UNFINISHED;
    if (!ls_is_digit(index->stop[-1])) return WHOLE;
  }
  /* A missing comma between containers is reported by itself. */
  if (*next == ',' || *next == ']' || (is_opener(*splitter->at) && is_opener(*next))) return WHOLE;
  index->stop = next;
  index->problem = "expected ',' or ']'";
  return BROKEN;
}

static bool take_value(ls_json_splitter *splitter, ls_index *index, ls_json_piece *piece) {
  const char *start = splitter->at;
  bool top = splitter->place == LS_AT_TOP;
  verdict result = top ? parse_top_level(splitter, index) : parse_element(splitter, index);
  if (LS_UNLIKELY(result != WHOLE)) {
    bool may_still_fit = (size_t)(splitter->end - start) <= (size_t)splitter->max_message + 1;
    if (result == UNFINISHED && may_still_fit) return false;
    return take_broken(splitter, index, piece, result == UNFINISHED);
  }

  size_t length = (size_t)(index->stop - start);
  *piece = (ls_json_piece){.text = {start, (uint32_t)length}, .line = splitter->line};
  if (LS_UNLIKELY(length > splitter->max_message)) {
    piece->text.length = LS_MIN(splitter->max_message, LS_KEPT_OF_OVERSIZED);
    piece->problem = ls_explain_too_large(&index->scratch, splitter->max_message);
    piece->truncated = true;
  }
  splitter->at = index->stop;
  splitter->line += index->newlines;
  splitter->indent = -1;
  splitter->verified -= LS_MIN(splitter->verified, length);
  if (!top) splitter->place = LS_AFTER_ELEMENT;
  return true;
}

/* A fault of the array itself, between its elements. */
static bool array_fault(ls_json_splitter *splitter, ls_json_piece *piece, const char *problem) {
  *piece = (ls_json_piece){
      .text = {splitter->at, 0}, .line = splitter->line, .problem = ls_slice_of(problem)};
  return true;
}

/* Passes a bracket or comma of a top-level array, if one is due at `at`. */
static bool pass_punctuation(ls_json_splitter *splitter) {
  char byte = *splitter->at;
  if (splitter->place == LS_AT_TOP) {
    if (byte != '[' || !splitter->split_arrays) return false;
    splitter->place = LS_AT_FIRST_ELEMENT;
  } else if (byte == ']' && splitter->place != LS_AT_ELEMENT) {
    splitter->place = LS_AT_TOP;
  } else if (byte == ',' && splitter->place == LS_AFTER_ELEMENT) {
    splitter->place = LS_AT_ELEMENT;
  } else {
    return false;
  }
  splitter->at++;
  splitter->indent = -1;
  splitter->verified = 0;
  return true;
}

bool ls_json_split(ls_json_splitter *splitter, ls_index *index, ls_json_piece *piece) {
  if (LS_UNLIKELY(splitter->skipping.goal != LS_NOT_RECOVERING)) {
    ls_json_recovery search = splitter->skipping;
    const char *resume = recover(&search, splitter->at, splitter->end);
    pass_broken(splitter, search, resume);
  }
  do {
    skip_space(splitter);
    if (splitter->at == splitter->end) {
      if (!splitter->last || splitter->place == LS_AT_TOP) return false;
      splitter->place = LS_AT_TOP;
      return array_fault(splitter, piece, "invalid JSON: it ends before the array is closed");
    }
  } while (pass_punctuation(splitter));

  if (splitter->place == LS_AFTER_ELEMENT) {
    splitter->place = LS_AT_FIRST_ELEMENT;
    return array_fault(splitter, piece, "invalid JSON: a ',' is missing before this element");
  }
  if (splitter->place == LS_AT_ELEMENT && *splitter->at == ']') {
    splitter->place = LS_AFTER_ELEMENT;
    return array_fault(splitter, piece, "invalid JSON: JSON has no trailing commas");
  }
  return take_value(splitter, index, piece);
}

/* No value holds a closer that is followed by a line break and an opener, and recovery stops
 * there too. Returns the last such line break. */
static const char *last_sure_break(const char *start, const char *end) {
  while ((end = memrchr(start, '\n', (size_t)(end - start)))) {
    const char *before = end;
    while (before > start && ls_is_space(before[-1])) before--;
    if (before > start && is_closer(before[-1]) && is_opener(end[1])) return end;
    end = before;
  }
  return NULL;
}

/* The first bracket that may open a top-level array, or `end`. */
static const char *first_outer_array(const char *start, const char *end) {
  for (const char *at = start; (at = memchr(at, '[', (size_t)(end - at))); at++) {
    const char *before = at;
    while (before > start && is_blank(before[-1])) before--;
    if (before == start || (before[-1] != ':' && before[-1] != ',' && before[-1] != '[')) return at;
  }
  return end;
}

ls_slice ls_json_split_run(ls_json_splitter *splitter, double *line) {
  ls_slice run = {splitter->at, 0};
  if (splitter->place != LS_AT_TOP || splitter->skipping.goal != LS_NOT_RECOVERING) return run;
  skip_space(splitter);
  run.data = splitter->at;
  *line = splitter->line;
  if (splitter->indent > 0 || splitter->verified > 0) return run;

  const char *cut = splitter->end;
  if (!splitter->last) {
    /* A run must not end inside an array that is being split. */
    cut =
        last_sure_break(run.data, splitter->split_arrays ? first_outer_array(run.data, cut) : cut);
    if (!cut) return run;
  }
  run.length = (uint32_t)(cut - run.data);
  advance(splitter, cut);
  return run;
}
