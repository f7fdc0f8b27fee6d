/* Which messages of a source have had their effect on one fold or stream. A message is known by
 * its source's offset and its piece, so it is recognised in any order, and when it comes again. */
#pragma once

#include "ffi.h"

typedef struct {
  int64_t offset;
  uint64_t piece;
} ls_receipt;

typedef struct ls_ledger {
  struct ls_ledger *next;
  char *owner;
  ls_receipt *receipts; /* in order */
  size_t count, capacity;
} ls_ledger;

/* The ledger of `owner` in a list, made on first use. */
ls_ledger *ls_ledger_of(ls_ledger **ledgers, const char *owner);
/* Receipts for offsets below `floor` may be dropped. */
void ls_ledger_add(ls_ledger *ledger, ls_receipt receipt, int64_t floor);
void ls_ledgers_free(ls_ledger *ledgers);
