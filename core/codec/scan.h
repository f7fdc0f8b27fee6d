/* The byte scans under the codec: SSE2 or NEON where the target has them, else a plain loop. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined(__SSE2__) && !defined(LS_PORTABLE)
#define LS_SSE2
#include <emmintrin.h>
#elif defined(__ARM_NEON) && !defined(LS_PORTABLE)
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

/* How many of the LS_VECTOR bytes at `text` are plain before the first that is not. */
static inline unsigned ls_plain_prefix(const char *text) {
#if defined(LS_SSE2)
  __m128i bytes = _mm_loadu_si128((const __m128i *)text);
  __m128i special = _mm_or_si128(_mm_cmplt_epi8(bytes, _mm_set1_epi8(' ')),
                                 _mm_or_si128(_mm_cmpeq_epi8(bytes, _mm_set1_epi8('"')),
                                              _mm_cmpeq_epi8(bytes, _mm_set1_epi8('\\'))));
  unsigned mask = (unsigned)_mm_movemask_epi8(special);
  return mask ? (unsigned)__builtin_ctz(mask) : LS_VECTOR;
#elif defined(LS_NEON)
  int8x16_t bytes = vld1q_s8((const int8_t *)text);
  uint8x16_t special =
      vorrq_u8(vcltq_s8(bytes, vdupq_n_s8(' ')),
               vorrq_u8(vceqq_s8(bytes, vdupq_n_s8('"')), vceqq_s8(bytes, vdupq_n_s8('\\'))));
  /* Narrowing leaves four bits for each byte. */
  uint64_t mask =
      vget_lane_u64(vreinterpret_u64_u8(vshrn_n_u16(vreinterpretq_u16_u8(special), 4)), 0);
  return mask ? (unsigned)__builtin_ctzll(mask) / 4 : LS_VECTOR;
#else
  unsigned count = 0;
  while (count < LS_VECTOR && ls_is_plain(text[count])) count++;
  return count;
#endif
}

/* The first byte that is not plain. There must be one, with LS_VECTOR readable bytes after it. */
static inline const char *ls_skip_plain(const char *text) {
  for (;; text += LS_VECTOR) {
    unsigned count = ls_plain_prefix(text);
    if (count < LS_VECTOR) return text + count;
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
