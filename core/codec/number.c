#include "codec/number.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "codec/scan.h"

#define EXACT_LIMIT (UINT64_C(1) << 53)

enum { MOST_DIGITS = 19, LONGEST_NUMBER = 40 };

static const uint64_t powers_of_ten[MOST_DIGITS + 1] = {1U,
                                                        10U,
                                                        100U,
                                                        1000U,
                                                        10000U,
                                                        100000U,
                                                        1000000U,
                                                        10000000U,
                                                        100000000U,
                                                        1000000000U,
                                                        10000000000U,
                                                        100000000000U,
                                                        1000000000000U,
                                                        10000000000000U,
                                                        100000000000000U,
                                                        1000000000000000U,
                                                        10000000000000000U,
                                                        100000000000000000U,
                                                        1000000000000000000U,
                                                        10000000000000000000U};

static const char *read_digits(const char *at, uint64_t *value) {
  for (; ls_is_digit(*at); at++) *value = *value * 10 + (uint64_t)(*at - '0');
  return at;
}

/* `digits / 10^decimals`, correctly rounded. */
static double scale_down(uint64_t digits, size_t decimals) {
  uint64_t divisor = powers_of_ten[decimals];
  if (digits <= EXACT_LIMIT) return (double)digits / (double)divisor;
  /* A quotient of 62 or 63 bits, with any remainder in its last, rounds as the true one does. */
  int shift = 62 + __builtin_clzll(digits) - __builtin_clzll(divisor);
  __uint128_t dividend = (__uint128_t)digits << shift;
  uint64_t quotient = (uint64_t)(dividend / divisor);
  quotient |= (__uint128_t)quotient * divisor != dividend;
  return ldexp((double)quotient, -shift);
}

bool ls_number_parse(ls_slice text, double *number) {
  bool negative = text.data[0] == '-';
  const char *start = text.data + negative;
  const char *end = text.data + text.length;
  uint64_t digits = 0;
  const char *point = read_digits(start, &digits);
  double magnitude;
  if (point == end) {
    if (end - start > MOST_DIGITS || digits > EXACT_LIMIT) return false;
    magnitude = (double)(int64_t)digits;
  } else if (*point == '.' && end - start <= MOST_DIGITS + 1 &&
             read_digits(point + 1, &digits) == end) {
    magnitude = scale_down(digits, (size_t)(end - point - 1));
  } else {
    magnitude = strtod(start, NULL);
  }
  *number = negative ? -magnitude : magnitude;
  return true;
}

/* Writes the last `count` digits of `value` so that they end at `end`, and returns the others. */
static uint64_t write_digits(char *end, uint64_t value, int count) {
  static const char pairs[] =
      "00010203040506070809101112131415161718192021222324252627282930313233343536373839"
      "40414243444546474849505152535455565758596061626364656667686970717273747576777879"
      "8081828384858687888990919293949596979899";
  for (; count >= 2; count -= 2, value /= 100) memcpy(end -= 2, pairs + value % 100 * 2, 2);
  if (count == 0) return value;
  end[-1] = (char)('0' + value % 10);
  return value / 10;
}

/* Appends `digits / 10^decimals`. */
static void put_decimal(ls_arena *out, uint64_t digits, int decimals) {
  int count = (64 - __builtin_clzll(digits | 1)) * 1233 >> 12; /* the factor is log10(2) */
  count += digits >= powers_of_ten[count];
  int wholes = LS_MAX(count - decimals, 1);
  char *point = ls_arena_reserve(out, LONGEST_NUMBER) + wholes;
  out->next = point;
  if (decimals > 0) {
    *point = '.';
    out->next += 1 + decimals;
    digits = write_digits(out->next, digits, decimals);
  }
  write_digits(point, digits, wholes);
}

typedef struct {
  uint64_t low, high;
  int dropped;
} interval;

/* Drops `count` digits if a whole number remains inside. */
static inline bool shorten(interval *range, int count) {
  uint64_t unit = powers_of_ten[count];
  uint64_t low = (range->low + unit - 1) / unit;
  uint64_t high = range->high / unit;
  if (low > high) return false;
  *range = (interval){low, high, range->dropped + count};
  return true;
}

/* For a fraction from 1e-5 up. Scaled to 17 digits, the interval that rounds to it fits 128 bits
 * exactly; the answer is the number inside with the fewest digits, and of those the nearest. */
static void put_fraction(ls_arena *out, double positive) {
  uint64_t bits;
  memcpy(&bits, &positive, sizeof bits);
  int exponent = (int)(bits >> 52) - 1023;
  uint64_t mantissa = (bits & (EXACT_LIMIT / 2 - 1)) | EXACT_LIMIT / 2;
  int decimals = 16 - ((exponent * 78913) >> 18); /* the factor is log10(2) */
  int shift = 54 - exponent - decimals;

  int half = decimals / 2;
  uint64_t fives =
      (powers_of_ten[half] >> half) * (powers_of_ten[decimals - half] >> (decimals - half));
  __uint128_t exact = (__uint128_t)(mantissa * 4) * fives;
  uint64_t gap_below = mantissa == EXACT_LIMIT / 2 ? fives : fives * 2;
  interval range = {.low = (uint64_t)((exact - gap_below) >> shift) + 1,
                    .high = (uint64_t)((exact + (__uint128_t)fives * 2 - 1) >> shift)};
  if (!shorten(&range, 16)) {
    shorten(&range, 8);
    shorten(&range, 4);
    shorten(&range, 2);
  }
  shorten(&range, 1);

  uint64_t digits = range.low;
  if (range.low < range.high) {
    uint64_t unit = powers_of_ten[range.dropped];
    digits = ((uint64_t)(exact * 2 >> shift) + unit) / (unit * 2);
    digits = LS_MAX(range.low, LS_MIN(digits, range.high));
  }
  put_decimal(out, digits, decimals - range.dropped);
}

static void put_with_exponent(ls_arena *out, double positive) {
  char *into = ls_arena_reserve(out, LONGEST_NUMBER);
  int length = 0;
  for (int precision = isnormal(positive) ? 15 : 1; precision <= 17; precision++) {
    length = snprintf(into, LONGEST_NUMBER, "%.*g", precision, positive);
    if (strtod(into, NULL) == positive) break;
  }
  out->next += length;
}

void ls_number_put(ls_arena *out, double finite) {
  if (signbit(finite)) ls_arena_put_char(out, '-');
  double positive = fabs(finite);
  if (positive < 1e17 && positive == (double)(int64_t)positive) {
    put_decimal(out, (uint64_t)(int64_t)positive, 0);
  } else if (positive >= 1e-5 && positive < 1e17) {
    put_fraction(out, positive);
  } else {
    put_with_exponent(out, positive);
  }
}
