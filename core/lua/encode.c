/* The full encoder: the reference for what a Lua value looks like as JSON. */
#include <math.h>
#include <stdlib.h>

#include "codec/number.h"
#include "lua/values.h"

enum { FEW_ENTRIES = 12, MOST_EXTRA_HOLES = 8 };

static bool fail(ls_encoder *self, const char *problem) {
  self->problem = problem;
  return false;
}

/* Adds the next outer step of the path to a failure. */
static bool fail_in(ls_encoder *self, ls_slice key) {
  self->path[self->path_length++] = ls_arena_copy(&self->state->scratch, key);
  return false;
}

static ls_slice digits_of_number(ls_encoder *self, double number) {
  ls_number_put(&self->state->scratch, number);
  return ls_arena_close(&self->state->scratch);
}

/* Absent unless the cdata is an integer. */
static ls_slice digits_of_cdata(ls_encoder *self, int at) {
  lua_pushvalue(self->L, at);
  ls_replace_by_digits(self->L);
  ls_slice digits = ls_arena_copy(&self->state->scratch, ls_string_at(self->L, -1));
  lua_pop(self->L, 1);
  return digits;
}

/* A new table is a list if its keys are positions, with no more holes than elements. */
bool ls_find_shape(ls_encoder *self, ls_shape *shape) {
  lua_State *L = self->L;
  bool known = ls_recall(L, shape);
  if (known && !shape->is_list) return true;

  double count = 0;
  double last = 0;
  for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
    double position = lua_type(L, -2) == LUA_TNUMBER ? lua_tonumber(L, -2) : 0;
    if (position < 1 || position > INT32_MAX || position != (int32_t)position) {
      bool named = known && lua_type(L, -2) == LUA_TSTRING;
      if (named) fail_in(self, ls_string_at(L, -2));
      lua_pop(L, 2);
      return !known ||
             fail(self, named ? "is a name in a list" : "is a list with a key that is no position");
    }
    count++;
    last = LS_MAX(last, position);
  }
  shape->length = (uint32_t)last;
  if (!known) {
    shape->is_list = count > 0 && last <= count * 2;
    return true;
  }
  double most = count * 2 + MOST_EXTRA_HOLES + (shape->node ? shape->node->span : 0);
  return last <= most || fail(self, "is a list that is mostly holes");
}

/* ---- Scalars ---- */

static void put_slice(ls_encoder *self, ls_slice text) {
  ls_arena_put(self->out, text.data, text.length);
}

static void put_original(ls_encoder *self, const char *text, const ls_node *node) {
  ls_arena_put_padded(self->out, text + node->start, node->length);
}

static bool put_string(ls_encoder *self, ls_slice string, const char *text, const ls_node *node) {
  if (node && ls_node_is_string(text, node, string, &self->state->scratch)) {
    put_original(self, text, node);
  } else if (ls_arena_open_length(self->out) + string.length <= self->max_length) {
    ls_json_put_string(self->out, string);
  } else {
    return fail(self, NULL);
  }
  return true;
}

static bool put_number(ls_encoder *self, double number, const char *text, const ls_node *node) {
  if (node) {
    put_original(self, text, node);
  } else if (isfinite(number)) {
    ls_number_put(self->out, number);
  } else {
    return fail(self, isnan(number) ? "is NaN, which JSON cannot hold"
                                    : "is infinite, which JSON cannot hold");
  }
  return true;
}

/* ---- Lists ---- */

static bool put_list(ls_encoder *self, const ls_shape *shape) {
  ls_elements elements = ls_elements_of(shape);
  ls_arena_put_char(self->out, '[');
  for (uint32_t position = 1; position <= shape->length; position++) {
    lua_rawgeti(self->L, -1, (int)position);
    bool encoded = ls_encode(self, shape->text, ls_next_element(self, &elements));
    lua_pop(self->L, 1);
    if (!encoded) return fail_in(self, digits_of_number(self, position));
    ls_arena_put_char(self->out, ',');
  }
  ls_json_put_closer(self->out, ']');
  return true;
}

/* ---- Objects ---- */

static ls_entry *add_entry(ls_value_state *state, ls_slice key, const ls_node *member) {
  state->entries = ls_make_room(state->entries, &state->entry_capacity, state->entry_count + 1,
                                sizeof(ls_entry));
  ls_entry *entry = &state->entries[state->entry_count++];
  entry->key = key;
  entry->member = member;
  entry->type = LUA_TNIL;
  return entry;
}

