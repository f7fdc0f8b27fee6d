#include "base/arena.h"

#include <stdalign.h>
#include <stdlib.h>

enum { SMALLEST_BLOCK = 512, LARGEST_SPARE = 128 * 1024, LARGEST_KEPT = 1024 * 1024 };

typedef struct arena_block {
  struct arena_block *older;
  size_t size;
  char bytes[];
} arena_block;

static void account(ls_arena *arena, size_t added, size_t removed) {
  arena->size += added - removed;
  if (arena->meter) atomic_fetch_add(arena->meter, added - removed);
}

void ls_arena_grow(ls_arena *arena, size_t more) {
  size_t open_length = ls_arena_open_length(arena);
  size_t usual = arena->blocks ? LS_MIN(arena->size, LARGEST_SPARE) : arena->first_size;
  size_t size = LS_MAX(LS_MAX(usual, SMALLEST_BLOCK), open_length * 3 / 2 + more + 1);

  arena_block *block = arena->blocks;
  bool holds_only_open_piece = block && arena->open == block->bytes;
  account(arena, size, holds_only_open_piece ? block->size : 0);
  block = ls_resize(holds_only_open_piece ? block : NULL, sizeof *block + size + LS_PADDING);
  if (!holds_only_open_piece) {
    block->older = arena->blocks;
    if (open_length) memcpy(block->bytes, arena->open, open_length);
  }
  block->size = size;
  arena->blocks = block;
  arena->open = block->bytes;
  arena->next = block->bytes + open_length;
  arena->end = block->bytes + size;
}

ls_slice ls_arena_copy(ls_arena *arena, ls_slice text) {
  if (!text.data) return text;
  ls_arena_reserve(arena, (size_t)text.length + 1);
  ls_arena_put(arena, text.data, text.length);
  return ls_arena_close(arena);
}

const char *ls_arena_copy_string(ls_arena *arena, const char *text) {
  return text ? ls_arena_copy(arena, (ls_slice){text, (uint32_t)strlen(text) + 1}).data : NULL;
}

void *ls_arena_allocate(ls_arena *arena, size_t size) {
  char *memory = ls_arena_reserve(arena, size + alignof(double));
  memory += -(uintptr_t)memory % alignof(double);
  arena->open = arena->next = memory + size;
  return memory;
}

void ls_arena_absorb(ls_arena *arena, ls_arena *other) {
  if (!other->blocks) return;
  arena_block *oldest = other->blocks;
  while (oldest->older) oldest = oldest->older;
  arena_block **behind_newest = arena->blocks ? &arena->blocks->older : &arena->blocks;
  oldest->older = *behind_newest;
  *behind_newest = other->blocks;
  arena->size += other->size;
  *other = (ls_arena){.meter = other->meter};
}

void ls_arena_reset(ls_arena *arena) {
  arena_block *block = arena->blocks;
  if (!block) return;
  if (LS_UNLIKELY(block->older || block->size > LARGEST_KEPT)) {
    arena->first_size = LS_MIN(arena->size, LARGEST_KEPT); /* so that one block does next time */
    ls_arena_free(arena);
    return;
  }
  arena->open = arena->next = block->bytes;
}

void ls_arena_free(ls_arena *arena) {
  for (arena_block *block = arena->blocks, *older; block; block = older) {
    older = block->older;
    account(arena, 0, block->size);
    free(block);
  }
  arena->blocks = NULL;
  arena->open = arena->next = arena->end = NULL;
}
