/* A hash table that all of a job's threads share. Expired entries go before the table would grow,
 * so its size follows the live ones. */
#include <stdlib.h>

#include "base/arena.h"
#include "engine/job.h"

typedef struct entry {
  struct entry *next;
  double expires;
  uint32_t hash, key_length, value_length;
  char bytes[]; /* the key, then the value */
} entry;

struct ls_cache {
  uv_mutex_t mutex;
  _Atomic(ls_cap *) cap; /* its job's */
  entry **buckets;
  size_t bucket_count, count;
};

enum { FIRST_BUCKETS = 64 };

static void *new_cache(void) {
  ls_cache *cache = ls_allocate(sizeof *cache);
  uv_mutex_init(&cache->mutex);
  cache->bucket_count = FIRST_BUCKETS;
  cache->buckets = ls_allocate(FIRST_BUCKETS * sizeof(entry *));
  return cache;
}

static size_t size_of(const entry *each) {
  return sizeof *each + each->key_length + each->value_length;
}

static void unlink_entry(ls_cache *cache, entry **link) {
  entry *gone = *link;
  *link = gone->next;
  atomic_fetch_sub(&cache->cap->held, size_of(gone));
  free(gone);
  cache->count--;
}

static void free_cache(void *object) {
  ls_cache *cache = object;
  for (size_t i = 0; i < cache->bucket_count; i++) {
    while (cache->buckets[i]) unlink_entry(cache, &cache->buckets[i]);
  }
  uv_mutex_destroy(&cache->mutex);
  free(cache->buckets);
  free(cache);
}

ls_cache *ls_job_cache(ls_job *job, const char *name) {
  static const ls_kind kind = {.create = new_cache, .free = free_cache};
  ls_cache *cache = ls_job_shared(job, &kind, name);
  cache->cap = &job->cap;
  return cache;
}

/* The link to the key's entry, or the null one at the end of its bucket. */
static entry **find(ls_cache *cache, ls_slice key, uint32_t hash) {
  entry **link = &cache->buckets[hash & (cache->bucket_count - 1)];
  for (; *link; link = &(*link)->next) {
    if ((*link)->hash == hash &&
        ls_slice_equal((ls_slice){(*link)->bytes, (*link)->key_length}, key))
      break;
  }
  return link;
}

/* Drops what has expired, and leaves the table at most half full. */
static void rebuild(ls_cache *cache, double now) {
  entry *live = NULL;
  for (size_t i = 0; i < cache->bucket_count; i++) {
    for (entry *each; (each = cache->buckets[i]);) {
      if (each->expires <= now) {
        unlink_entry(cache, &cache->buckets[i]);
      } else {
        cache->buckets[i] = each->next;
        each->next = live;
        live = each;
      }
    }
  }
  for (cache->bucket_count = FIRST_BUCKETS; cache->bucket_count < cache->count * 2;)
    cache->bucket_count *= 2;
  free(cache->buckets);
  cache->buckets = ls_allocate(cache->bucket_count * sizeof(entry *));
  for (entry *each = live, *next; each; each = next) {
    entry **bucket = &cache->buckets[each->hash & (cache->bucket_count - 1)];
    next = each->next;
    each->next = *bucket;
    *bucket = each;
  }
}

int32_t ls_cache_get(ls_cache *cache, const char *key, uint32_t key_length, double now, char *into,
                     uint32_t room) {
  ls_slice name = {key, key_length};
  uv_mutex_lock(&cache->mutex);
  const entry *found = *find(cache, name, ls_hash(name));
  int32_t length = found && found->expires > now ? (int32_t)found->value_length : -1;
  if (length >= 0 && (uint32_t)length <= room)
    memcpy(into, found->bytes + key_length, (size_t)length);
  uv_mutex_unlock(&cache->mutex);
  return length;
}

bool ls_cache_put(ls_cache *cache, const char *key, uint32_t key_length, const char *value,
                  uint32_t length, double now, double expires, bool replace) {
  ls_slice name = {key, key_length};
  uint32_t hash = ls_hash(name);
  uv_mutex_lock(&cache->mutex);
  if (cache->count >= cache->bucket_count) rebuild(cache, now);
  entry **link = find(cache, name, hash);
  bool stored = replace || !*link || (*link)->expires <= now;
  if (stored) {
    if (*link) unlink_entry(cache, link);
    entry *added = ls_resize(NULL, sizeof *added + key_length + length);
    *added = (entry){*link, expires, hash, key_length, length};
    memcpy(mempcpy(added->bytes, key, key_length), value, length);
    atomic_fetch_add(&cache->cap->held, size_of(added));
    *link = added;
    cache->count++;
  }
  uv_mutex_unlock(&cache->mutex);
  return stored;
}

void ls_cache_delete(ls_cache *cache, const char *key, uint32_t key_length) {
  ls_slice name = {key, key_length};
  uv_mutex_lock(&cache->mutex);
  entry **link = find(cache, name, ls_hash(name));
  if (*link) unlink_entry(cache, link);
  uv_mutex_unlock(&cache->mutex);
}
