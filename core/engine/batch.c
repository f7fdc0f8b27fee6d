#include "engine/batch.h"

#include <stdlib.h>

#include "codec/json_split.h"
#include "engine/source.h"

static ls_batch_body *new_body(ls_job *job, uint32_t lane) {
  ls_batch_body *body = ls_allocate(sizeof *body);
  body->head.lane = lane;
  body->job = job;
  body->values.meter = body->extras.meter = job ? &job->budget.used : NULL;
  atomic_init(&body->owners, 1);
  atomic_init(&body->references, 1);
  return body;
}

ls_batch *ls_batch_new(ls_job *job, uint32_t lane) { return &new_body(job, lane)->head; }

static ls_batch *new_child(ls_batch *parent) {
  ls_batch_body *body = new_body(ls_body(parent)->job, parent->lane);
  body->parent = ls_body(parent);
  body->mixed = body->parent->mixed;
  atomic_fetch_add(&body->parent->references, 1);
  return &body->head;
}

ls_batch *ls_batch_pin(ls_batch *batch) { return new_child(batch); }

ls_batch *ls_batch_derive(ls_batch *parent) {
  ls_batch *child = new_child(parent);
  ls_batch_hold_tickets(child, parent);
  return child;
}

ls_batch *ls_batch_derive_unwatched(ls_batch *parent) {
  ls_batch *child = new_child(parent);
  for (size_t i = 0; i < ls_body(parent)->ticket_count; i++) {
    ls_ticket *ticket = ls_body(parent)->tickets[i];
    if (ticket->source) ls_batch_attach(child, ls_ticket_hold(ticket));
  }
  return child;
}

static void meter_records(ls_batch_body *body, size_t old_capacity, size_t capacity) {
  if (!body->values.meter) return;
  atomic_fetch_add(body->values.meter, (capacity - old_capacity) * sizeof(ls_record));
}

static void release_memory(ls_batch_body *body) {
  while (body && atomic_fetch_sub(&body->references, 1) == 1) {
    ls_batch_body *parent = body->parent;
    meter_records(body, body->capacity, 0);
    ls_arena_free(&body->values);
    ls_arena_free(&body->extras);
    if (body->job) ls_job_offer_budget(body->job);
    free(body->head.records);
    free(body);
    body = parent;
  }
}

/* ---- Verdicts ---- */

void ls_batch_attach(ls_batch *batch, ls_ticket *ticket) {
  ls_batch_body *body = ls_body(batch);
  body->tickets = ls_make_room(body->tickets, &body->ticket_capacity, body->ticket_count + 1,
                               sizeof(ls_ticket *));
  body->tickets[body->ticket_count++] = ticket;
}

void ls_batch_hold_tickets(ls_batch *batch, const ls_batch *other) {
  const ls_batch_body *from = (const ls_batch_body *)other;
  ls_body(batch)->mixed |= from->mixed;
  for (size_t i = 0; i < from->ticket_count; i++) {
    ls_batch_attach(batch, ls_ticket_hold(from->tickets[i]));
  }
}

void ls_batch_watch(ls_batch *batch, const ls_port *port, ls_watch until) {
  ls_ticket *ticket = ls_ticket_new(port, NULL);
  ticket->until = until;
  ls_batch_attach(batch, ticket);
}

ls_ticket *ls_batch_ticket_of(const ls_batch *batch, const ls_record *record) {
  const ls_batch_body *body = (const ls_batch_body *)batch;
  for (size_t i = 0; i < body->ticket_count; i++) {
    if (ls_ticket_covers(body->tickets[i], record)) return body->tickets[i];
  }
  return NULL;
}

uint32_t ls_batch_lane_of(const ls_batch *batch, const ls_record *record) {
  const ls_ticket *ticket = ls_batch_ticket_of(batch, record);
  return ticket ? ticket->lane : batch->lane;
}

void ls_batch_mix(ls_batch *batch) { ls_body(batch)->mixed = true; }

static bool ends_by(const ls_ticket *ticket, ls_watch reached) {
  return ticket->until != LS_UNTIL_DELIVERED && ticket->until <= reached;
}

