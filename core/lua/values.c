/* The module luastream.json.native. lua/luastream/json/codec.lua states each function's contract.
 */
#include "lua/values.h"

#include <stdlib.h>

#include "codec/json_split.h"
#include "engine/cursor.h"
#include "lua/parts.h"

enum { LONGEST_PATH_SHOWN = 8, LARGEST_TEXT = 1 << 30 };

/* Keeps the pieces of pieces apart. Receipts hold them, so it is never changed. */
#define PIECE_FACTOR UINT64_C(0x9E3779B97F4A7C15)

ls_value_state *ls_fresh_state(lua_State *L) {
  ls_value_state *state = lua_touserdata(L, LS_STATE);
  ls_arena_reset(&state->text);
  ls_arena_reset(&state->scratch);
  state->entry_count = 0;
  return state;
}

/* The first argument is an FFI pointer. */
static ls_cursor *cursor_argument(lua_State *L) { return *(ls_cursor *const *)lua_topointer(L, 1); }

static int push_problem(lua_State *L, ls_slice problem) {
  lua_pushnil(L);
  lua_pushlstring(L, problem.data, problem.length);
  return 2;
}

static int decode(lua_State *L) {
  size_t length;
  const char *data = luaL_checklstring(L, 1, &length);
  ls_value_state *state = ls_fresh_state(L);
  if (length > LARGEST_TEXT) return push_problem(L, ls_slice_of("the text is larger than 1 GiB"));
  ls_slice text = ls_arena_copy(&state->text, (ls_slice){data, (uint32_t)length});
  const char *end = text.data + text.length;
  if (!ls_json_parse_whole(&state->index, text.data, end)) {
    return push_problem(L, ls_json_explain(&state->index, text.data, end, 1));
  }
  ls_push_value(L, &state->index, state->index.nodes);
  return 1;
}

static int load(lua_State *L) {
  ls_index *index = &ls_cursor_of(cursor_argument(L))->index;
  ls_push_value(L, index, &index->nodes[lua_tointeger(L, 2)]);
  return 1;
}

static int outline(lua_State *L) {
  ls_index *index = &ls_cursor_of(cursor_argument(L))->index;
  return ls_push_outline(L, index, &index->nodes[lua_tointeger(L, 2)], 3) ? 1 : 0;
}

/* ---- Encoding ---- */

static void begin(ls_encoder *encoder, lua_State *L, ls_arena *out, size_t max_length) {
  encoder->L = L;
  encoder->state = ls_fresh_state(L);
  encoder->out = out ? out : &encoder->state->text;
  encoder->max_length = max_length;
  encoder->depth = encoder->path_length = 0;
  encoder->problem = NULL;
}

static bool encode_within_limit(ls_encoder *encoder, const char *text, const ls_node *node) {
  return ls_encode(encoder, text, node) &&
         ls_arena_open_length(encoder->out) <= encoder->max_length;
}

/* `outer` is the path to the encoded value, or null if that is the whole result. */
static int push_failure(ls_encoder *encoder, const char *outer) {
  ls_arena *text = &encoder->state->scratch;
  ls_arena_discard(encoder->out);
  if (!encoder->problem) {
    return push_problem(encoder->L, ls_explain_too_large(text, (uint32_t)encoder->max_length));
  }
  luaL_Buffer message;
  lua_pushnil(encoder->L);
  luaL_buffinit(encoder->L, &message);
  bool names_field = outer || encoder->path_length > 0;
  luaL_addstring(&message, names_field ? "the field \"" : "the result ");
  if (outer) luaL_addstring(&message, outer);
  for (int i = 0; i < LS_MIN(encoder->path_length, LONGEST_PATH_SHOWN); i++) {
    ls_slice step = encoder->path[encoder->path_length - 1 - i];
    if (outer || i > 0) luaL_addstring(&message, ".");
    luaL_addlstring(&message, step.data, step.length);
  }
  if (names_field)
    luaL_addstring(&message, encoder->path_length > LONGEST_PATH_SHOWN ? "...\" " : "\" ");
  luaL_addstring(&message, encoder->problem);
  luaL_pushresult(&message);
  return 2;
}

static int encode(lua_State *L) {
  ls_encoder encoder;
  begin(&encoder, L, NULL, (size_t)luaL_optnumber(L, 2, LARGEST_TEXT));
  encoder.depth = (int)lua_tointeger(L, 4);
  const char *outer = lua_tostring(L, 3);
  lua_pushvalue(L, 1);
  if (!encode_within_limit(&encoder, NULL, NULL)) return push_failure(&encoder, outer);
  lua_pushlstring(L, encoder.out->open, ls_arena_open_length(encoder.out));
  return 1;
}

