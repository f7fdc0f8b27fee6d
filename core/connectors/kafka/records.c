#include "connectors/kafka/records.h"

#include <math.h>

#include "engine/batch.h"

enum { LONGEST_TOPIC = 249, RECORD_OVERHEAD = 72 };

#define LAST_SECOND 253402300799.0 /* of the year 9999 */

/* ---- Headers, in the form that luastream.engine.pairs describes ---- */

static void put_text(ls_arena *arena, const char *data, size_t length) {
  int32_t prefix = data ? (int32_t)length : -1;
  ls_arena_put(arena, (const char *)&prefix, sizeof prefix);
  if (data) ls_arena_put(arena, data, length);
}

static ls_slice take_text(const char **at) {
  int32_t prefix;
  memcpy(&prefix, *at, sizeof prefix);
  ls_slice text = {prefix < 0 ? NULL : *at + sizeof prefix, (uint32_t)LS_MAX(prefix, 0)};
  *at += sizeof prefix + text.length;
  return text;
}

static ls_slice pack_headers(ls_arena *arena, const rd_kafka_message_t *message) {
  rd_kafka_headers_t *headers;
  if (rd_kafka_message_headers(message, &headers)) return (ls_slice){0};
  const char *name;
  const void *value;
  size_t length;
  for (size_t i = 0; !rd_kafka_header_get_all(headers, i, &name, &value, &length); i++) {
    put_text(arena, name, strlen(name));
    put_text(arena, value, length);
  }
  return ls_arena_close(arena);
}

static rd_kafka_headers_t *unpack_headers(ls_slice packed) {
  if (packed.length == 0) return NULL;
  rd_kafka_headers_t *headers = rd_kafka_headers_new(4);
  for (const char *at = packed.data; at < packed.data + packed.length;) {
    ls_slice name = take_text(&at);
    ls_slice value = take_text(&at);
    rd_kafka_header_add(headers, name.data, name.length, value.data, value.length);
  }
  return headers;
}

/* ---- Records ---- */

void ls_kafka_add_message(ls_batch *batch, const rd_kafka_message_t *message, ls_slice topic,
                          const ls_kafka_source_options *options) {
  ls_arena *extras = &ls_body(batch)->extras;
  int64_t milliseconds = rd_kafka_message_timestamp(message, NULL);
  ls_envelope *envelope = ls_arena_allocate(extras, sizeof *envelope);
  *envelope = (ls_envelope){
      .topic = topic,
      .partition = message->partition,
      .offset = (double)message->offset,
      .time = milliseconds < 0 ? ls_now() : (double)milliseconds / 1000,
      .attempt = 1,
  };
  envelope->key = ls_arena_copy(extras, (ls_slice){message->key, (uint32_t)message->key_len});
  envelope->headers = pack_headers(extras, message);

  ls_record record = {.envelope = envelope, .kind = options->kind};
  if (!message->payload) {
    ls_batch_add_value(batch, &record, LS_TOMBSTONE, "null", 4);
  } else if (message->len <= options->max_message) {
    ls_batch_add_value(batch, &record, options->kind, message->payload, (uint32_t)message->len);
  } else {
    record.data = message->payload;
    record.length = (uint32_t)message->len;
    ls_batch_limit_record(batch, ls_batch_add(batch, &record), options->max_message);
  }
}

rd_kafka_resp_err_t ls_kafka_produce(rd_kafka_t *producer, rd_kafka_topic_t *topic,
                                     const ls_record *record, void *opaque) {
  const ls_envelope *envelope = record->envelope;
  bool has_value = record->kind != LS_TOMBSTONE;
  rd_kafka_headers_t *headers = unpack_headers(envelope->headers);
  rd_kafka_vu_t parts[] = {
      {RD_KAFKA_VTYPE_RKT, .u.rkt = topic},
      {RD_KAFKA_VTYPE_VALUE,
       .u.mem = {has_value ? (void *)record->data : NULL, has_value ? record->length : 0}},
      {RD_KAFKA_VTYPE_KEY, .u.mem = {(void *)envelope->key.data, envelope->key.length}},
      {RD_KAFKA_VTYPE_TIMESTAMP, .u.i64 = llround(envelope->time * 1000)},
      {RD_KAFKA_VTYPE_OPAQUE, .u.ptr = opaque},
      {RD_KAFKA_VTYPE_HEADERS, .u.headers = headers},
  };
  char name[LONGEST_TOPIC + 1];
  if (envelope->destination.data) {
    snprintf(name, sizeof name, "%.*s", (int)envelope->destination.length,
             envelope->destination.data);
    parts[0] = (rd_kafka_vu_t){RD_KAFKA_VTYPE_TOPIC, .u.cstr = name};
  }
  rd_kafka_error_t *problem = rd_kafka_produceva(producer, parts, LS_COUNT(parts));
  if (!problem) return RD_KAFKA_RESP_ERR_NO_ERROR;
  rd_kafka_resp_err_t error = rd_kafka_error_code(problem);
  rd_kafka_error_destroy(problem);
  if (headers) rd_kafka_headers_destroy(headers);
  return error;
}

size_t ls_kafka_size(const ls_record *record) {
  const ls_envelope *envelope = record->envelope;
  return (size_t)record->length + envelope->key.length + envelope->headers.length + RECORD_OVERHEAD;
}

static const char *objection(const ls_record *record, uint32_t most_bytes, char *words,
                             size_t room) {
  if (record->failure) return NULL;
  if (ls_kafka_size(record) > most_bytes) {
    snprintf(words, room, "the record takes %zu bytes, and message.max.bytes is %u",
             ls_kafka_size(record), most_bytes);
    return words;
  }
  if (record->kind == LS_JSON &&
      ls_slice_equal((ls_slice){record->data, record->length}, ls_slice_of("null"))) {
    return "the doc is a bare null; return ls.tombstone to delete its key, or ls.drop";
  }
  bool has_time = record->envelope->time >= 0 && record->envelope->time <= LAST_SECOND;
  return has_time ? NULL : "msg.time must be seconds since the epoch, up to the year 9999";
}

ls_batch *ls_kafka_screen(ls_batch *batch, uint32_t most_bytes) {
  char words[128];
  const ls_record *end = batch->records + batch->count;
  const ls_record *record = batch->records;
  while (record < end && !objection(record, most_bytes, words, sizeof words)) record++;
  if (record == end) return batch;

  ls_batch *screened = ls_batch_derive(batch);
  for (record = batch->records; record < end; record++) {
    const char *problem = objection(record, most_bytes, words, sizeof words);
    if (problem) {
      ls_batch_add_failure(screened, record,
                           &(ls_failure){.kind = LS_REFUSED, .message = ls_slice_of(problem)});
    } else {
      ls_batch_add(screened, record);
    }
  }
  ls_batch_settle(batch);
  return screened;
}
