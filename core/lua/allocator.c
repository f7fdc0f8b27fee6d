#include "lua/allocator.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

enum { PAGE_BYTES = 64 << 10 };

typedef struct free_block {
  struct free_block *next;
} free_block;

static size_t class_of(size_t size) { return (size + LS_SIZE_STEP - 1) / LS_SIZE_STEP; }

/* As `realloc`, for what comes from the system. */
static void *resize_large(ls_cap *cap, void *block, size_t old_size, size_t size) {
  if (size > old_size + cap->most / 4 && atomic_load(&cap->held) + size - old_size > cap->most)
    return NULL;
  void *moved = size > 0 ? realloc(block, size) : NULL;
  if (size == 0) free(block);
  /* LuaJIT needs memory to unwind compiled code, and crashes without it. */
  if (size > 0 && !moved) ls_out_of("memory");
  atomic_fetch_add(&cap->held, size - old_size);
  return moved;
}

static void *carve(ls_allocator *self, size_t size) {
  if ((size_t)(self->end - self->next) < size) {
    free_block *page = resize_large(self->cap, NULL, 0, PAGE_BYTES);
    if (!page) return NULL;
    page->next = self->pages;
    self->pages = page;
    self->next = (char *)page + LS_SIZE_STEP;
    self->end = (char *)page + PAGE_BYTES;
  }
  self->next += size;
  return self->next - size;
}

static inline void *take(ls_allocator *self, size_t size) {
  if (LS_UNLIKELY(size > LS_LARGEST_SMALL)) return resize_large(self->cap, NULL, 0, size);
  free_block **list = &self->free[class_of(size)];
  free_block *block = *list;
  if (LS_UNLIKELY(!block)) return carve(self, class_of(size) * LS_SIZE_STEP);
  *list = block->next;
  __builtin_prefetch(*list, 1);
  return block;
}

static inline void give_back(ls_allocator *self, free_block *block, size_t size) {
  if (LS_UNLIKELY(size > LS_LARGEST_SMALL)) {
    resize_large(self->cap, block, size, 0);
    return;
  }
  block->next = self->free[class_of(size)];
  self->free[class_of(size)] = block;
}

void *ls_allocator_resize(void *allocator, void *block, size_t old_size, size_t size) {
  if (size == 0) {
    if (block) give_back(allocator, block, old_size);
    return NULL;
  }
  if (!block) return take(allocator, size);
  if (old_size > LS_LARGEST_SMALL && size > LS_LARGEST_SMALL)
    return resize_large(((ls_allocator *)allocator)->cap, block, old_size, size);
  void *moved = take(allocator, size);
  if (!moved) return NULL;
  memcpy(moved, block, LS_MIN(old_size, size));
  give_back(allocator, block, old_size);
  return moved;
}

void ls_allocator_free(ls_allocator *allocator) {
  for (free_block *page = allocator->pages, *older; page; page = older) {
    older = page->next;
    resize_large(allocator->cap, page, PAGE_BYTES, 0);
  }
}
