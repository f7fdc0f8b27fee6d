/* The documents that a request brings. */
#include "codec/json_split.h"
#include "codec/scan.h"
#include "engine/batch.h"
#include "ffi/server.h"

static const char BYTE_ORDER_MARK[] = "\xEF\xBB\xBF";

static ls_json_splitter splitter_of(ls_slice body, uint32_t max_message) {
  size_t marked = strlen(BYTE_ORDER_MARK);
  const char *start = body.data;
  const char *end = body.data + body.length;
  if (body.length >= marked && memcmp(start, BYTE_ORDER_MARK, marked) == 0) start += marked;
  const char *first = start;
  while (first < end && ls_is_space(*first)) first++;
  return (ls_json_splitter){.max_message = max_message,
                            .split_arrays = *first == '[',
                            .at = start,
                            .end = end,
                            .last = true,
                            .line = 1};
}

/* A record is one line, so a document that has several is written again without its white space. */
static void add_document(ls_batch *batch, ls_record record) {
  if (!memchr(record.data, '\n', record.length) && !memchr(record.data, '\r', record.length)) {
    ls_batch_add(batch, &record);
    return;
  }
  ls_index index = {0};
  ls_json_parse_whole(&index, record.data, record.data + record.length);
  ls_json_mark_repeats(&index);
  ls_json_put_node(&ls_body(batch)->values, &index, index.nodes);
  ls_batch_add_written(batch, &record, LS_JSON);
  ls_index_free(&index);
}

int ls_body_split(const ls_slice *body, ls_batch *batch, uint32_t most_documents,
                  uint32_t max_message, char **problem) {
  ls_json_splitter splitter = splitter_of(*body, max_message);
  ls_record record = {.kind = LS_JSON, .envelope = ls_batch_envelope(batch, NULL)};
  ls_contents contents = splitter.split_arrays ? LS_DOCUMENT_LIST : LS_NO_DOCUMENT;
  uint32_t before = batch->count;
  ls_index index = {.only_validate = true};
  ls_json_piece piece;
  while (contents <= LS_DOCUMENT_LIST && ls_json_split(&splitter, &index, &piece)) {
    if (piece.problem.data) {
      *problem = ls_print("line %.0f is not JSON: %.*s", piece.line, (int)piece.problem.length,
                          piece.problem.data);
      contents = LS_BROKEN_DOCUMENT;
    } else if (batch->count - before == most_documents) {
      contents = LS_TOO_MANY_DOCUMENTS;
    } else {
      record.data = piece.text.data;
      record.length = piece.text.length;
      add_document(batch, record);
      contents = contents == LS_NO_DOCUMENT ? LS_ONE_DOCUMENT : LS_DOCUMENT_LIST;
    }
  }
  ls_index_free(&index);
  if (contents > LS_DOCUMENT_LIST) batch->count = before;
  return contents;
}