/* Adds the value on top as a result. A string goes as its bytes. */
static bool add_result(ls_encoder *encoder, ls_cursor *cursor, const char *text,
                       const ls_node *node) {
  int type = lua_type(encoder->L, -1);
  if (type == LUA_TUSERDATA && lua_rawequal(encoder->L, -1, LS_TOMBSTONE_VALUE)) {
    ls_arena_put(encoder->out, "null", 4);
    ls_cursor_commit(cursor, LS_TOMBSTONE);
    return true;
  }
  if (type != LUA_TSTRING) {
    if (!encode_within_limit(encoder, text, node)) return false;
    ls_cursor_commit(cursor, LS_JSON);
    return true;
  }
  ls_slice string = ls_string_at(encoder->L, -1);
  if (string.length > encoder->max_length) return false;
  ls_arena_put(encoder->out, string.data, string.length);
  ls_cursor_commit(cursor, LS_TEXT);
  return true;
}

static int emit(lua_State *L) {
  ls_cursor *cursor = cursor_argument(L);
  ls_encoder encoder;
  begin(&encoder, L, ls_cursor_output(cursor), cursor->max_message);
  lua_settop(L, 2);
  if (!add_result(&encoder, cursor, NULL, NULL)) return push_failure(&encoder, NULL);
  lua_pushboolean(L, true);
  return 1;
}

static ls_record *number_result(ls_cursor *cursor, uint32_t position) {
  ls_record *result = &cursor->out->records[cursor->out->count - 1];
  result->piece = result->piece * PIECE_FACTOR + position;
  return result;
}

static int refuse_named_fields(lua_State *L) {
  return push_problem(L, ls_slice_of("the result must be a list, but it has named fields"));
}

/* Adds the elements of a stand-in's text, as `add_result` would add their values. */
static int emit_elements(ls_encoder *encoder, ls_cursor *cursor, ls_slice verbatim) {
  ls_index *index = &encoder->state->index;
  ls_slice text = ls_arena_copy(&encoder->state->text, verbatim);
  ls_json_parse(index, text.data, text.data + text.length);
  if (index->nodes->type == LS_OBJECT && index->nodes->span > 1)
    return refuse_named_fields(encoder->L);
  uint32_t position = 0;
  LS_FOR_CHILDREN (element, index->nodes) {
    bool is_text = element->type == LS_STRING;
    ls_slice bytes = is_text ? ls_node_string(index->text, element, &index->scratch)
                             : ls_node_text(index->text, element);
    ls_arena_put(encoder->out, bytes.data, bytes.length);
    ls_cursor_commit(cursor, is_text ? LS_TEXT : LS_JSON);
    number_result(cursor, ++position);
  }
  lua_pushboolean(encoder->L, true);
  return 1;
}

static int emit_each(lua_State *L) {
  ls_cursor *cursor = cursor_argument(L);
  ls_encoder encoder;
  begin(&encoder, L, ls_cursor_output(cursor), cursor->max_message);
  lua_settop(L, 3);
  lua_pushvalue(L, 2);
  ls_shape shape;
  if (!ls_find_shape(&encoder, &shape)) return push_failure(&encoder, NULL);
  if (shape.verbatim.data) return emit_elements(&encoder, cursor, shape.verbatim);
  lua_pushnil(L);
  if (!shape.is_list && lua_next(L, 2)) return refuse_named_fields(L);

  uint32_t count_before = cursor->out->count;
  ls_elements elements = ls_elements_of(&shape);
  ls_parts parts = ls_parts_of(cursor, &encoder.state->scratch, shape.length);
  for (uint32_t position = 1; position <= shape.length; position++) {
    lua_settop(L, 3);
    lua_rawgeti(L, 2, (int)position);
    const ls_node *element = ls_next_element(&encoder, &elements);
    if (lua_isnil(L, -1) || lua_rawequal(L, -1, 3)) continue;
    const ls_record *same = ls_unchanged_scalar(L, &parts, position);
    if (same) {
      ls_arena_put(encoder.out, same->data, same->length);
      ls_cursor_commit(cursor, same->kind);
    } else if (!add_result(&encoder, cursor, shape.text, element)) {
      cursor->out->count = count_before;
      return push_failure(&encoder, lua_pushfstring(L, "%d", (int)position));
    }
    ls_record *result = number_result(cursor, position);
    if (parts.count > 0) ls_credit_part(L, &parts, position, result);
  }
  /* A part that has no result may have been folded into another's. */
  if (parts.count > 0 && cursor->out->count - count_before != parts.count)
    ls_batch_mix(cursor->out);
  lua_pushboolean(L, true);
  return 1;
}

