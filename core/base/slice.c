#include "base/slice.h"

uint64_t ls_hash_seed;

__attribute__((constructor)) static void seed_hashes(void) {
  ls_random_bytes((uint8_t *)&ls_hash_seed, sizeof ls_hash_seed);
  ls_hash_seed |= 1; /* multiplying by it then loses no bits */
}