/* Adds an entry without a value for each original member. */
static void add_members(ls_value_state *state, const ls_shape *shape) {
  LS_FOR_CHILDREN (member, shape->node) {
    if (member->flags & LS_SHADOWED) continue;
    add_entry(state, ls_node_key(shape->text, member, &state->scratch), member);
  }
}

typedef struct {
  size_t first;
  uint32_t count;
  bool hashed; /* the state's `keys` number them */
} member_entries;

/* The position of the member with a Lua string's key, or LS_NO_NAME. Documents resemble each other,
 * so where that very string was found last time is tried first. */
static int32_t find_member(ls_encoder *self, member_entries *members, ls_slice key) {
  ls_value_state *state = self->state;
  const ls_entry *entries = state->entries + members->first;
  uint32_t *guess = &state->guesses[((uintptr_t)key.data / 16 + (size_t)self->depth * 97) %
                                    LS_COUNT(state->guesses)];
  if (*guess < members->count && ls_slice_equal(entries[*guess].key, key)) return (int32_t)*guess;

  if (members->count <= FEW_ENTRIES * 2) {
    for (uint32_t i = 0; i < members->count; i++) {
      if (ls_slice_equal(entries[i].key, key)) return (int32_t)(*guess = i);
    }
    return LS_NO_NAME;
  }
  if (!members->hashed) {
    ls_name_set_reset(&state->keys, members->count);
    for (uint32_t i = 0; i < members->count; i++) ls_name_set_add(&state->keys, entries[i].key);
    members->hashed = true;
  }
  return (int32_t)(*guess = (uint32_t)ls_name_set_find(&state->keys, key));
}

/* Gives each value of the table on top to its member's entry, from `first` on, or to a new one.
 * Returns false at a key that is no string. */
static bool add_values(ls_encoder *self, size_t first) {
  lua_State *L = self->L;
  ls_value_state *state = self->state;
  member_entries members = {.first = first, .count = (uint32_t)(state->entry_count - first)};
  for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
    if (lua_type(L, -2) != LUA_TSTRING) {
      lua_pop(L, 2);
      return false;
    }
    ls_slice key = ls_string_at(L, -2);
    int32_t known = members.count > 0 ? find_member(self, &members, key) : LS_NO_NAME;
    ls_entry *entry =
        known == LS_NO_NAME ? add_entry(state, key, NULL) : &state->entries[first + (size_t)known];
    entry->type = lua_type(L, -1);
    if (entry->type == LUA_TSTRING) entry->string = ls_string_at(L, -1);
    if (entry->type == LUA_TNUMBER) entry->number = lua_tonumber(L, -1);
  }
  return true;
}

/* Absent for a value that can be no key. */
static ls_slice key_text(ls_encoder *self, int at) {
  int type = lua_type(self->L, at);
  if (type == LUA_TSTRING) return ls_string_at(self->L, at);
  if (type == LUA_TCDATA) return digits_of_cdata(self, at);
  double number = lua_tonumber(self->L, at);
  return type == LUA_TNUMBER && isfinite(number) ? digits_of_number(self, number) : (ls_slice){0};
}

/* Pushes a table like the one on top, with numbers among its keys turned to their digits. */
static bool push_with_string_keys(ls_encoder *self) {
  lua_State *L = self->L;
  lua_newtable(L);
  int copy = lua_gettop(L);
  for (lua_pushnil(L); lua_next(L, copy - 1); lua_settop(L, copy + 1)) {
    ls_slice key = key_text(self, copy + 1);
    if (!key.data) return fail(self, "has a key that is neither text nor a number");
    lua_pushlstring(L, key.data, key.length);
    lua_pushvalue(L, -1);
    lua_rawget(L, copy);
    if (!lua_isnil(L, -1)) {
      fail_in(self, key);
      return fail(self, "is there twice, as a number and as text");
    }
    lua_pop(L, 1);
    lua_pushvalue(L, copy + 2);
    lua_rawset(L, copy);
  }
  return true;
}

static bool is_unchanged(ls_encoder *self, const ls_entry *entry, const char *text) {
  if (entry->type == LUA_TNUMBER) return ls_node_is_number(text, entry->member, entry->number);
  return entry->type == LUA_TSTRING &&
         ls_node_is_string(text, entry->member, entry->string, &self->state->scratch);
}

static void put_original_member(ls_encoder *self, const char *text, const ls_node *member) {
  if (member->start == member->key + member->key_length + 2) {
    ls_json_put_members(self->out, text, member, member);
    return;
  }
  ls_json_put_key(self->out, text, member);
  put_original(self, text, member);
  ls_arena_put_char(self->out, ',');
}

