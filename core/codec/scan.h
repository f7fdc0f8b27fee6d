/* The byte scans under the codec, 16 bytes at a time. They are written in the compiler's vector
 * type; only turning comparisons into bits is particular to SSE2, NEON or the plain loop. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__SSE2__) && !defined(LS_PORTABLE)
#define LS_SSE2
#include <emmintrin.h>
#elif defined(__aarch64__) && !defined(LS_PORTABLE)
#define LS_NEON
#include <arm_neon.h>
#endif

enum { LS_VECTOR = 16 };

/* Printable ASCII that a JSON string holds as it is. */
static inline bool ls_is_plain(char byte) {
  return (signed char)byte >= ' ' && byte != '"' && byte != '\\';
}

static inline bool ls_is_digit(char byte) { return (unsigned char)(byte - '0') < 10; }

static inline bool ls_is_space(char byte) {
  return byte == ' ' || byte == '\n' || byte == '\r' || byte == '\t';
}

typedef int8_t ls_vector __attribute__((vector_size(LS_VECTOR)));
typedef uint8_t ls_unsigned_vector __attribute__((vector_size(LS_VECTOR)));

static inline ls_vector ls_load(const char *text) {
  ls_vector bytes;
  memcpy(&bytes, text, sizeof bytes);
  return bytes;
}

/* The bytes that a comparison marked, as bits; 0 if there are none. */
typedef uint64_t ls_marks;

static inline ls_marks ls_marks_of(ls_vector compared) {
#if defined(LS_SSE2)
  return (unsigned)_mm_movemask_epi8((__m128i)compared);
#elif defined(LS_NEON)
  const uint8x16_t weights = {1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128};
  uint8x16_t bits = (uint8x16_t)compared & weights;
  return vaddv_u8(vget_low_u8(bits)) | (ls_marks)vaddv_u8(vget_high_u8(bits)) << 8;
#else
  ls_marks marks = 0;
  for (int i = 0; i < LS_VECTOR; i++) marks |= (ls_marks)(compared[i] & 1) << i;
  return marks;
#endif
}

static inline unsigned ls_first_mark(ls_marks marks) { return (unsigned)__builtin_ctzll(marks); }

/* Quotes, backslashes and control characters. Flipping one bit puts the quote, and no other
 * printable byte, among the last. */
static inline ls_marks ls_stops_in(ls_vector bytes) {
  return ls_marks_of(((ls_unsigned_vector)(bytes ^ 2) <= ' ') | (bytes == '\\'));
}

/* How many of the LS_VECTOR bytes at `text` come before the first that is neither plain nor, if
 * `is_utf8`, beyond ASCII. */
static inline unsigned ls_plain_prefix(const char *text, bool is_utf8) {
  ls_vector bytes = ls_load(text);
  return ls_first_mark(ls_stops_in(bytes) | (is_utf8 ? 0 : ls_marks_of(bytes < 0)) |
                       1 << LS_VECTOR);
}

/* Finds where strings stop. It remembers the marks of the latest window of text: most strings end
 * in the window of the one before, and a shift finds that end sooner than a new comparison. */
typedef struct {
  const char *window;
  ls_marks stops;
  const char *first_foreign, *last_foreign; /* windows with bytes beyond ASCII, or null */
} ls_scanner;

enum { LS_WINDOW = 64 };

static inline void ls_scan_window(ls_scanner *scanner, const char *text) {
  ls_vector any = {0};
  scanner->window = text;
  scanner->stops = 0;
  for (int at = 0; at < LS_WINDOW; at += LS_VECTOR) {
    ls_vector bytes = ls_load(text + at);
    scanner->stops |= ls_stops_in(bytes) << at;
    any |= bytes;
  }
  scanner->last_foreign = ls_marks_of(any < 0) ? text : scanner->last_foreign;
  scanner->first_foreign = scanner->first_foreign ? scanner->first_foreign : scanner->last_foreign;
}

/* The first quote, backslash or control character from `text` on. There must be one, with a window
 * of readable bytes after it. `text` only moves forward. */
static inline const char *ls_scan_to_stop(ls_scanner *scanner, const char *text) {
  size_t offset = (size_t)(text - scanner->window);
  ls_marks ahead = offset < LS_WINDOW ? scanner->stops >> offset : 0;
  if (!ahead) {
    if (offset < LS_WINDOW) text = scanner->window + LS_WINDOW;
    for (ls_scan_window(scanner, text); !scanner->stops; ls_scan_window(scanner, text))
      text += LS_WINDOW;
    ahead = scanner->stops;
  }
  return text + ls_first_mark(ahead);
}

/* Written in lanes so that compilers vectorise it on every target. */
static inline size_t ls_count_newlines(const char *text, size_t length) {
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
