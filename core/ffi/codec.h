/* Text, CSV rows, compression and XML. */
#pragma once

#include "ffi/cursor.h"

typedef struct ls_csv_writer ls_csv_writer;

/* How many bytes that were not UTF-8 this thread has replaced since the last call. */
uint32_t ls_json_take_repairs(void);
/* The length of the longest prefix that is UTF-8. */
uint32_t ls_utf8_prefix(const char *data, uint32_t length);

/* `columns` are copied. With none, the first record to be checked gives them. Unless `selects`,
 * a field that is no column is refused. */
ls_csv_writer *ls_csv_writer_new(char separator, const char **columns, uint32_t count,
                                 bool selects);
/* Why the current record cannot be a row, valid until the next call, or null. */
const char *ls_csv_writer_check(ls_csv_writer *writer, ls_cursor *cursor);
/* Adds the row last checked to the cursor's `out`. */
void ls_csv_writer_row(ls_csv_writer *writer, ls_cursor *cursor);
/* Adds the header to `batch`. Returns false if the columns are not known yet. */
bool ls_csv_writer_header(ls_csv_writer *writer, ls_batch *batch);
void ls_csv_writer_free(ls_csv_writer *writer);

typedef enum { LS_PLAIN, LS_GZIP, LS_ZSTD } ls_compression;

/* Streaming gzip and zstd. `compression` is LS_GZIP or LS_ZSTD. */
typedef struct ls_compressor ls_compressor;
ls_compressor *ls_compressor_new(int compression);
/* What it can give of the compressed form, valid until the next call. With `finish`, that ends a
 * whole member or frame, and further input starts another. */
const ls_slice *ls_compress(ls_compressor *compressor, const char *data, size_t length,
                            bool finish);
void ls_compressor_free(ls_compressor *compressor);

/* The text of an XML document, with each tag as NUL, `<` or `>`, its name and NUL. Free it. It is
 * empty if that is no XML. */
char *ls_xml_flatten(const char *text, uint32_t length, size_t *flat_length);
