#include "engine/cursor.h"

#include <stdlib.h>

/* A stage that multiplies its input hands it on in batches of about this size. */
enum { PAUSE_AT_BYTES = 2 << 20 };

ls_cursor *ls_cursor_new(ls_batch *in, uint32_t max_message) {
  ls_cursor_body *cursor = ls_allocate(sizeof *cursor);
  cursor->head.in = in;
  cursor->stop = UINT32_MAX;
  cursor->head.max_message = max_message;
  return &cursor->head;
}

void ls_cursor_aim(ls_cursor *cursor, ls_batch *in, uint32_t position) {
  cursor->in = in;
  cursor->note = (ls_slice){0};
  ls_cursor_of(cursor)->next = position;
  ls_cursor_of(cursor)->stop = position + 1;
}

void ls_cursor_free(ls_cursor *cursor) {
  ls_index_free(&ls_cursor_of(cursor)->index);
  free(cursor);
}

/* ---- Results ---- */

/* A value split from a run gets a record of its own only if a handler may want it. */
static const ls_record *origin_of(ls_cursor_body *cursor) {
  ls_cursor *head = &cursor->head;
  if (head->record.origin || !head->guarded) return head->record.origin;
  if (!cursor->lasting) {
    ls_record *copy = ls_arena_allocate(&ls_body(head->out)->extras, sizeof *copy);
    *copy = head->record;
    cursor->lasting = copy;
  }
  return cursor->lasting;
}

void ls_cursor_commit(ls_cursor *cursor, int kind) {
  ls_record *result = ls_batch_add_written(cursor->out, &cursor->record, kind);
  result->envelope = cursor->envelope;
  result->origin = origin_of(ls_cursor_of(cursor));
  result->gathered = false;
}

/* Gives a copy of the current record what the steps have changed beside its value. */
static void adopt_envelope(ls_cursor *cursor, ls_record *copy) {
  if (cursor->envelope == copy->envelope) return;
  copy->envelope = cursor->envelope;
  copy->origin = origin_of(ls_cursor_of(cursor));
}

void ls_cursor_keep(ls_cursor *cursor) {
  ls_cursor_body *body = ls_cursor_of(cursor);
  if (LS_UNLIKELY(
          body->indexed && body->index.loose &&
          (body->index.newlines || memchr(cursor->record.data, '\r', cursor->record.length)))) {
    ls_json_mark_repeats(&body->index);
    ls_json_put_node(ls_cursor_output(cursor), &body->index, body->index.nodes);
    ls_cursor_commit(cursor, LS_JSON);
    return;
  }
  adopt_envelope(cursor, ls_batch_add(cursor->out, &cursor->record));
}

void ls_cursor_rekey(ls_cursor *cursor, const char *key, uint32_t length) {
  ls_envelope *envelope = ls_batch_envelope(cursor->out, cursor->envelope);
  envelope->key = ls_arena_copy(&ls_body(cursor->out)->extras, (ls_slice){key, length});
  cursor->envelope = envelope;
}

void ls_cursor_fail(ls_cursor *cursor, const ls_failure *failure) {
  adopt_envelope(cursor, ls_batch_add_failure(cursor->out, &cursor->record, failure));
}

/* ---- Moving ---- */

static void enter(ls_cursor_body *cursor, const ls_record *record, const ls_record *lasting) {
  cursor->head.record = *record;
  cursor->head.envelope = record->envelope;
  cursor->lasting = lasting;
  cursor->changed = cursor->changed_inside = 0;
}

static void fail_to_decode(ls_cursor *cursor, ls_slice problem, bool truncated) {
  ls_cursor_fail(cursor,
                 &(ls_failure){.kind = LS_DECODE, .message = problem, .truncated = truncated});
}

bool ls_cursor_visit(ls_cursor *cursor, const ls_record *record) {
  ls_cursor_body *body = ls_cursor_of(cursor);
  enter(body, record, record);
  cursor->visited++;
  cursor->record.failure = NULL;
  if (record->failure && record->failure->kind == LS_DECODE) return false;
  body->indexed = record->kind == LS_JSON || (record->kind == LS_RAW && !cursor->skims);
  if (body->indexed &&
      !ls_json_parse_whole(&body->index, record->data, record->data + record->length)) {
    return false;
  }
  ls_cursor_pick(body);
  return true;
}

static void begin_run(ls_cursor_body *cursor, const ls_record *run) {
  cursor->run = run;
  cursor->indexed = true;
  cursor->splitter = (ls_json_splitter){
      .max_message = cursor->head.max_message,
      .split_arrays = run->kind == LS_JSON_RUN_OF_LISTS,
      .at = run->data,
      .end = run->data + run->length,
      .last = true,
      .line = run->line,
  };
}

/* These two return whether the cursor now stands on a healthy record. */
static bool step_in_run(ls_cursor_body *cursor) {
  ls_json_piece piece;
  if (!ls_json_split(&cursor->splitter, &cursor->index, &piece)) {
    cursor->run = NULL;
    return false;
  }
  enter(cursor, cursor->run, NULL);
  ls_record *record = &cursor->head.record;
  if (!record->origin) record->serial += (double)(piece.text.data - record->data);
  if (LS_UNLIKELY(record->serial < ls_body(cursor->head.in)->resumes_at)) return false;
  record->data = piece.text.data;
  record->length = piece.text.length;
  record->kind = LS_JSON;
  record->line = piece.line;
  cursor->head.visited++;
  if (LS_UNLIKELY(piece.problem.data)) {
    fail_to_decode(&cursor->head, piece.problem, piece.truncated);
    return false;
  }
  ls_cursor_pick(cursor);
  return true;
}

static bool step_to(ls_cursor_body *cursor, const ls_record *record) {
  ls_cursor *head = &cursor->head;
  if (record->kind >= LS_JSON_RUN) {
    begin_run(cursor, record);
    return false;
  }
  if (record->failure) {
    head->record.serial = record->serial;
    head->visited++;
    ls_batch_add(head->out, record);
    return false;
  }
  if (ls_cursor_visit(head, record)) return true;
  const char *end = record->data + record->length;
  fail_to_decode(head, ls_json_explain(&cursor->index, record->data, end, LS_MAX(record->line, 1)),
                 false);
  return false;
}

bool ls_cursor_has_more(ls_cursor *cursor) {
  const ls_cursor_body *body = ls_cursor_of(cursor);
  return body->run || body->next < LS_MIN(cursor->in->count, body->stop);
}

uint32_t ls_cursor_position(ls_cursor *cursor) {
  return ls_cursor_of(cursor)->next - (ls_cursor_of(cursor)->run != NULL);
}

bool ls_cursor_next(ls_cursor *cursor) {
  ls_cursor_body *body = ls_cursor_of(cursor);
  for (;;) {
    if (!ls_cursor_has_more(cursor)) return false;
    if (cursor->stop_at_failure && cursor->out->failures > 0) return false;
    if (LS_UNLIKELY(ls_batch_is_full(cursor->out, PAUSE_AT_BYTES))) return false;
    if (body->run ? step_in_run(body) : step_to(body, &cursor->in->records[body->next++])) {
      return true;
    }
  }
}