static bool put_member(ls_encoder *self, ls_entry entry, const char *text) {
  if (entry.member) {
    ls_json_put_key(self->out, text, entry.member);
  } else {
    ls_json_put_string(self->out, entry.key);
    ls_arena_put_char(self->out, ':');
  }
  bool encoded;
  if (entry.type == LUA_TSTRING) {
    encoded = put_string(self, entry.string, NULL, NULL);
  } else if (entry.type == LUA_TNUMBER) {
    encoded = put_number(self, entry.number, NULL, NULL);
  } else {
    lua_pushlstring(self->L, entry.key.data, entry.key.length);
    lua_rawget(self->L, -2);
    encoded = ls_encode(self, NULL, NULL);
    lua_pop(self->L, 1);
  }
  ls_arena_put_char(self->out, ',');
  return encoded || fail_in(self, entry.key);
}

static inline int compare_keys(const void *a, const void *b) {
  return ls_slice_compare(((const ls_entry *)a)->key, ((const ls_entry *)b)->key);
}

static void sort_entries(ls_entry *entries, size_t count) {
  if (count > FEW_ENTRIES) {
    qsort(entries, count, sizeof *entries, compare_keys);
    return;
  }
  for (size_t i = 1; i < count; i++) {
    ls_entry entry = entries[i];
    size_t at = i;
    for (; at > 0 && compare_keys(&entry, &entries[at - 1]) < 0; at--)
      entries[at] = entries[at - 1];
    entries[at] = entry;
  }
}

/* Old keys in their order, then new ones by their bytes. The entries of the objects that are open
 * form a stack. */
static bool put_object(ls_encoder *self, const ls_shape *shape) {
  ls_value_state *state = self->state;
  size_t first = state->entry_count;
  if (shape->node) add_members(state, shape);
  size_t first_new = state->entry_count;
  if (!add_values(self, first)) {
    state->entry_count = first;
    int top = lua_gettop(self->L);
    bool encoded = push_with_string_keys(self) && put_object(self, shape);
    lua_settop(self->L, top);
    return encoded;
  }
  size_t end = state->entry_count;
  if (end > first_new) sort_entries(state->entries + first_new, end - first_new);

  ls_arena_put_char(self->out, '{');
  for (size_t i = first; i < end; i++) {
    const ls_entry *entry = &state->entries[i];
    if (entry->member && is_unchanged(self, entry, shape->text)) {
      put_original_member(self, shape->text, entry->member);
    } else if (entry->type != LUA_TNIL && !put_member(self, *entry, shape->text)) {
      return false;
    }
  }
  ls_json_put_closer(self->out, '}');
  state->entry_count = first;
  return true;
}

static bool put_table(ls_encoder *self) {
  if (self->depth >= LS_MAX_DEPTH) {
    return fail(self, "holds a cycle, or is nested deeper than the limit of 512");
  }
  if (ls_arena_open_length(self->out) > self->max_length) return fail(self, NULL);
  lua_checkstack(self->L, 10);
  ls_shape shape;
  if (!ls_find_shape(self, &shape)) return false;
  if (shape.verbatim.data) {
    put_slice(self, shape.verbatim);
    return true;
  }
  self->depth++;
  bool encoded = shape.is_list ? put_list(self, &shape) : put_object(self, &shape);
  self->depth--;
  return encoded;
}

bool ls_encode(ls_encoder *self, const char *text, const ls_node *node) {
  lua_State *L = self->L;
  ls_slice spelling = {0};
  switch (lua_type(L, -1)) {
    case LUA_TSTRING:
      return put_string(self, ls_string_at(L, -1), text, node);
    case LUA_TNUMBER:
      return put_number(self, lua_tonumber(L, -1), text, node);
    case LUA_TTABLE:
      return put_table(self);
    case LUA_TFUNCTION:
      return fail(self, "is a function, which JSON cannot hold");
    case LUA_TBOOLEAN:
      spelling = ls_slice_of(lua_toboolean(L, -1) ? "true" : "false");
      break;
    case LUA_TNIL:
    case LUA_TLIGHTUSERDATA:
      if (!lua_touserdata(L, -1)) spelling = ls_slice_of("null");
      break;
    case LUA_TCDATA:
      spelling = digits_of_cdata(self, -1);
      break;
    default:
      break;
  }
  if (!spelling.data) return fail(self, "is no JSON value");
  put_slice(self, spelling);
  return true;
}
