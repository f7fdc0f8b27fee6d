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

/* Marks the bytes at `text` that are not plain. Flipping one bit puts the quote, and no other
 * printable byte, among the control characters. */
static inline ls_marks ls_mark_special(const char *text) {
  ls_vector bytes = ls_load(text);
  return ls_marks_of(((bytes ^ 2) > ' ') & (bytes != '\\')) ^ 0xFFFF;
}

/* How many of the LS_VECTOR bytes at `text` are plain before the first that is not. */
static inline unsigned ls_plain_prefix(const char *text) {
  return ls_first_mark(ls_mark_special(text) | 1U << LS_VECTOR);
}

/* Remembers the marks of the latest window of text. Most strings end in the window of the one
 * before, and a shift finds that end four times sooner than a new comparison. */
typedef struct {
  const char *window;
  ls_marks special;
} ls_scanner;

enum { LS_WINDOW = 64 };

static inline ls_scanner ls_scanner_at(const char *text) {
  ls_scanner scanner = {.window = text};
  for (int at = 0; at < LS_WINDOW; at += LS_VECTOR)
    scanner.special |= ls_mark_special(text + at) << at;
  return scanner;
}

/* The first byte from `text` on that is not plain. There must be one, with a window of readable
 * bytes after it. `text` only moves forward. */
static inline const char *ls_scan_plain(ls_scanner *scanner, const char *text) {
  size_t offset = (size_t)(text - scanner->window);
  ls_marks ahead = offset < LS_WINDOW ? scanner->special >> offset : 0;
  if (!ahead) {
    if (offset < LS_WINDOW) text = scanner->window + LS_WINDOW;
    while (!(*scanner = ls_scanner_at(text)).special) text += LS_WINDOW;
    ahead = scanner->special;
  }
  return text + ls_first_mark(ahead);
}

/* Marks the bytes at `text` that cannot follow the three before them in UTF-8. */
static inline ls_vector ls_mark_malformed(const char *text) {
  ls_vector bytes = ls_load(text);
  ls_unsigned_vector own = (ls_unsigned_vector)bytes;
  ls_unsigned_vector before = (ls_unsigned_vector)ls_load(text - 1);
  ls_vector must_continue = (before >= 0xC0) | ((ls_unsigned_vector)ls_load(text - 2) >= 0xE0) |
                            ((ls_unsigned_vector)ls_load(text - 3) >= 0xF0);
  ls_vector continues = bytes < (int8_t)0xC0;
  ls_vector below_a0 = bytes < (int8_t)0xA0;
  ls_vector below_90 = bytes < (int8_t)0x90;
  ls_vector overlong =
      ((own | 1) == 0xC1) | ((before == 0xE0) & below_a0) | ((before == 0xF0) & below_90);
  ls_vector surrogate = (before == 0xED) & ~below_a0;
  ls_vector too_high = (own >= 0xF5) | ((before == 0xF4) & ~below_90);
  return (must_continue ^ continues) | overlong | surrogate | too_high;
}

/* As ls_scan_plain, but passes UTF-8 too, and sets `*malformed` if it stops because that is.
 * `text` starts a character, and the three bytes before it are valid. */
static inline const char *ls_skip_text(const char *text, bool *malformed) {
  for (;; text += LS_VECTOR) {
    ls_vector bytes = ls_load(text);
    ls_marks wrong = ls_marks_of(ls_mark_malformed(text));
    ls_marks stops =
        wrong | ls_marks_of(((ls_unsigned_vector)(bytes ^ 2) <= ' ') | (bytes == '\\'));
    if (stops) {
      *malformed = wrong && ls_first_mark(wrong) == ls_first_mark(stops);
      return text + ls_first_mark(stops);
    }
  }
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

/* The length of the UTF-8 character that starts with the non-ASCII byte at `text`, or 0 if it is
 * malformed. Reads no further than the first byte that does not continue it, nor past `room`. */
static inline unsigned ls_utf8_length(const char *text, size_t room) {
  const unsigned char *bytes = (const unsigned char *)text;
  unsigned lead = bytes[0];
  if (room < 2 || (bytes[1] & 0xC0) != 0x80) return 0;
  if (lead < 0xE0) return lead >= 0xC2 ? 2 : 0;
  if (room < 3 || (bytes[2] & 0xC0) != 0x80) return 0;
  unsigned head = lead << 8 | bytes[1];
  if (lead < 0xF0) return head >= 0xE0A0 && (head < 0xEDA0 || head > 0xEDBF) ? 3 : 0;
  if (room < 4 || (bytes[3] & 0xC0) != 0x80) return 0;
  return head >= 0xF090 && head <= 0xF48F ? 4 : 0;
}
