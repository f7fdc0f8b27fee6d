/* Every framer gives the same messages, and the same failures, however its text is cut. The first
 * three bytes choose the format, the size of the cuts and the limit. */
#include "reader/framer.h"
#include "support.h"

static void frame_in_steps(const ls_read_options *options, ls_slice text, uint32_t step,
                           ls_arena *lines) {
  ls_framer framer = {.options = options};
  ls_framer_begin(&framer, "");
  for (uint32_t used = 0, end = 0;;) {
    end = LS_MIN(end + step, text.length);
    bool last = end == text.length;
    framer.batch = ls_batch_new(NULL, 0);
    framer.model.envelope = ls_batch_envelope(framer.batch, NULL);
    ls_slice pending =
        ls_arena_copy(&ls_body(framer.batch)->values, (ls_slice){text.data + used, end - used});
    ((char *)pending.data)[pending.length] = '\0';
    used += (uint32_t)framer.frame(&framer, pending, last);
    bool finished = last && !ls_framer_is_full(&framer);
    describe_batch(framer.batch, options->max_message, lines);
    if (finished) {
      REQUIRE(used == text.length);
      break;
    }
  }
  ls_framer_free(&framer);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  enum { SETTINGS = 3, NO_LIMIT = 1 << 20 };
  if (size < SETTINGS) return 0;
  ls_read_options options = {
      .format = LS_AS_JSON + data[0] % 4,
      .split_arrays = data[0] & 4 ? LS_SPLIT_ALWAYS : LS_SPLIT_NEVER,
      .header_line = data[0] / 64,
      .max_message = data[2] < 64 ? data[2] + 1 : NO_LIMIT,
  };
  ls_slice text = {(const char *)data + SETTINGS, (uint32_t)size - SETTINGS};
  ls_arena whole = {0};
  ls_arena cut = {0};
  frame_in_steps(&options, text, NO_LIMIT, &whole);
  frame_in_steps(&options, text, data[1] + 1 + text.length / 256, &cut);
  /* Past the limit a framer must decide without seeing the rest, so there the cuts may show. */
  if (options.max_message == NO_LIMIT) {
    ls_slice expected = ls_arena_close(&whole);
    ls_slice found = ls_arena_close(&cut);
    if (!ls_slice_equal(expected, found)) {
      fprintf(stderr, "whole:%.*s\ncut:%.*s\n", (int)expected.length, expected.data,
              (int)found.length, found.data);
    }
    REQUIRE(ls_slice_equal(expected, found));
  }
  ls_arena_free(&whole);
  ls_arena_free(&cut);
  return 0;
}
