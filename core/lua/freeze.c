/* Lua values as bytes, and back. JSON would lose what a fold must find again after a restart:
 * numbers as keys, whether an empty table is a list, and the text that a table was decoded from. */
#include <math.h>

#include "lua/values.h"
#include "store/packing.h"

/* Each value begins with one of these. They are stored, so never changed. */
enum {
  NOTHING = '.',
  NULL_VALUE = 'z',
  FALSE_VALUE = 'f',
  TRUE_VALUE = 't',
  COUNT = 'c',   /* a whole number that is not negative */
  NUMBER = 'n',  /* a double */
  STRING = 's',  /* bytes */
  DIGITS = 'b',  /* the bytes of a big integer */
  TABLE = '{',   /* a count and so many elements, then keys and values up to NOTHING */
  LIST = '[',    /* the same, for one that ls.array has marked */
  DECODED = 'o', /* the same, after the bytes of its JSON */
};

typedef struct {
  lua_State *L;
  ls_arena *out;
  size_t most_bytes;
  bool is_plain; /* it is sure to be JSON too */
} freezer;

static bool put_value(freezer *self, int depth);

static void put_text(freezer *self, char tag) {
  ls_arena_put_char(self->out, tag);
  ls_pack_bytes(self->out, ls_string_at(self->L, -1));
}

static void put_number(freezer *self, double number) {
  bool is_count = !signbit(number) && number < 0x1p53 && number == (double)(uint64_t)number;
  ls_arena_put_char(self->out, is_count ? COUNT : NUMBER);
  if (is_count) return ls_pack_count(self->out, (uint64_t)number);
  ls_pack_double(self->out, number);
  self->is_plain &= isfinite(number) != 0;
}

static bool is_position(lua_State *L, int at, int length) {
  double key = lua_type(L, at) == LUA_TNUMBER ? lua_tonumber(L, at) : 0;
  return key >= 1 && key <= length && key == (int)key;
}

static bool put_table(freezer *self, int depth) {
  lua_State *L = self->L;
  if (depth == LS_MAX_DEPTH || !lua_checkstack(L, 6)) return false;
  ls_shape shape;
  ls_recall(L, &shape);
  ls_arena_put_char(self->out, (char)(shape.node ? DECODED : shape.is_list ? LIST : TABLE));
  if (shape.node) ls_pack_bytes(self->out, ls_node_text(shape.text, shape.node));
  int length = (int)lua_objlen(L, -1);
  ls_pack_count(self->out, (uint64_t)length);
  self->is_plain &= length == 0 || shape.is_list || !shape.node;
  for (int position = 1; position <= length; position++) {
    lua_rawgeti(L, -1, position);
    if (!put_value(self, depth + 1)) return false;
  }
  for (lua_pushnil(L); lua_next(L, -2);) {
    if (is_position(L, -2, length)) {
      lua_pop(L, 1);
      continue;
    }
    self->is_plain &= length == 0 && !shape.is_list && lua_type(L, -2) == LUA_TSTRING;
    lua_pushvalue(L, -2);
    bool has_key = put_value(self, depth + 1);
    if (!has_key || !put_value(self, depth + 1)) return false;
  }
  ls_arena_put_char(self->out, NOTHING);
  return true;
}

/* Pops the value, if it can be written. */
static bool put_value(freezer *self, int depth) {
  lua_State *L = self->L;
  int type = lua_type(L, -1);
  if (type == LUA_TCDATA) {
    ls_replace_by_digits(L);
    if (!lua_isstring(L, -1)) return false;
    put_text(self, DIGITS);
  } else if (type == LUA_TSTRING) {
    put_text(self, STRING);
  } else if (type == LUA_TNUMBER) {
    put_number(self, lua_tonumber(L, -1));
  } else if (type == LUA_TBOOLEAN) {
    ls_arena_put_char(self->out, lua_toboolean(L, -1) ? TRUE_VALUE : FALSE_VALUE);
  } else if (type == LUA_TNIL || (type == LUA_TLIGHTUSERDATA && !lua_touserdata(L, -1))) {
    ls_arena_put_char(self->out, type == LUA_TNIL ? NOTHING : NULL_VALUE);
    self->is_plain &= type != LUA_TNIL;
  } else if (type != LUA_TTABLE || !put_table(self, depth)) {
    return false;
  }
  lua_pop(L, 1);
  return ls_arena_open_length(self->out) <= self->most_bytes;
}

int ls_freeze(lua_State *L) {
  freezer self = {L, &ls_fresh_state(L)->text, (size_t)lua_tonumber(L, 2), true};
  lua_settop(L, 1);
  if (!put_value(&self, 0)) return 0;
  lua_pushlstring(L, self.out->open, ls_arena_open_length(self.out));
  lua_pushboolean(L, self.is_plain);
  return 2;
}

/* ---- Thawing ---- */

static void push_value(lua_State *L, ls_slice *rest);

/* An empty table that is written as what was decoded from `json` would be. */
static void push_emptied(lua_State *L, ls_slice json) {
  ls_value_state *state = ls_fresh_state(L);
  ls_slice text = ls_arena_copy(&state->text, json);
  if (!ls_json_parse_whole(&state->index, text.data, text.data + text.length))
    luaL_error(L, "a stored value is damaged");
  ls_push_value(L, &state->index, state->index.nodes);
  for (lua_pushnil(L); lua_next(L, -2);) {
    lua_pop(L, 1);
    lua_pushvalue(L, -1);
    lua_pushnil(L);
    lua_rawset(L, -4);
  }
}

static void push_table(lua_State *L, char tag, ls_slice *rest) {
  luaL_checkstack(L, 6, "a stored value is damaged");
  if (tag == DECODED) push_emptied(L, ls_unpack_bytes(rest));
  uint64_t count = ls_unpack_count(rest);
  int length = (int)LS_MIN(count, rest->length);
  if (tag != DECODED) lua_createtable(L, length, 0);
  if (tag == LIST) {
    lua_pushvalue(L, -1);
    lua_pushboolean(L, true);
    lua_rawset(L, LS_PROVENANCE);
  }
  for (int position = 1; position <= length; position++) {
    push_value(L, rest);
    lua_rawseti(L, -2, position);
  }
  for (push_value(L, rest); !lua_isnil(L, -1); push_value(L, rest)) {
    push_value(L, rest);
    lua_rawset(L, -3);
  }
  lua_pop(L, 1);
}

static void push_value(lua_State *L, ls_slice *rest) {
  char tag = *ls_unpack_exactly(rest, 1).data;
  if (tag == STRING || tag == DIGITS) {
    if (tag == DIGITS) lua_pushvalue(L, LS_BIG_FROM_DIGITS);
    ls_slice text = ls_unpack_bytes(rest);
    lua_pushlstring(L, text.data, text.length);
    if (tag == DIGITS) lua_call(L, 1, 1);
  } else if (tag == COUNT || tag == NUMBER) {
    lua_pushnumber(L, tag == COUNT ? (double)ls_unpack_count(rest) : ls_unpack_double(rest));
  } else if (tag == TRUE_VALUE || tag == FALSE_VALUE) {
    lua_pushboolean(L, tag == TRUE_VALUE);
  } else if (tag == NULL_VALUE) {
    lua_pushlightuserdata(L, NULL);
  } else if (tag == TABLE || tag == LIST || tag == DECODED) {
    push_table(L, tag, rest);
  } else {
    lua_pushnil(L);
  }
}

int ls_thaw(lua_State *L) {
  size_t length;
  const char *data = luaL_checklstring(L, 1, &length);
  push_value(L, &(ls_slice){data, (uint32_t)length});
  return 1;
}
