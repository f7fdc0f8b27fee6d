#pragma once

#include <stdio.h>
#include <stdlib.h>

#include "engine/batch.h"

#define REQUIRE(condition)                                                \
  do {                                                                    \
    if (!(condition)) {                                                   \
      fprintf(stderr, "%s:%d: not %s\n", __FILE__, __LINE__, #condition); \
      abort();                                                            \
    }                                                                     \
  } while (0)

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Decodes a batch as a first stage does, settles it, and appends a line for each of its messages.
 */
static inline void describe_batch(ls_batch *batch, uint32_t max_message, ls_arena *lines) {
  ls_cursor *cursor = ls_cursor_new(batch, max_message);
  do {
    cursor->out = ls_batch_derive(batch);
    while (ls_cursor_next(cursor)) ls_cursor_keep(cursor);
    for (uint32_t i = 0; i < cursor->out->count; i++) {
      const ls_record *record = &cursor->out->records[i];
      char *into = ls_arena_reserve(lines, 64);
      lines->next +=
          snprintf(into, 64, "\n%.0f %s ", record->line, record->failure ? "failed" : "read");
      ls_arena_put(lines, record->data, record->length);
    }
    ls_batch_settle(cursor->out);
  } while (ls_cursor_has_more(cursor));
  ls_cursor_free(cursor);
  ls_batch_settle(batch);
}