ls_batch *ls_batch_let_go(ls_batch *batch, ls_watch reached) {
  ls_batch_body *body = ls_body(batch);
  bool any_ends = false;
  for (size_t i = 0; i < body->ticket_count; i++) any_ends |= ends_by(body->tickets[i], reached);
  if (!any_ends) return batch;
  ls_batch *child = new_child(batch);
  for (size_t i = 0; i < body->ticket_count; i++) {
    if (!ends_by(body->tickets[i], reached))
      ls_batch_attach(child, ls_ticket_hold(body->tickets[i]));
  }
  for (uint32_t i = 0; i < batch->count; i++) ls_batch_add(child, &batch->records[i]);
  ls_batch_settle(batch);
  return child;
}

void ls_batch_absorb(ls_batch *batch, ls_batch *other) {
  if (ls_body(other)->parent == ls_body(batch)->parent) {
    for (uint32_t i = 0; i < other->count; i++) ls_batch_add(batch, &other->records[i]);
    ls_arena_absorb(&ls_body(batch)->values, &ls_body(other)->values);
    ls_arena_absorb(&ls_body(batch)->extras, &ls_body(other)->extras);
  } else {
    ls_batch_adopt(batch, other->records, other->count);
  }
  ls_body(batch)->mixed |= ls_body(other)->mixed;
  ls_batch_settle(other);
}

void ls_batch_share(ls_batch *batch) { atomic_fetch_add(&ls_body(batch)->owners, 1); }

void ls_batch_settle(ls_batch *batch) {
  ls_batch_body *body = ls_body(batch);
  if (atomic_fetch_sub(&body->owners, 1) > 1) return;
  ls_ticket **tickets = body->tickets;
  size_t count = body->ticket_count;
  /* Memory first: a finished ticket makes its source look at the budget again. */
  release_memory(body);
  for (size_t i = 0; i < count; i++) ls_ticket_release(tickets[i]);
  free(tickets);
}

/* Has `ticket` keep the memory of its source's batch, if `body` descends from that. */
static void insure(ls_batch_body *body, ls_ticket *ticket) {
  while (body->parent) body = body->parent;
  ls_batch *none = NULL;
  if (body->own_ticket == ticket &&
      atomic_compare_exchange_strong(&ticket->insured, &none, &body->head)) {
    atomic_fetch_add(&body->references, 1);
  }
}

void ls_source_insure(ls_batch *batch) { insure(ls_body(batch), ls_body(batch)->tickets[0]); }

ls_batch *ls_batch_claim(ls_ticket *ticket, uint64_t first) {
  ls_batch *whole = atomic_exchange(&ticket->insured, NULL);
  ls_batch *rest = NULL;
  for (uint32_t i = 0; i < whole->count && first != LS_NONE_LOST; i++) {
    const ls_record *record = &whole->records[i];
    if (record->serial + (record->kind >= LS_JSON_RUN ? record->length : 0) < (double)first)
      continue;
    if (!rest) rest = new_child(whole);
    ls_body(rest)->resumes_at = (double)first;
    ls_batch_add(rest, record);
  }
  release_memory(ls_body(whole));
  return rest;
}

/* The sources that lose by an abandoned batch. Without `lanes`, all do. */
typedef struct {
  const uint32_t *lanes;
  uint32_t count;
} losers;

static void spoil(ls_ticket *ticket, uint64_t serial, losers who) {
  bool loses = !who.lanes || !ticket->source;
  for (uint32_t i = 0; i < who.count && !loses; i++) loses = who.lanes[i] == ticket->lane;
  if (loses) ls_ticket_spoil(ticket, serial);
}

/* Spoils the source tickets of a record's messages. Returns false if one of them has none. */
static bool spoil_sources(const ls_batch_body *body, const ls_record *record, losers who) {
  bool found = record->envelope->part_count > 0;
  for (uint32_t i = 0; i < record->envelope->part_count; i++) {
    const ls_record *part = &record->envelope->parts[i];
    if (!part->failure && !spoil_sources(body, part, who)) return false;
  }
  for (size_t i = 0; i < body->ticket_count && record->envelope->part_count == 0; i++) {
    ls_ticket *ticket = body->tickets[i];
    if (!ls_ticket_covers(ticket, record)) continue;
    spoil(ticket, (uint64_t)record->serial, who);
    found = true;
  }
  return found;
}

