/* The whole reader, with its unpackers, comes to an end on any bytes. */
#include "support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  enum { MOST_BATCHES = 64 }; /* a few bytes can stand for gigabytes */
  ls_read_options options = {.max_message = 1 << 16};
  ls_batch *parent = ls_batch_new(NULL, 0);
  const ls_record *record =
      ls_batch_add_value(parent, NULL, LS_TEXT, (const char *)data, (uint32_t)size);
  ls_reader *reader = ls_reader_of_record(parent, &options, record);
  ls_arena lines = {0};
  ls_batch *batch;
  for (int i = 0; i < MOST_BATCHES && (batch = ls_reader_next(reader)); i++) {
    REQUIRE(batch->count > 0);
    describe_batch(batch, options.max_message, &lines);
    ls_arena_reset(&lines);
  }
  ls_arena_free(&lines);
  ls_reader_free(reader);
  ls_batch_settle(parent);
  return 0;
}
