/* Allocation that does not fail: without memory the process ends, acknowledging nothing. */
#pragma once

#include <stddef.h>

#define LS_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define LS_MIN(a, b) ((a) < (b) ? (a) : (b))
#define LS_MAX(a, b) ((a) > (b) ? (a) : (b))
#define LS_UNLIKELY(condition) __builtin_expect(!!(condition), 0)

_Noreturn void ls_out_of(const char *resource);

/* Zeroed. */
__attribute__((returns_nonnull)) void *ls_allocate(size_t size);
__attribute__((returns_nonnull)) void *ls_resize(void *memory, size_t size);
/* Null stays null. */
char *ls_copy_string(const char *text);
/* As printf, into memory to be freed. */
__attribute__((format(printf, 1, 2))) char *ls_print(const char *format, ...);

/* Returns `items` with room for `count` of them, doubling `*capacity` as needed. */
static inline void *ls_make_room(void *items, size_t *capacity, size_t count, size_t item_size) {
  if (LS_UNLIKELY(count > *capacity)) {
    *capacity = LS_MAX(count, *capacity * 2 + 8);
    return ls_resize(items, *capacity * item_size);
  }
  return items;
}