void ls_batch_abandon_for(ls_batch *batch, uint32_t first, const uint32_t *lanes, uint32_t count) {
  ls_batch_body *body = ls_body(batch);
  losers who = {lanes, count};
  bool is_traced = first < batch->count && !body->mixed;
  for (uint32_t i = first; is_traced && i < batch->count; i++)
    is_traced = spoil_sources(body, &batch->records[i], who);
  for (size_t i = 0; i < body->ticket_count; i++) {
    ls_ticket *ticket = body->tickets[i];
    if (!is_traced || !ticket->source) spoil(ticket, 0, who);
    if (ticket->source && atomic_load(&ticket->source->awaited_lane) == ticket->lane)
      insure(body, ticket);
  }
  ls_batch_settle(batch);
}

void ls_batch_abandon(ls_batch *batch, uint32_t first) {
  ls_batch_abandon_for(batch, first, NULL, 0);
}

/* ---- Records ---- */

size_t ls_batch_length(const ls_batch *batch) {
  size_t length = 0;
  for (uint32_t i = 0; i < batch->count; i++) length += batch->records[i].length;
  return length;
}

ls_record *ls_batch_add(ls_batch *batch, const ls_record *record) {
  ls_batch_body *body = ls_body(batch);
  if (LS_UNLIKELY(batch->count == body->capacity)) {
    size_t old_capacity = body->capacity;
    batch->records =
        ls_make_room(batch->records, &body->capacity, batch->count + 1, sizeof *record);
    meter_records(body, old_capacity, body->capacity);
  }
  batch->failures += record->failure != NULL;
  batch->records[batch->count] = *record;
  return &batch->records[batch->count++];
}

ls_envelope *ls_batch_envelope(ls_batch *batch, const ls_envelope *model) {
  ls_envelope *envelope = ls_arena_allocate(&ls_body(batch)->extras, sizeof *envelope);
  *envelope = model ? *model : (ls_envelope){.time = ls_now(), .attempt = 1};
  return envelope;
}

void ls_batch_store(ls_batch *batch, ls_slice *into, const char *data, uint32_t length) {
  *into = ls_arena_copy(&ls_body(batch)->extras, (ls_slice){data, length});
}

const ls_record *ls_batch_store_records(ls_batch *batch, const ls_record *records, uint32_t count) {
  size_t size = count * sizeof *records;
  return memcpy(ls_arena_allocate(&ls_body(batch)->extras, size), records, size);
}

ls_record *ls_batch_add_written(ls_batch *batch, const ls_record *model, int kind) {
  ls_slice value = ls_arena_close(&ls_body(batch)->values);
  ls_record *record = ls_batch_add(batch, model);
  record->data = value.data;
  record->length = value.length;
  record->kind = (uint8_t)kind;
  return record;
}

ls_record *ls_batch_add_value(ls_batch *batch, const ls_record *model, int kind, const char *data,
                              uint32_t length) {
  ls_record record = model ? *model : (ls_record){.envelope = ls_batch_envelope(batch, NULL)};
  record.failure = NULL;
  ls_arena_put(&ls_body(batch)->values, data, length);
  return ls_batch_add_written(batch, &record, kind);
}

static const ls_failure *copy_failure(ls_arena *extras, const ls_failure *failure) {
  ls_failure *copy = ls_arena_allocate(extras, sizeof *copy);
  *copy = *failure;
  copy->message = ls_arena_copy(extras, failure->message);
  copy->where = ls_arena_copy(extras, failure->where);
  return copy;
}

ls_record *ls_batch_add_failure(ls_batch *batch, const ls_record *record,
                                const ls_failure *failure) {
  ls_record failed = *record;
  failed.failure = copy_failure(&ls_body(batch)->extras, failure);
  for (size_t i = 0; failure->truncated && i < ls_body(batch)->ticket_count; i++)
    ls_body(batch)->tickets[i]->has_cut = true;
  return ls_batch_add(batch, &failed);
}

