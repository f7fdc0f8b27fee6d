#include "codec/number.h"
#include "lua/values.h"

typedef struct {
  lua_State *L;
  ls_arena *scratch;
  ls_original *original;
  int original_at; /* on the stack */
} decoder;

static void push_slice(lua_State *L, ls_slice text) { lua_pushlstring(L, text.data, text.length); }

static void push_scalar(lua_State *L, const char *text, const ls_node *node, ls_arena *scratch) {
  double number;
  if (node->type == LS_STRING) {
    push_slice(L, ls_node_string(text, node, scratch));
  } else if (node->type == LS_NULL) {
    lua_pushlightuserdata(L, NULL);
  } else if (node->type != LS_NUMBER) {
    lua_pushboolean(L, node->type == LS_TRUE);
  } else if (ls_number_parse(ls_node_text(text, node), &number)) {
    lua_pushnumber(L, number);
  } else {
    lua_pushvalue(L, LS_BIG_FROM_DIGITS);
    push_slice(L, ls_node_text(text, node));
    lua_call(L, 1, 1);
  }
}

static void push_table(decoder *self, const ls_node *node) {
  lua_State *L = self->L;
  ls_original *original = self->original;
  bool is_object = node->type == LS_OBJECT;
  int count = 0;
  LS_FOR_CHILDREN (child, node) count++;

  lua_checkstack(L, 6);
  lua_createtable(L, is_object ? 0 : count, is_object ? count : 0);
  original->tables[original->table_count++] =
      (ls_decoded_table){lua_topointer(L, -1), (uint32_t)(node - original->nodes)};
  lua_pushvalue(L, -1);
  lua_pushvalue(L, self->original_at);
  lua_rawset(L, LS_PROVENANCE);

  int position = 0;
  LS_FOR_CHILDREN (child, node) {
    if (child->flags & LS_SHADOWED) continue;
    if (is_object) push_slice(L, ls_node_key(original->text, child, self->scratch));
    if (child->type >= LS_ARRAY) {
      push_table(self, child);
    } else {
      push_scalar(L, original->text, child, self->scratch);
    }
    if (is_object) {
      lua_rawset(L, -3);
    } else {
      lua_rawseti(L, -2, ++position);
    }
  }
}

static ls_original *push_original(lua_State *L, const ls_index *index, const ls_node *node) {
  size_t tables = 0;
  for (const ls_node *each = node; each < node + node->span; each++)
    tables += each->type >= LS_ARRAY;
  size_t tables_size = tables * sizeof(ls_decoded_table);
  size_t nodes_size = node->span * sizeof *node;

  ls_original *original =
      lua_newuserdata(L, sizeof *original + tables_size + nodes_size + node->length + LS_PADDING);
  ls_decoded_table *table_list = (ls_decoded_table *)(original + 1);
  ls_node *nodes = memcpy(table_list + tables, node, nodes_size);
  const char *text = memcpy(nodes + node->span, index->text + node->start, node->length);
  *original = (ls_original){.text = text - node->start, .nodes = nodes, .tables = table_list};
  return original;
}

/* An original dies one cycle after its tables, so the collector takes it for live and waits longer
 * each time. Where originals outweigh their tables that would have no bound; this sets one. */
static void bound_garbage(lua_State *L) {
  enum { LEAST_KIB = 12 << 10 };
  ls_value_state *state = lua_touserdata(L, LS_STATE);
  if (lua_gc(L, LUA_GCCOUNT, 0) < LS_MAX(state->collect_at, LEAST_KIB)) return;
  lua_gc(L, LUA_GCCOLLECT, 0);
  lua_gc(L, LUA_GCCOLLECT, 0);
  state->collect_at = lua_gc(L, LUA_GCCOUNT, 0) * 3;
}

void ls_push_value(lua_State *L, ls_index *index, const ls_node *node) {
  if (node->type < LS_ARRAY) {
    push_scalar(L, index->text, node, &index->scratch);
    return;
  }
  bound_garbage(L);
  ls_json_mark_repeats(index);
  decoder self = {.L = L, .scratch = &index->scratch, .original = push_original(L, index, node)};
  self.original_at = lua_gettop(L);
  push_table(&self, self.original->nodes);
  lua_replace(L, self.original_at);
}

/* ---- Outlines ---- */

enum { MOST_OUTLINED_MEMBERS = 16 };

typedef struct {
  lua_State *L;
  ls_index *index;
  struct {
    ls_slice name;
    int at; /* on the stack */
    bool escapes;
  } members[MOST_OUTLINED_MEMBERS];
  int member_count;
} outliner;

static bool push_outlined(const outliner *self, const ls_node *node, bool escapes) {
  lua_State *L = self->L;
  ls_index *index = self->index;
  if (node->type < LS_ARRAY) {
    push_scalar(L, index->text, node, &index->scratch);
    return true;
  }
  if (escapes) return false;
  lua_checkstack(L, 6);
  lua_createtable(L, 0, self->member_count);
  if (node->type == LS_ARRAY) return true;
  /* Of a repeated key, the last overwrites the others. */
  LS_FOR_CHILDREN (child, node) {
    ls_slice key = ls_node_key(index->text, child, &index->scratch);
    for (int i = 0; i < self->member_count; i++) {
      if (!ls_slice_equal(self->members[i].name, key)) continue;
      lua_pushvalue(L, self->members[i].at);
      if (!push_outlined(self, child, self->members[i].escapes)) return false;
      lua_rawset(L, -3);
    }
  }
  return true;
}

bool ls_push_outline(lua_State *L, ls_index *index, const ls_node *list, int first) {
  outliner self = {.L = L, .index = index};
  for (int at = first + 1; at < lua_gettop(L); at += 2) {
    if (self.member_count == MOST_OUTLINED_MEMBERS) return false;
    self.members[self.member_count].name = ls_string_at(L, at);
    self.members[self.member_count].at = at;
    self.members[self.member_count++].escapes = lua_toboolean(L, at + 1);
  }
  bool escapes = lua_toboolean(L, first);
  int count = 0;
  LS_FOR_CHILDREN (element, list) count++;
  lua_createtable(L, count, 0);
  int position = 0;
  LS_FOR_CHILDREN (element, list) {
    if (!push_outlined(&self, element, escapes)) return false;
    lua_rawseti(L, -2, ++position);
  }
  return true;
}
