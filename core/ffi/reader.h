/* Readers: bytes to batches. */
#pragma once

#include "ffi/batch.h"

typedef struct ls_reader ls_reader;
typedef struct ls_inlet ls_inlet;

typedef enum { LS_BY_NAME, LS_AS_JSON, LS_AS_CSV, LS_AS_TEXT, LS_AS_BYTES } ls_format;
typedef enum { LS_SPLIT_BY_NAME, LS_SPLIT_NEVER, LS_SPLIT_ALWAYS } ls_split_arrays;

typedef struct {
  uint32_t max_message;
  uint32_t batch_bytes; /* for smaller batches than the usual; else 0 */
  uint32_t header_line; /* CSV; 0 finds it */
  uint8_t format;
  uint8_t split_arrays;
  char separator;    /* CSV; 0 finds it */
  char encoding[32]; /* an iconv name; empty for UTF-8 */
} ls_read_options;

bool ls_encoding_exists(const char *name);
/* Reads the files in order; "-" is standard input. */
ls_reader *ls_reader_of_files(ls_job *job, const ls_read_options *options, const char **paths,
                              uint32_t count);
/* Reads the bytes of `record`, which must outlive the reader and its batches. Those derive from
 * `parent`. */
ls_reader *ls_reader_of_record(ls_batch *parent, const ls_read_options *options,
                               const ls_record *record);
/* Blocks for the next batch; null at the end. What cannot be read comes as failed records. */
ls_batch *ls_reader_next(ls_reader *reader);
/* Of the CSV content read last: its separator, and its nth column as a JSON key, or null. */
char ls_reader_separator(const ls_reader *reader);
const ls_slice *ls_reader_column(const ls_reader *reader, uint32_t n);
void ls_reader_free(ls_reader *reader);

/* No more bytes come into an inlet. With a `problem`, its content fails there. */
void ls_inlet_end(ls_inlet *inlet, const char *problem);
