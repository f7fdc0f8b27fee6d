#pragma once

#include <string.h>

#include "ffi.h"

/* Random for each process, so that input cannot be written to collide. */
extern uint64_t ls_hash_seed;

static inline uint64_t ls_hash_mix(uint64_t hash, uint64_t word) {
  __uint128_t product = (__uint128_t)(hash ^ word) * 0x9E3779B97F4A7C15U;
  return (uint64_t)product ^ (uint64_t)(product >> 64);
}

/* For hash tables. Reads nothing outside `text`. */
static inline uint32_t ls_hash(ls_slice text) {
  const unsigned char *bytes = (const unsigned char *)text.data;
  uint64_t hash = ls_hash_seed * (text.length + 1);
  uint64_t word = 0;
  if (text.length >= 8) {
    for (uint32_t at = 0; at + 8 < text.length; at += 8) {
      memcpy(&word, bytes + at, 8);
      hash = ls_hash_mix(hash, word);
    }
    memcpy(&word, bytes + text.length - 8, 8);
  } else if (text.length >= 4) {
    uint32_t head;
    uint32_t tail;
    memcpy(&head, bytes, 4);
    memcpy(&tail, bytes + text.length - 4, 4);
    word = (uint64_t)head << 32 | tail;
  } else if (text.length > 0) {
    word =
        (uint64_t)bytes[0] << 16 | (uint64_t)bytes[text.length / 2] << 8 | bytes[text.length - 1];
  }
  return (uint32_t)ls_hash_mix(hash, word);
}