static int owners(lua_State *L) {
  uint32_t length = (uint32_t)lua_objlen(L, 2);
  ls_parts parts = ls_parts_of(cursor_argument(L), &ls_fresh_state(L)->scratch, length);
  lua_settop(L, 2);
  lua_newtable(L);
  lua_newtable(L);
  for (uint32_t position = 1; parts.count > 0 && position <= length; position++) {
    bool is_own_doc;
    lua_rawgeti(L, 2, (int)position);
    const ls_part *part = ls_part_behind(L, &parts, position, &is_own_doc);
    lua_settop(L, 4);
    if (!part) continue;
    lua_pushinteger(L, part - parts.parts + 1);
    lua_rawseti(L, 3, (int)position);
    lua_pushboolean(L, is_own_doc);
    lua_rawseti(L, 4, (int)position);
  }
  return 2;
}

/* ---- Copies ---- */

/* A copy points to the decoded table itself, so that a chain of copies needs one look-up. */
static void inherit_provenance(lua_State *L, int table, int copy) {
  lua_pushvalue(L, copy);
  lua_pushvalue(L, table);
  lua_rawget(L, LS_PROVENANCE);
  if (lua_isnil(L, -1)) {
    lua_pop(L, 2);
    return;
  }
  if (lua_type(L, -1) == LUA_TUSERDATA) {
    lua_pop(L, 1);
    lua_pushvalue(L, table);
  }
  lua_rawset(L, LS_PROVENANCE);
}

/* Replaces the table on top by a deep copy. `room` is how many more values may be copied. */
static bool replace_by_copy(lua_State *L, int depth, ptrdiff_t *room) {
  if (depth == LS_MAX_DEPTH) return false;
  lua_checkstack(L, 8);
  int table = lua_gettop(L);
  int count = 0;
  for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1)) count++;
  *room -= count;
  if (*room < 0) return false;
  int length = LS_MIN((int)lua_objlen(L, table), count);
  lua_createtable(L, length, count - length);
  inherit_provenance(L, table, table + 1);
  for (lua_pushnil(L); lua_next(L, table);) {
    if (lua_istable(L, -1) && !replace_by_copy(L, depth + 1, room)) return false;
    lua_pushvalue(L, -2);
    lua_insert(L, -2);
    lua_rawset(L, table + 1);
  }
  lua_replace(L, table);
  return true;
}

static int copy(lua_State *L) {
  ptrdiff_t room = lua_tointeger(L, 2);
  lua_settop(L, 1);
  return replace_by_copy(L, 0, &room) ? 1 : 0;
}

/* ---- The module ---- */

static int free_state(lua_State *L) {
  ls_value_state *state = lua_touserdata(L, 1);
  ls_index_free(&state->index);
  ls_arena_free(&state->text);
  ls_arena_free(&state->scratch);
  ls_name_set_free(&state->keys);
  free(state->entries);
  return 0;
}

/* Takes the upvalues after LS_STATE, and returns the functions. */
static int bind(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"decode", decode},       {"load", load},       {"encode", encode}, {"emit", emit},
      {"emit_each", emit_each}, {"owners", owners},   {"copy", copy},     {"freeze", ls_freeze},
      {"thaw", ls_thaw},        {"outline", outline}, {NULL, NULL},
  };
  lua_settop(L, 4);
  memset(lua_newuserdata(L, sizeof(ls_value_state)), 0, sizeof(ls_value_state));
  lua_createtable(L, 0, 1);
  lua_pushcfunction(L, free_state);
  lua_setfield(L, -2, "__gc");
  lua_setmetatable(L, -2);
  lua_insert(L, 1);
  lua_newtable(L);
  lua_insert(L, 1);
  luaL_setfuncs(L, functions, 5);
  return 1;
}

int ls_open_values(lua_State *L) {
  lua_createtable(L, 0, 2);
  lua_pushcfunction(L, bind);
  lua_setfield(L, -2, "bind");
  lua_pushlightuserdata(L, NULL);
  lua_setfield(L, -2, "null");
  return 1;
}
