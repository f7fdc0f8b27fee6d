#include "lua/time_slice.h"

#include <string.h>

#include "ffi.h"

enum { INSTRUCTIONS_BETWEEN_CHECKS = 200 };

static _Thread_local lua_State *sliced;
static _Thread_local double deadline;

/* Our own code may be using a scratch buffer, and the script's coroutines yield to the script. */
static void yield_if_due(lua_State *L, lua_Debug *frame) {
  if (L != sliced || ls_clock() < deadline || !lua_isyieldable(L)) return;
  lua_getinfo(L, "S", frame);
  bool is_built_in = frame->linedefined < 0;
  if (!is_built_in && strncmp(frame->source, "=luastream", strlen("=luastream")) != 0)
    lua_yield(L, 0);
}

static int set_slice(lua_State *L) {
  sliced = lua_tothread(L, 1);
  deadline = ls_clock() + lua_tonumber(L, 2);
  lua_sethook(L, sliced ? yield_if_due : NULL, LUA_MASKCOUNT, INSTRUCTIONS_BETWEEN_CHECKS);
  return 0;
}

int ls_open_time_slice(lua_State *L) {
  lua_pushcfunction(L, set_slice);
  return 1;
}
