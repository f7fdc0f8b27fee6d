#include "base/name_set.h"

#include <stdlib.h>

void ls_name_set_reset(ls_name_set *set, uint32_t most) {
  uint32_t buckets = 32;
  while (buckets / 4 < most) buckets *= 2;
  set->names = ls_make_room(set->names, &set->name_capacity, most, sizeof *set->names);
  set->buckets = ls_make_room(set->buckets, &set->bucket_capacity, buckets, sizeof *set->buckets);
  memset(set->buckets, LS_NO_NAME, buckets * sizeof *set->buckets);
  set->mask = buckets - 1;
  set->count = 0;
}

void ls_name_set_free(ls_name_set *set) {
  free(set->names);
  free(set->buckets);
}
