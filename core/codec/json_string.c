#include "codec/json_string.h"

#include "codec/scan.h"

enum { REPLACEMENT = 0xFFFD, LONGEST_ESCAPE = 6 };

static _Thread_local uint32_t repairs;

uint32_t ls_json_take_repairs(void) {
  uint32_t count = repairs;
  repairs = 0;
  return count;
}

static char *put_utf8(char *into, uint32_t code) {
  static const unsigned char leads[] = {0x00, 0xC0, 0xE0, 0xF0};
  int tail = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  *into++ = (char)(leads[tail] | code >> 6 * tail);
  while (tail-- > 0) *into++ = (char)(0x80 | (code >> 6 * tail & 0x3F));
  return into;
}

static char *put_escape(char *into, unsigned char byte) {
  static const char short_forms['\\' + 1] = {
      ['"'] = '"',  ['\\'] = '\\', ['\b'] = 'b', ['\f'] = 'f',
      ['\n'] = 'n', ['\r'] = 'r',  ['\t'] = 't'};
  *into++ = '\\';
  if (short_forms[byte]) {
    *into++ = short_forms[byte];
    return into;
  }
  const char escape[] = {'u', '0', '0', (char)('0' + byte / 16), "0123456789abcdef"[byte % 16]};
  memcpy(into, escape, sizeof escape);
  return into + sizeof escape;
}

void ls_json_put_string(ls_arena *out, ls_slice text) {
  const char *at = text.data;
  const char *end = at + text.length;
  char *into = ls_arena_reserve(out, (size_t)text.length + 2);
  const char *checked = at; /* it is UTF-8 up to here */
  *into++ = '"';
  while (at < end) {
    if (end - at >= LS_VECTOR) {
      unsigned plain = ls_plain_prefix(at, checked - at >= LS_VECTOR);
      memcpy(into, at, LS_VECTOR);
      at += plain;
      into += plain;
      if (plain == LS_VECTOR) continue;
    } else if (ls_is_plain(*at)) {
      *into++ = *at++;
      continue;
    }
    bool ascii = (signed char)*at >= 0;
    if (!ascii && at >= checked) checked = at + ls_utf8_prefix(at, (uint32_t)(end - at));
    if (!ascii && at < checked) {
      *into++ = *at++;
      continue;
    }
    out->next = into;
    into = ls_arena_reserve(out, (size_t)(end - at) + LONGEST_ESCAPE);
    into = ascii ? put_escape(into, (unsigned char)*at) : put_utf8(into, REPLACEMENT);
    repairs += !ascii;
    at++;
  }
  *into++ = '"';
  out->next = into;
}

static uint32_t read_hex(const char *digits) {
  uint32_t code = 0;
  for (int i = 0; i < 4; i++) code = code * 16 + (digits[i] & 15) + (digits[i] > '9' ? 9 : 0);
  return code;
}

/* Reads the one or two \u escapes of a character. */
static const char *read_code_point(const char *at, const char *end, uint32_t *code) {
  *code = read_hex(at + 2);
  at += LONGEST_ESCAPE;
  if (*code < 0xD800 || *code > 0xDFFF) return at;
  uint32_t low = at < end && at[0] == '\\' && at[1] == 'u' ? read_hex(at + 2) : 0;
  if (*code > 0xDBFF || low < 0xDC00 || low > 0xDFFF) {
    *code = REPLACEMENT;
    return at;
  }
  *code = 0x10000 + ((*code - 0xD800) << 10) + (low - 0xDC00);
  return at + LONGEST_ESCAPE;
}

ls_slice ls_json_unescape(ls_arena *scratch, ls_slice inside) {
  static const char meanings['t' + 1] = {['"'] = '"',  ['\\'] = '\\', ['/'] = '/',  ['b'] = '\b',
                                         ['f'] = '\f', ['n'] = '\n',  ['r'] = '\r', ['t'] = '\t'};
  const char *at = inside.data;
  const char *end = at + inside.length;
  char *into = ls_arena_reserve(scratch, (size_t)inside.length + 1);
  while (at < end) {
    size_t plain = ls_first_mark(ls_marks_of(ls_load(at) == '\\') | 1 << LS_VECTOR);
    plain = LS_MIN(plain, (size_t)(end - at));
    memcpy(into, at, LS_VECTOR);
    at += plain;
    into += plain;
    if (plain == LS_VECTOR || at == end) continue;
    if (at[1] == 'u') {
      uint32_t code;
      at = read_code_point(at, end, &code);
      into = put_utf8(into, code);
    } else {
      *into++ = meanings[(unsigned char)at[1]];
      at += 2;
    }
  }
  scratch->next = into;
  return ls_arena_close(scratch);
}
