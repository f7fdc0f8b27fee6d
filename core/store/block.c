/* A block is the length of its values, the values, each followed by a newline, and then a note on
 * each: its flags, its length, and what the flags say that it has. So a block that is read is
 * lines already, and its records point into it. */
#include "store/block.h"

#include "engine/batch.h"
#include "store/packing.h"

/* Stored, so never renumbered. */
enum { CHECKED_JSON, TEXT, UNCHECKED, TOMBSTONE, KIND_BITS = 3 };
enum { HAS_KEY = 4, HAS_HEADERS = 8, HAS_TIME = 16 };

static const uint8_t STORED_KINDS[] = {
    [LS_JSON] = CHECKED_JSON, [LS_TEXT] = TEXT, [LS_RAW] = UNCHECKED, [LS_TOMBSTONE] = TOMBSTONE};
static const uint8_t KINDS[] = {
    [CHECKED_JSON] = LS_JSON, [TEXT] = LS_TEXT, [UNCHECKED] = LS_RAW, [TOMBSTONE] = LS_TOMBSTONE};

static void put_note(ls_arena *out, const ls_record *record, const ls_envelope *before) {
  const ls_envelope *envelope = record->envelope;
  unsigned flags = STORED_KINDS[record->kind] | (envelope->key.data ? HAS_KEY : 0) |
                   (envelope->headers.length ? HAS_HEADERS : 0) |
                   (before && before->time == envelope->time ? 0 : HAS_TIME);
  ls_pack_count(out, flags);
  ls_pack_count(out, record->length);
  if (flags & HAS_KEY) ls_pack_bytes(out, envelope->key);
  if (flags & HAS_HEADERS) ls_pack_bytes(out, envelope->headers);
  if (flags & HAS_TIME) ls_pack_double(out, envelope->time);
}

ls_slice ls_block_write(ls_arena *out, const ls_record *records, uint32_t count) {
  const ls_record *end = records + count;
  size_t length = 0;
  for (const ls_record *record = records; record < end; record++)
    length += record->failure ? 0 : record->length + 1;
  ls_arena_reserve(out, length + (size_t)count * 16 + 32);
  ls_pack_count(out, length);
  for (const ls_record *record = records; record < end; record++) {
    if (record->failure) continue;
    ls_arena_put(out, record->data, record->length);
    ls_arena_put_char(out, '\n');
  }
  const ls_envelope *before = NULL;
  for (const ls_record *record = records; record < end; record++) {
    if (record->failure) continue;
    put_note(out, record, before);
    before = record->envelope;
  }
  return ls_arena_close(out);
}

/* Copies are changed after they are made: to copy what has just been written stalls the processor.
 */
bool ls_block_read(ls_batch *batch, ls_slice block, const ls_envelope *model, int64_t from,
                   int64_t stop) {
  ls_slice notes = block;
  ls_slice values = ls_unpack_bytes(&notes);
  double time = 0;
  for (int64_t offset = (int64_t)model->offset; notes.length > 0 && offset < stop; offset++) {
    uint64_t flags = ls_unpack_count(&notes);
    ls_slice value = ls_unpack_exactly(&values, ls_unpack_count(&notes));
    ls_unpack_exactly(&values, 1);
    ls_slice key = flags & HAS_KEY ? ls_unpack_bytes(&notes) : (ls_slice){0};
    ls_slice headers = flags & HAS_HEADERS ? ls_unpack_bytes(&notes) : (ls_slice){0};
    if (flags & HAS_TIME) time = ls_unpack_double(&notes);
    if (!notes.data || !values.data) return false;
    if (offset < from) continue;

    ls_envelope *envelope = ls_batch_envelope(batch, model);
    envelope->key = key;
    envelope->headers = headers;
    envelope->time = time;
    envelope->offset = (double)offset;
    static const ls_record blank;
    ls_record *record = ls_batch_add(batch, &blank);
    record->data = value.data;
    record->length = value.length;
    record->kind = KINDS[flags & KIND_BITS];
    record->envelope = envelope;
  }
  return notes.data != NULL;
}

const ls_slice *ls_record_pack(ls_batch *memory, const ls_record *record) {
  ls_arena *extras = &ls_body(memory)->extras;
  ls_slice block = ls_block_write(extras, record, 1);
  return memcpy(ls_arena_allocate(extras, sizeof block), &block, sizeof block);
}

void ls_record_unpack(ls_batch *batch, const char *packed, uint32_t length) {
  ls_slice block = ls_arena_copy(&ls_body(batch)->values, (ls_slice){packed, length});
  ls_block_read(batch, block, &(ls_envelope){.attempt = 1}, 0, 1);
}
