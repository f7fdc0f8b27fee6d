/* What a table, or a number in a list, was decoded from. */
#include <stdlib.h>

#include "codec/number.h"
#include "lua/values.h"

enum { FEW_TABLES = 12 };

static int compare_addresses(const void *a, const void *b) {
  uintptr_t left = (uintptr_t)((const ls_decoded_table *)a)->address;
  uintptr_t right = (uintptr_t)((const ls_decoded_table *)b)->address;
  return (left > right) - (left < right);
}

static const ls_node *find_node(ls_original *original, const void *address) {
  ls_decoded_table *tables = original->tables;
  uint32_t count = original->table_count;
  for (uint32_t tried = 0; tried < LS_MIN(count, FEW_TABLES); tried++) {
    if (original->next_table == count) original->next_table = 0;
    const ls_decoded_table *table = &tables[original->next_table++];
    if (table->address == address) return &original->nodes[table->node];
  }
  if (!original->sorted) qsort(tables, count, sizeof *tables, compare_addresses);
  original->sorted = true;
  const ls_decoded_table *table = bsearch(&(ls_decoded_table){.address = address}, tables, count,
                                          sizeof *tables, compare_addresses);
  return &original->nodes[table->node];
}

bool ls_recall(lua_State *L, ls_shape *shape) {
  const void *address = lua_topointer(L, -1);
  lua_pushvalue(L, -1);
  lua_rawget(L, LS_PROVENANCE);
  int type = lua_type(L, -1);
  if (type == LUA_TTABLE) {
    address = lua_topointer(L, -1);
    lua_rawget(L, LS_PROVENANCE);
    type = lua_type(L, -1);
  }
  *shape = (ls_shape){.is_list = type == LUA_TBOOLEAN};
  if (type == LUA_TSTRING) shape->verbatim = ls_string_at(L, -1);
  if (type == LUA_TUSERDATA) {
    ls_original *original = lua_touserdata(L, -1);
    shape->original = original;
    shape->text = original->text;
    shape->node = find_node(original, address);
    shape->is_list = shape->node->type == LS_ARRAY;
  }
  lua_pop(L, 1);
  return type != LUA_TNIL;
}

typedef struct ls_spelling {
  double number;
  const ls_node *node;
} spelling;

static int compare_numbers(const void *a, const void *b) {
  double left = ((const spelling *)a)->number;
  double right = ((const spelling *)b)->number;
  return (left > right) - (left < right);
}

static void sort_numbers(ls_elements *elements, ls_arena *scratch) {
  const ls_shape *list = elements->list;
  size_t count = 0;
  LS_FOR_CHILDREN (element, list->node) count += element->type == LS_NUMBER;
  elements->numbers = ls_arena_allocate(scratch, count * sizeof(spelling));
  LS_FOR_CHILDREN (element, list->node) {
    double number;
    if (element->type == LS_NUMBER && ls_number_parse(ls_node_text(list->text, element), &number)) {
      elements->numbers[elements->number_count++] = (spelling){number, element};
    }
  }
  qsort(elements->numbers, elements->number_count, sizeof(spelling), compare_numbers);
}

const ls_node *ls_next_element(ls_encoder *encoder, ls_elements *elements) {
  const ls_node *list = elements->list->node;
  if (!list) return NULL;
  const ls_node *element = elements->next < list + list->span ? elements->next : NULL;
  if (element) elements->next += element->span;
  if (lua_type(encoder->L, -1) != LUA_TNUMBER) return element;

  spelling wanted = {.number = lua_tonumber(encoder->L, -1)};
  if (element && ls_node_is_number(elements->list->text, element, wanted.number)) return element;
  if (!elements->numbers) sort_numbers(elements, &encoder->state->scratch);
  const spelling *moved =
      bsearch(&wanted, elements->numbers, elements->number_count, sizeof wanted, compare_numbers);
  return moved && moved->number == wanted.number ? moved->node : NULL;
}
