/* Numbers distinct names in the order they are added. It borrows the names. */
#pragma once

#include "base/arena.h"

enum { LS_NO_NAME = -1 };

typedef struct {
  ls_slice *names;
  int32_t *buckets;
  size_t name_capacity, bucket_capacity;
  uint32_t count, mask;
} ls_name_set;

/* Empties the set, which may then take up to `most` names. */
void ls_name_set_reset(ls_name_set *set, uint32_t most);
void ls_name_set_free(ls_name_set *set);

static inline int32_t *ls_name_set_bucket(const ls_name_set *set, ls_slice name) {
  for (uint32_t at = ls_hash(name);; at++) {
    int32_t *bucket = &set->buckets[at & set->mask];
    if (*bucket == LS_NO_NAME || ls_slice_equal(set->names[*bucket], name)) return bucket;
  }
}

/* The name's number, or LS_NO_NAME. */
static inline int32_t ls_name_set_find(const ls_name_set *set, ls_slice name) {
  return *ls_name_set_bucket(set, name);
}

/* Returns false if the name was there already. */
static inline bool ls_name_set_add(ls_name_set *set, ls_slice name) {
  int32_t *bucket = ls_name_set_bucket(set, name);
  if (*bucket != LS_NO_NAME) return false;
  *bucket = (int32_t)set->count;
  set->names[set->count++] = name;
  return true;
}
