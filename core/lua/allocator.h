/* One Lua state's memory. Documents are many small objects with short lives, and LuaJIT's own
 * allocator spends more on merging them than the decoder does on making them. Here each small size
 * has a list of free blocks. */
#pragma once

#include <stdatomic.h>
#include <stddef.h>

enum { LS_SIZE_STEP = 16, LS_LARGEST_SMALL = 1024 };

/* What a job's scripts hold. Going past `most` raises its alarm. Only blocks so large that no code
 * of ours asks for them are refused, since ours could not recover. */
typedef struct {
  atomic_size_t held;
  size_t most;
} ls_cap;

/* Ready for use once it has a cap. */
typedef struct {
  ls_cap *cap;
  struct free_block *free[LS_LARGEST_SMALL / LS_SIZE_STEP + 1];
  struct free_block *pages;
  char *next, *end; /* the unused part of the newest page */
} ls_allocator;

/* A lua_Alloc. */
void *ls_allocator_resize(void *allocator, void *block, size_t old_size, size_t size);
/* After the state is closed. */
void ls_allocator_free(ls_allocator *allocator);
