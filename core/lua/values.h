/* JSON to Lua values and back, on the Lua C API: only it can make tables at this speed for
 * documents of any shape. Errors are returned, never raised through these frames. */
#pragma once

#include <lauxlib.h>

#include "codec/json_index.h"

/* The upvalues of every function in the module. */
#define LS_STATE lua_upvalueindex(1)
/* Weak keys. A decoded table maps to its ls_original, a copy to the table that it copies, and one
 * that ls.array marked to true, and a stand-in to its JSON text. So identity, never its place, says
 * what a table came from. */
#define LS_PROVENANCE lua_upvalueindex(2)
/* Functions: digits to a big integer, and cdata to its digits or nil. */
#define LS_BIG_FROM_DIGITS lua_upvalueindex(3)
#define LS_DIGITS_OF lua_upvalueindex(4)
/* ls.tombstone */
#define LS_TOMBSTONE_VALUE lua_upvalueindex(5)

typedef struct {
  const void *address;
  uint32_t node;
} ls_decoded_table;

/* A decoded value's own copy of its text and nodes, which lives as long as any of its tables. */
typedef struct {
  const char *text; /* what the nodes' offsets count from; only the value's own part is there */
  const ls_node *nodes;
  ls_decoded_table *tables;
  uint32_t table_count;
  uint32_t next_table; /* a guess at the one that will be asked for */
  bool sorted;         /* by address; else in the order of the text */
} ls_original;

/* One key of a table that is being encoded, with its value. */
typedef struct {
  ls_slice key;
  union {
    ls_slice string;
    double number;
  };
  const ls_node *member; /* the original member with that key, or null */
  int type;              /* Lua's */
} ls_entry;

/* Working memory of one Lua state. Only hints last beyond a call. */
typedef struct {
  ls_index index;
  ls_arena text, scratch;
  ls_name_set keys;
  ls_entry *entries;
  size_t entry_count, entry_capacity;
  uint32_t guesses[1024];
  int collect_at; /* in KiB */
} ls_value_state;

enum { LUA_TCDATA = 10 };

/* Replaces the cdata on top of the stack by its digits, or by nil if it is no integer. */
static inline void ls_replace_by_digits(lua_State *L) {
  lua_pushvalue(L, LS_DIGITS_OF);
  lua_insert(L, -2);
  lua_call(L, 1, 1);
}

static inline ls_slice ls_string_at(lua_State *L, int at) {
  size_t length;
  const char *data = lua_tolstring(L, at, &length);
  return (ls_slice){data, (uint32_t)length};
}

/* The module's state, with its arenas emptied. */
ls_value_state *ls_fresh_state(lua_State *L);

/* Pushes the value of a node. */
void ls_push_value(lua_State *L, ls_index *index, const ls_node *node);
/* Pushes the outline of a list (see codec.lua), whose description is on the stack from `first` on.
 * Returns false if it has none. */
bool ls_push_outline(lua_State *L, ls_index *index, const ls_node *list, int first);

typedef struct {
  lua_State *L;
  ls_value_state *state;
  ls_arena *out;
  size_t max_length;
  int depth;

  const char *problem;             /* set by a failure */
  ls_slice path[LS_MAX_DEPTH + 1]; /* to the field at fault, inmost first */
  int path_length;
} ls_encoder;

/* Appends the value on top of the stack, which stays there. `node` is null, or what ls_next_element
 * gave for it in `text`: an unchanged scalar keeps that spelling. */
bool ls_encode(ls_encoder *encoder, const char *text, const ls_node *node);

/* How the table on top of the stack is written. */
typedef struct {
  const ls_original *original;
  const char *text;
  const ls_node *node; /* what it was decoded from, or null */
  ls_slice verbatim;   /* all that is written for a stand-in; else absent */
  bool is_list;
  uint32_t length; /* of a list */
} ls_shape;

/* Sets the shape as far as the table's history tells it. Returns false for a table with none. */
bool ls_recall(lua_State *L, ls_shape *shape);
bool ls_find_shape(ls_encoder *encoder, ls_shape *shape);

/* Walks the original elements of a list beside its present ones. */
typedef struct {
  const ls_shape *list;
  const ls_node *next;
  struct ls_spelling *numbers; /* sorted, once one has been found out of place */
  size_t number_count;
} ls_elements;

static inline ls_elements ls_elements_of(const ls_shape *list) {
  return (ls_elements){.list = list, .next = list->node ? list->node + 1 : NULL};
}

/* The original at the position of the value on top of the stack, or null. For a number it is one
 * that equals it, wherever in the list, so a removal or a sort changes no digit. */
const ls_node *ls_next_element(ls_encoder *encoder, ls_elements *elements);

int ls_freeze(lua_State *L);
int ls_thaw(lua_State *L);
int ls_open_values(lua_State *L);
