/* Whatever the index accepts is UTF-8, and its values survive being written and read again. */
#include "codec/json_index.h"

#include <math.h>

#include "codec/number.h"
#include "support.h"

static bool parse(ls_index *index, ls_slice text) {
  return ls_json_parse_whole(index, text.data, text.data + text.length);
}

static void check_number(ls_slice text, ls_arena *scratch) {
  double number;
  if (!ls_number_parse(text, &number)) return;
  REQUIRE(number == strtod(ls_arena_copy(scratch, text).data, NULL));
  if (!isfinite(number)) return;
  ls_number_put(scratch, number);
  REQUIRE(strtod(ls_arena_close(scratch).data, NULL) == number);
}

static void check_string(ls_slice string, ls_arena *scratch, ls_index *again) {
  REQUIRE(ls_utf8_prefix(string.data, string.length) == string.length);
  ls_json_put_string(scratch, string);
  REQUIRE(parse(again, ls_arena_close(scratch)));
  REQUIRE(ls_node_is_string(again->text, again->nodes, string, scratch));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  ls_arena input = {0};
  ls_arena scratch = {0};
  ls_index index = {0};
  ls_index again = {0};
  ls_slice text = ls_arena_copy(&input, (ls_slice){(const char *)data, (uint32_t)size});
  if (parse(&index, text)) {
    REQUIRE(ls_utf8_prefix(text.data, text.length) == text.length);
    for (const ls_node *node = index.nodes; node < index.nodes + index.nodes->span; node++) {
      if (node->type == LS_NUMBER) check_number(ls_node_text(index.text, node), &scratch);
      if (node->type == LS_STRING)
        check_string(ls_node_string(index.text, node, &scratch), &scratch, &again);
    }
    ls_json_mark_repeats(&index);
    ls_json_put_node(&scratch, &index, index.nodes);
    REQUIRE(parse(&again, ls_arena_close(&scratch)));
    ls_json_mark_repeats(&again);
    REQUIRE(!again.loose);
  } else {
    REQUIRE(ls_json_explain(&index, text.data, text.data + size, 1).length > 0);
  }
  /* Any bytes at all make a valid string. */
  ls_json_put_string(&scratch, text);
  REQUIRE(parse(&again, ls_arena_close(&scratch)));

  ls_index_free(&index);
  ls_index_free(&again);
  ls_arena_free(&scratch);
  ls_arena_free(&input);
  return 0;
}