void ls_batch_limit_record(ls_batch *batch, ls_record *record, uint32_t max_message) {
  enum { KEPT_BYTES = 64 << 10 };
  if (record->length <= max_message) return;
  ls_arena *extras = &ls_body(batch)->extras;
  ls_slice problem = ls_explain_too_large(extras, max_message);
  record->failure =
      copy_failure(extras, &(ls_failure){.kind = LS_DECODE, .message = problem, .truncated = true});
  record->length = LS_MIN(max_message, KEPT_BYTES);
  record->data = ls_arena_copy(extras, (ls_slice){record->data, record->length}).data;
  batch->failures++;
}

ls_record *ls_batch_gather(ls_batch *batch, const ls_record *parts, uint32_t count, uint32_t rail) {
  ls_arena *out = &ls_body(batch)->values;
  const ls_record *first = NULL;
  for (const ls_record *part = parts; part < parts + count; part++) {
    if (part->failure) continue;
    ls_arena_put_char(out, first ? ',' : '[');
    if (!first) first = part;
    if (part->kind == LS_TEXT) {
      ls_json_put_string(out, (ls_slice){part->data, part->length});
    } else {
      ls_arena_put(out, part->data, part->length);
    }
  }
  if (!first) return NULL;
  ls_arena_put_char(out, ']');

  ls_envelope *envelope = ls_batch_envelope(batch, first->envelope);
  envelope->key = envelope->headers = envelope->meta = (ls_slice){0};
  envelope->rail = rail;
  envelope->parts = parts;
  envelope->part_count = count;
  ls_record list = {
      .gathered = true, .line = first->line, .serial = first->serial, .envelope = envelope};
  return ls_batch_add_written(batch, &list, LS_JSON);
}

/* ---- Deep copies ---- */

/* What was copied last. Neighbours often share it, and siblings are known by their one origin. */
typedef struct {
  const ls_record *origin, *origin_copy;
  const ls_envelope *envelope, *envelope_copy;
} recent_copies;

static ls_record copy_record(ls_arena *extras, const ls_record *record, recent_copies *recent);

static const ls_envelope *copy_envelope(ls_arena *extras, const ls_envelope *envelope) {
  ls_envelope *copy = ls_arena_allocate(extras, sizeof *copy);
  *copy = *envelope;
  ls_slice *texts[] = {&copy->path,    &copy->entry, &copy->topic,      &copy->key,
                       &copy->headers, &copy->meta,  &copy->destination};
  for (size_t i = 0; i < LS_COUNT(texts); i++) *texts[i] = ls_arena_copy(extras, *texts[i]);
  if (envelope->part_count > 0) {
    recent_copies recent = {0};
    ls_record *parts = ls_arena_allocate(extras, envelope->part_count * sizeof *parts);
    for (uint32_t i = 0; i < envelope->part_count; i++) {
      parts[i] = copy_record(extras, &envelope->parts[i], &recent);
    }
    copy->parts = parts;
  }
  return copy;
}

static ls_record copy_record(ls_arena *extras, const ls_record *record, recent_copies *recent) {
  ls_record copy = *record;
  copy.data = ls_arena_copy(extras, (ls_slice){record->data, record->length}).data;
  if (record->failure) copy.failure = copy_failure(extras, record->failure);
  if (record->origin && record->origin != recent->origin) {
    ls_record *origin = ls_arena_allocate(extras, sizeof *origin);
    *origin = copy_record(extras, record->origin, recent);
    recent->origin = record->origin;
    recent->origin_copy = origin;
  }
  if (record->origin) copy.origin = recent->origin_copy;
  if (record->envelope != recent->envelope) {
    recent->envelope = record->envelope;
    recent->envelope_copy = copy_envelope(extras, record->envelope);
  }
  copy.envelope = recent->envelope_copy;
  return copy;
}

void ls_batch_adopt(ls_batch *batch, const ls_record *records, uint32_t count) {
  recent_copies recent = {0};
  for (uint32_t i = 0; i < count; i++) {
    ls_record copy = copy_record(&ls_body(batch)->extras, &records[i], &recent);
    ls_batch_add(batch, &copy);
  }
}
