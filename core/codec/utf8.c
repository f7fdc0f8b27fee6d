/* Finds where text stops being UTF-8. */
#include "base/memory.h"
#include "codec/scan.h"
#include "ffi.h"

enum { BLOCK = 64, LOOK_BACK = 3 };

/* A faulty pair of bytes is told by three nibbles: both of the first byte's, and the high one of
 * the second. Each table has a bit for each fault that a nibble can be part of. */
static uint8_t faults_by_nibble[3][16];

#define NIBBLES(first, last) ((2U << (last)) - (1U << (first)))

__attribute__((constructor)) static void tabulate_faults(void) {
  enum { ANY = 0xFFFF, ASCII = NIBBLES(0, 7), TAIL = NIBBLES(8, 0xB), LEAD = NIBBLES(0xC, 0xF) };
  static const uint16_t faults[8][3] = {
      {LEAD, ANY, ASCII | LEAD},
      {ASCII, ANY, TAIL},
      {1 << 0xC, NIBBLES(0, 1), ANY},               /* overlong, in two bytes */
      {1 << 0xE, 1 << 0, NIBBLES(8, 9)},            /* in three */
      {1 << 0xF, 1 << 0 | NIBBLES(5, 0xF), 1 << 8}, /* in four, or far past U+10FFFF */
      {1 << 0xF, NIBBLES(4, 0xF), NIBBLES(9, 0xB)}, /* past U+10FFFF */
      {1 << 0xE, 1 << 0xD, NIBBLES(0xA, 0xB)},      /* a surrogate */
      {TAIL, ANY, TAIL},                            /* 0x80: unless a longer lead calls for it */
  };
  for (int fault = 0; fault < 8; fault++) {
    for (int at = 0; at < 3 * 16; at++)
      faults_by_nibble[at / 16][at % 16] |= (faults[fault][at / 16] >> at % 16 & 1) << fault;
  }
}

#if defined(LS_SSE2)
#include <immintrin.h>
#define WIDTH 32
#define HAS_LOOK_UP __builtin_cpu_supports("avx2")
#define WITH_LOOK_UP __attribute__((target("avx2")))
#define LOOK_UP(table, nibbles)                                                            \
  _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)(table))), \
                      (__m256i)(nibbles))
#define EXCESS(bytes, over) _mm256_subs_epu8((__m256i)(bytes), _mm256_set1_epi8(over))
#define IS_ZERO(bytes) _mm256_testz_si256((__m256i)(bytes), (__m256i)(bytes))
#elif defined(LS_NEON)
#define WIDTH 16
#define HAS_LOOK_UP true
#define WITH_LOOK_UP
#define LOOK_UP(table, nibbles) vqtbl1q_u8(vld1q_u8(table), (uint8x16_t)(nibbles))
#define EXCESS(bytes, over) vqsubq_u8((uint8x16_t)(bytes), vdupq_n_u8(over))
#define IS_ZERO(bytes) (vmaxvq_u8((uint8x16_t)(bytes)) == 0)
#endif

#ifdef WIDTH
/* Passes whole blocks in which every byte may follow the three before it. Returns where it stopped,
 * which may be inside a character. */
WITH_LOOK_UP static size_t skip_valid_blocks(const uint8_t *bytes, size_t at, size_t length) {
  typedef uint8_t vector __attribute__((vector_size(WIDTH), aligned(1), may_alias));
  for (; at + BLOCK <= length; at += BLOCK) {
    vector wrong = {0};
    for (const uint8_t *part = bytes + at; part < bytes + at + BLOCK; part += WIDTH) {
      vector before = *(const vector *)(part - 1);
      vector called_for = (vector)EXCESS(*(const vector *)(part - 2), 0xE0 - 0x80) |
                          (vector)EXCESS(*(const vector *)(part - 3), 0xF0 - 0x80);
      wrong |=
          (called_for & 0x80) ^ ((vector)LOOK_UP(faults_by_nibble[0], before >> 4) &
                                 (vector)LOOK_UP(faults_by_nibble[1], before & 15) &
                                 (vector)LOOK_UP(faults_by_nibble[2], *(const vector *)part >> 4));
    }
    if (!IS_ZERO(wrong)) break;
  }
  return at;
}
#else
#define HAS_LOOK_UP false
#define skip_valid_blocks(bytes, at, length) ((void)(bytes), (at))
#endif

/* The length of the UTF-8 character that starts with the non-ASCII byte at `text`, or 0 if it is
 * malformed. Reads no further than the first byte that does not continue it, nor past `room`. */
static unsigned character_length(const char *text, size_t room) {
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

/* Goes a character at a time from `at`, until it is at or past `stop`, or at a fault. */
static size_t skip_characters(const char *data, size_t at, size_t stop, size_t length) {
  while (at < stop) {
    unsigned size = (signed char)data[at] >= 0 ? 1 : character_length(data + at, length - at);
    if (size == 0) break;
    at += size;
  }
  return at;
}

uint32_t ls_utf8_prefix(const char *data, uint32_t length) {
  const uint8_t *bytes = (const uint8_t *)data;
  size_t start = skip_characters(data, 0, LS_MIN(length, LOOK_BACK), length);
  if (start < LOOK_BACK || !HAS_LOOK_UP)
    return (uint32_t)skip_characters(data, start, length, length);
  size_t at = skip_valid_blocks(bytes, start, length);
  /* One more block, which overlaps those, takes the rest. */
  if (at + BLOCK > length && length >= BLOCK + LOOK_BACK) {
    at = LS_MAX(at, skip_valid_blocks(bytes, length - BLOCK, length));
  }
  if (at > start) {
    do at--;
    while (at > start && (bytes[at] & 0xC0) == 0x80);
  }
  return (uint32_t)skip_characters(data, at, length, length);
}
