#include <stdlib.h>

#include "engine/job.h"

struct ls_counter {
  _Atomic double total;
};

static void *new_counter(void) { return ls_allocate(sizeof(ls_counter)); }

static const ls_kind counter_kind = {.create = new_counter, .free = free};

ls_counter *ls_job_counter(ls_job *job, const char *name) {
  return ls_job_shared(job, &counter_kind, name);
}

const char *ls_job_counter_name(ls_job *job, uint32_t n) {
  return ls_job_shared_name(job, &counter_kind, n);
}

double ls_counter_add(ls_counter *counter, double amount) {
  double total = atomic_load(&counter->total);
  while (!atomic_compare_exchange_weak(&counter->total, &total, total + amount)) continue;
  return total + amount;
}

void ls_counter_set(ls_counter *counter, double total) { atomic_store(&counter->total, total); }
