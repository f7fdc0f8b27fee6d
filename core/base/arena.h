/* Memory that is freed all at once. Bytes are appended to an open piece, which may move as it
 * grows; once closed, a piece stays where it is. A zeroed arena is ready for use. */
#pragma once

#include <stdatomic.h>
#include <string.h>

#include "base/memory.h"
#include "base/slice.h"

/* This many bytes after any piece may be read, and after any reservation written, so that scanners
 * and copies can work a vector at a time. */
enum { LS_PADDING = 64 };

typedef struct {
  char *open, *next, *end;
  struct arena_block *blocks;
  size_t size;          /* of all blocks */
  size_t first_size;    /* a hint for the first block */
  atomic_size_t *meter; /* if set, follows `size` */
} ls_arena;

void ls_arena_grow(ls_arena *arena, size_t more);

/* Returns where `more` bytes can be written; the caller then advances `next`. */
static inline char *ls_arena_reserve(ls_arena *arena, size_t more) {
  if (LS_UNLIKELY((size_t)(arena->end - arena->next) <= more)) ls_arena_grow(arena, more);
  return arena->next;
}

static inline void ls_arena_put(ls_arena *arena, const char *data, size_t length) {
  memcpy(ls_arena_reserve(arena, length), data, length);
  arena->next += length;
}

/* As mempcpy, and quicker for short text, where padding follows both sides. */
static inline char *ls_copy_padded(char *into, const char *data, size_t length) {
  if (length > LS_PADDING / 2) return mempcpy(into, data, length);
  memmove(into, data, LS_PADDING / 2);
  return into + length;
}

static inline void ls_arena_put_padded(ls_arena *arena, const char *data, size_t length) {
  arena->next = ls_copy_padded(ls_arena_reserve(arena, length), data, length);
}

static inline void ls_arena_put_char(ls_arena *arena, char byte) {
  *ls_arena_reserve(arena, 1) = byte;
  arena->next++;
}

static inline size_t ls_arena_open_length(const ls_arena *arena) {
  return (size_t)(arena->next - arena->open);
}

static inline void ls_arena_discard(ls_arena *arena) { arena->next = arena->open; }

/* Closes the open piece. A newline follows it, so consecutive pieces are lines of one text. */
static inline ls_slice ls_arena_close(ls_arena *arena) {
  ls_arena_put_char(arena, '\n');
  ls_slice piece = {arena->open, (uint32_t)ls_arena_open_length(arena) - 1};
  arena->open = arena->next;
  return piece;
}

/* These need the open piece to be empty. An absent slice or string stays absent. */
ls_slice ls_arena_copy(ls_arena *arena, ls_slice text);
const char *ls_arena_copy_string(ls_arena *arena, const char *text);
void *ls_arena_allocate(ls_arena *arena, size_t size);

/* Takes over the pieces of `other`, which has the same meter and no open piece. */
void ls_arena_absorb(ls_arena *arena, ls_arena *other);

/* Forgets every piece, and keeps a block for reuse if one held them all. */
void ls_arena_reset(ls_arena *arena);
void ls_arena_free(ls_arena *arena);
