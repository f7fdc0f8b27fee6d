/* Numbers and bytes as the store keeps them. A whole number takes seven bits a byte, the low ones
 * first; a double is IEEE 754, little-endian. */
#pragma once

#include "base/arena.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the store's format is little-endian");

static inline void ls_pack_count(ls_arena *out, uint64_t count) {
  ls_arena_reserve(out, 10);
  for (; count >= 0x80; count >>= 7) *out->next++ = (char)(count | 0x80);
  *out->next++ = (char)count;
}

static inline void ls_pack_double(ls_arena *out, double number) {
  ls_arena_put(out, (const char *)&number, sizeof number);
}

static inline void ls_pack_bytes(ls_arena *out, ls_slice bytes) {
  ls_pack_count(out, bytes.length);
  if (bytes.data) ls_arena_put(out, bytes.data, bytes.length);
}

/* These take from the front of `rest`. Past its end they make it absent, and give zeros. */
static inline ls_slice ls_unpack_exactly(ls_slice *rest, uint64_t length) {
  if (length > rest->length || !rest->data) {
    *rest = (ls_slice){0};
    return (ls_slice){"\0\0\0\0\0\0\0", 0};
  }
  ls_slice taken = {rest->data, (uint32_t)length};
  *rest = (ls_slice){rest->data + length, rest->length - taken.length};
  return taken;
}

static inline uint64_t ls_unpack_count(ls_slice *rest) {
  uint64_t count = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    uint8_t byte = (uint8_t)*ls_unpack_exactly(rest, 1).data;
    count |= (uint64_t)(byte & 0x7F) << shift;
    if (byte < 0x80) break;
  }
  return count;
}

static inline double ls_unpack_double(ls_slice *rest) {
  double number;
  memcpy(&number, ls_unpack_exactly(rest, sizeof number).data, sizeof number);
  return number;
}

static inline ls_slice ls_unpack_bytes(ls_slice *rest) {
  return ls_unpack_exactly(rest, ls_unpack_count(rest));
}
