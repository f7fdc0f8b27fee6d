/* Reading, comparing and hashing slices. Most are keys of a few bytes, which take no loop and no
 * call. Nothing outside a slice is read. */
#pragma once

#include <string.h>

#include "ffi.h"

static inline ls_slice ls_slice_of(const char *text) {
  return (ls_slice){text, (uint32_t)strlen(text)};
}

/* Moves up to `room` bytes from the front of `rest` to `into`, and returns how many. */
static inline uint32_t ls_slice_take(ls_slice *rest, char *into, size_t room) {
  uint32_t count = room < rest->length ? (uint32_t)room : rest->length;
  memcpy(into, rest->data, count);
  *rest = (ls_slice){rest->data + count, rest->length - count};
  return count;
}

static inline uint64_t ls_word_at(const char *bytes) {
  uint64_t word;
  memcpy(&word, bytes, sizeof word);
  return word;
}

/* The last eight bytes, or a word that tells shorter texts of one length apart. */
static inline uint64_t ls_last_word(ls_slice text) {
  const unsigned char *bytes = (const unsigned char *)text.data;
  if (text.length >= 8) return ls_word_at(text.data + text.length - 8);
  if (text.length >= 4) {
    uint32_t head;
    uint32_t tail;
    memcpy(&head, bytes, 4);
    memcpy(&tail, bytes + text.length - 4, 4);
    return (uint64_t)head << 32 | tail;
  }
  if (text.length == 0) return 0;
  return (uint64_t)bytes[0] << 16 | (uint64_t)bytes[text.length / 2] << 8 | bytes[text.length - 1];
}

static inline bool ls_slice_equal(ls_slice a, ls_slice b) {
  if (a.length != b.length) return false;
  b.length = a.length; /* so that the compiler branches on the length once */
  if (a.length > 16) return memcmp(a.data, b.data, a.length) == 0;
  return ls_last_word(a) == ls_last_word(b) &&
         (a.length <= 8 || ls_word_at(a.data) == ls_word_at(b.data));
}

/* By bytes, as for qsort. */
static inline int ls_slice_compare(ls_slice a, ls_slice b) {
  int order = memcmp(a.data, b.data, a.length < b.length ? a.length : b.length);
  return order ? order : (a.length > b.length) - (a.length < b.length);
}

/* One of 64 bits, by the length and the two ends: a first test of whether keys can be equal. */
static inline uint64_t ls_sieve_bit(ls_slice key) {
  if (key.length == 0) return 1;
  return UINT64_C(1) << (key.length * 11 + (uint8_t)key.data[0] * 5U +
                         (uint8_t)key.data[key.length - 1]) %
                            64;
}

/* Random for each process, so that input cannot be written to collide. */
extern uint64_t ls_hash_seed;

static inline uint64_t ls_hash_mix(uint64_t hash, uint64_t word) {
  __uint128_t product = (__uint128_t)(hash ^ word) * 0x9E3779B97F4A7C15U;
  return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static inline uint32_t ls_hash(ls_slice text) {
  uint64_t hash = ls_hash_seed * (text.length + 1);
  for (uint32_t at = 0; at + 8 < text.length; at += 8) {
    hash = ls_hash_mix(hash, ls_word_at(text.data + at));
  }
  return (uint32_t)ls_hash_mix(hash, ls_last_word(text));
}
