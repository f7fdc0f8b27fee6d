/* The scans of long text, which are worth a call and, where there are any, wider vectors. */
#include "codec/scan.h"

/* Written in lanes so that compilers vectorise it on every target. */
static inline __attribute__((always_inline)) size_t count_newlines(const char *text,
                                                                   size_t length) {
  enum { LANES = 64, ROUNDS = 64, STRIDE = LANES * ROUNDS };
  size_t count = 0;
  for (; length >= STRIDE; length -= STRIDE) {
    uint8_t lanes[LANES] = {0};
    for (int round = 0; round < ROUNDS; round++, text += LANES) {
      for (int lane = 0; lane < LANES; lane++) lanes[lane] += text[lane] == '\n';
    }
    for (int lane = 0; lane < LANES; lane++) count += lanes[lane];
  }
  uint16_t rest = 0;
  for (size_t at = 0; at < length; at++) rest += text[at] == '\n';
  return count + rest;
}

LS_WIDE static size_t count_newlines_widely(const char *text, size_t length) {
  return count_newlines(text, length);
}

size_t ls_count_newlines(const char *text, size_t length) {
  return LS_HAS_WIDE ? count_newlines_widely(text, length) : count_newlines(text, length);
}

LS_WIDE ls_passed ls_pass_windows(const char *text) {
  ls_wide_vector seen = {0};
  for (;; text += LS_WINDOW) {
    ls_wide_vector stops = {0};
    for (int at = 0; at < LS_WINDOW; at += sizeof seen) {
      ls_wide_vector bytes = *(const ls_wide_vector *)(text + at);
      stops |= (ls_wide_vector)LS_ARE_STOPS(bytes);
      seen |= bytes;
    }
    if (!ls_is_zero(stops)) return (ls_passed){text, !ls_is_zero(seen & 0x80)};
  }
}
