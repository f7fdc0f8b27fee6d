/* Where a group stands in one stream or partition: a position, before which all is done, and
 * receipts for the messages after it that have had their effect on the store all the same. */
#pragma once

#include "engine/ledger.h"
#include "store/store.h"

typedef struct ls_place {
  ls_store *store;
  char *input;              /* a stream's name, or "kafka:TOPIC/PARTITION" */
  char *reader;             /* the group */
  char *folds;              /* the state that is made from it: names, each ended by a newline */
  bool consumes;            /* what all its readers have passed is deleted */
  _Atomic int64_t position; /* -1 if there is none yet */
  ls_ledger *ledgers;       /* once a batch is out, the first worker's */
} ls_place;

/* Loads the place, whose last reader's changes must be committed. Returns null, and sets
 * `*problem`, to be freed, if it cannot be read or a fold's state belongs to another position. */
ls_place *ls_place_open(ls_view *view, const char *input, const char *reader, const char *folds,
                        char **problem);
/* Adds to `change` that all before `position` is done, for the group and its folds. */
void ls_place_move(ls_place *place, ls_change *change, int64_t position);
/* The same in a change of its own, which waits for others to go with. */
void ls_place_move_soon(ls_place *place, int64_t position);
/* Adds to `change` the receipts that `owner` has written. */
void ls_place_keep(const ls_place *place, ls_change *change, const char *owner,
                   const ls_receipt *receipts, size_t count);
void ls_place_free(ls_place *place);
