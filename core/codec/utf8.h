#pragma once

#include "ffi.h"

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
