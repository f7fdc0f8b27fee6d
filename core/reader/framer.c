#include "reader/framer.h"

#include <strings.h>

static ls_record record_of(const ls_framer *framer, ls_slice text, int kind) {
  ls_record record = framer->model;
  record.data = text.data;
  record.length = text.length;
  record.kind = (uint8_t)kind;
  return record;
}

void ls_framer_add(ls_framer *framer, ls_slice text, int kind) {
  ls_record record = record_of(framer, text, kind);
  ls_batch_add(framer->batch, &record);
}

static size_t frame_json(ls_framer *framer, ls_slice text, bool last);

void ls_framer_fail(ls_framer *framer, ls_slice text, ls_slice problem, bool truncated) {
  bool is_json = framer->frame == frame_json;
  ls_record record = record_of(framer, text, is_json ? LS_JSON : LS_TEXT);
  ls_failure failure = {.kind = LS_DECODE, .message = problem, .truncated = truncated};
  framer->has_left_out |= truncated;
  ls_batch_add_failure(framer->batch, &record, &failure);
}

void ls_framer_fail_oversized(ls_framer *framer, ls_slice text) {
  uint32_t limit = framer->options->max_message;
  text.length = LS_MIN(limit, LS_KEPT_OF_OVERSIZED);
  ls_arena_reset(&framer->index.scratch);
  ls_framer_fail(framer, text, ls_explain_too_large(&framer->index.scratch, limit), true);
}

/* Most text goes on unparsed, as a run, so that workers parse it once and side by side. */
static size_t frame_json(ls_framer *framer, ls_slice text, bool last) {
  ls_json_splitter *splitter = &framer->json;
  splitter->at = text.data;
  splitter->end = text.data + text.length;
  splitter->last = last;

  ls_slice run = ls_json_split_run(splitter, &framer->model.line);
  if (run.length > 0)
    ls_framer_add(framer, run, splitter->split_arrays ? LS_JSON_RUN_OF_LISTS : LS_JSON_RUN);

  ls_json_piece piece;
  while (!ls_framer_is_full(framer) && ls_json_split(splitter, &framer->index, &piece)) {
    framer->model.line = piece.line;
    if (piece.problem.data) {
      ls_framer_fail(framer, piece.text, piece.problem, piece.truncated);
    } else {
      ls_framer_add(framer, piece.text, LS_JSON);
    }
  }
  framer->model.line = splitter->line;
  return (size_t)(splitter->at - text.data);
}

static size_t frame_lines(ls_framer *framer, ls_slice text, bool last) {
  const char *at = text.data;
  const char *end = at + text.length;
  while (at < end && !ls_framer_is_full(framer)) {
    const char *newline = memchr(at, '\n', (size_t)(end - at));
    ls_slice line = {at, (uint32_t)((newline ? newline : end) - at)};
    line.length -= line.length > 0 && at[line.length - 1] == '\r';
    bool oversized = line.length > framer->options->max_message;
    if (!newline && !last && !oversized && !framer->skipping) break;

    if (!framer->skipping && oversized) ls_framer_fail_oversized(framer, line);
    if (!framer->skipping && !oversized && line.length > 0) ls_framer_add(framer, line, LS_TEXT);
    framer->skipping = !newline;
    framer->model.line += newline != NULL;
    at = newline ? newline + 1 : end;
  }
  return (size_t)(at - text.data);
}

static size_t frame_whole(ls_framer *framer, ls_slice text, bool last) {
  if (framer->skipping) return text.length;
  if (text.length > framer->options->max_message) {
    ls_framer_fail_oversized(framer, text);
  } else if (!last) {
    return 0;
  } else if (text.length > 0) {
    ls_framer_add(framer, text, LS_TEXT);
  }
  framer->skipping = true;
  return text.length;
}

static bool strip_suffix(ls_slice *name, const char *suffix) {
  size_t length = strlen(suffix);
  if (name->length < length ||
      strncasecmp(name->data + name->length - length, suffix, length) != 0) {
    return false;
  }
  name->length -= (uint32_t)length;
  return true;
}

void ls_framer_begin(ls_framer *framer, const char *name) {
  static ls_frame_function *const by_format[] = {
      [LS_BY_NAME] = frame_json,  [LS_AS_JSON] = frame_json,   [LS_AS_CSV] = ls_frame_csv,
      [LS_AS_TEXT] = frame_lines, [LS_AS_BYTES] = frame_whole,
  };
  const ls_read_options *options = framer->options;
  ls_slice plain = ls_slice_of(name);
  while (strip_suffix(&plain, ".gz") || strip_suffix(&plain, ".zst")) continue;
  bool named_json = strip_suffix(&plain, ".json");
  bool named_csv = !named_json && (strip_suffix(&plain, ".csv") || strip_suffix(&plain, ".tsv"));

  framer->frame =
      options->format == LS_BY_NAME && named_csv ? ls_frame_csv : by_format[options->format];
  framer->model.line = framer->frame == frame_whole ? 0 : 1;
  framer->skipping = false;
  framer->index.only_validate = true;
  framer->json = (ls_json_splitter){
      .max_message = options->max_message,
      .split_arrays = options->split_arrays == LS_SPLIT_BY_NAME
                          ? named_json
                          : options->split_arrays == LS_SPLIT_ALWAYS,
      .line = 1,
  };
  ls_csv_begin(&framer->csv);
}

void ls_framer_free(ls_framer *framer) {
  ls_index_free(&framer->index);
  ls_csv_free(&framer->csv);
}
