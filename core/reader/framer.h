/* Cuts the content of one file or entry into records. */
#pragma once

#include "codec/json_split.h"
#include "engine/batch.h"

typedef struct {
  char separator; /* 0 until the header is found */
  bool refused;   /* the header is unusable, so no row can be read */
  bool spaced;    /* in the header, a space follows every separator */
  double header_line;
  ls_arena keys; /* each column's name as JSON, with its colon */
  ls_slice *columns;
  size_t column_count, column_capacity;
  struct ls_cell *cells; /* of the row at hand */
  size_t cell_count, cell_capacity;
} ls_csv_framing;

typedef struct ls_framer ls_framer;

/* Adds records for what is whole in `text`, and returns how much of it is used up. The rest comes
 * again, with more. `text` lies in the batch, and a NUL follows it. A framer may stop early when
 * the batch is full; else, given `last`, it uses up everything. */
typedef size_t ls_frame_function(ls_framer *framer, ls_slice text, bool last);

struct ls_framer {
  const ls_read_options *options;
  ls_frame_function *frame;
  ls_batch *batch;
  ls_record model;   /* for the next record; the framer keeps its line */
  bool skipping;     /* the rest of a message that was too large */
  bool cut_off;      /* no more text will come, but this is not its proper end */
  bool has_left_out; /* of any content so far, some is in no record */
  ls_index index;
  ls_json_splitter json;
  ls_csv_framing csv;
};

enum { LS_BATCH_BYTES = 512 << 10, LS_BATCH_RECORDS = 4096 };

/* Readies a framer for new content, whose name may choose the format. */
void ls_framer_begin(ls_framer *framer, const char *name);
void ls_framer_free(ls_framer *framer);

static inline bool ls_framer_is_full(const ls_framer *framer) {
  return framer->batch->count >= LS_BATCH_RECORDS ||
         ls_body(framer->batch)->extras.size > (size_t)LS_BATCH_BYTES * 2;
}

void ls_framer_add(ls_framer *framer, ls_slice text, int kind);
void ls_framer_fail(ls_framer *framer, ls_slice text, ls_slice problem, bool truncated);
void ls_framer_fail_oversized(ls_framer *framer, ls_slice text);

ls_frame_function ls_frame_csv;
void ls_csv_begin(ls_csv_framing *csv);
void ls_csv_free(ls_csv_framing *csv);
