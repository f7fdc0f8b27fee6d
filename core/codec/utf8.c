#include "codec/utf8.h"

#include <string.h>

#include "base/memory.h"

enum { BLOCK = 64, LOOK_BACK = 3 };

/* Defines a function that passes whole blocks in which every byte may follow the three before it.
 * It returns where it stopped, which may be inside a character. Bytes are compared as signed, so
 * 0x80 is the lowest. */
#define DEFINE_BLOCK_SKIPPER(name, width)                                                         \
  static size_t name(const uint8_t *bytes, size_t at, size_t length) {                            \
    typedef int8_t vector __attribute__((vector_size(width), aligned(1), may_alias));             \
    for (; at + BLOCK <= length; at += BLOCK) {                                                   \
      vector wrong = {0};                                                                         \
      for (const uint8_t *part = bytes + at; part < bytes + at + BLOCK; part += (width)) {        \
        vector own = *(const vector *)part;                                                       \
        vector before = *(const vector *)(part - 1);                                              \
        vector owed = ((before & BYTE(0xC0)) == BYTE(0xC0)) |                                     \
                      ((*(const vector *)(part - 2) & BYTE(0xE0)) == BYTE(0xE0)) |                \
                      ((*(const vector *)(part - 3) & BYTE(0xF0)) == BYTE(0xF0));                 \
        /* After E0 and F0 a low byte is overlong; after ED and F4 a high one is out of range. */ \
        vector high = own > BYTE(0x9F);                                                           \
        vector not_low = own > BYTE(0x8F);                                                        \
        wrong |= ~(owed ^ (own > BYTE(0xBF))) | ((own | 1) == BYTE(0xC1)) |                       \
                 ((own ^ BYTE(0x80)) > 0x74) | ((before == BYTE(0xE0)) & ~high) |                 \
                 ((before == BYTE(0xF0)) & ~not_low) | ((before == BYTE(0xED)) & high) |          \
                 ((before == BYTE(0xF4)) & not_low);                                              \
      }                                                                                           \
      uint64_t words[(width) / 8];                                                                \
      memcpy(words, &wrong, sizeof words);                                                        \
      for (size_t i = 1; i < LS_COUNT(words); i++) words[0] |= words[i];                          \
      if (words[0]) break;                                                                        \
    }                                                                                             \
    return at;                                                                                    \
  }

#define BYTE(value) ((int8_t)(value))

DEFINE_BLOCK_SKIPPER(skip_narrow, 16)

#if defined(__x86_64__) && !defined(LS_PORTABLE)
__attribute__((target("avx2"))) static size_t skip_wide(const uint8_t *bytes, size_t at,
                                                        size_t length);
DEFINE_BLOCK_SKIPPER(skip_wide, 32)
#define skip_valid_blocks (__builtin_cpu_supports("avx2") ? skip_wide : skip_narrow)
#else
#define skip_valid_blocks skip_narrow
#endif

/* Goes a character at a time from `at`, until it is at or past `stop`, or at a fault. */
static size_t skip_characters(const char *data, size_t at, size_t stop, size_t length) {
  while (at < stop) {
    unsigned size = (signed char)data[at] >= 0 ? 1 : ls_utf8_length(data + at, length - at);
    if (size == 0) break;
    at += size;
  }
  return at;
}

uint32_t ls_utf8_prefix(const char *data, uint32_t length) {
  const uint8_t *bytes = (const uint8_t *)data;
  size_t start = skip_characters(data, 0, LS_MIN(length, LOOK_BACK), length);
  if (start < LOOK_BACK) return (uint32_t)start;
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
