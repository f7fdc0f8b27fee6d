#include "lua/state.h"

#include <lualib.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/job.h"
#include "lua/time_slice.h"
#include "lua/values.h"
#include "repl/repl.h"

static int load_embedded(lua_State *L) {
  const ls_embedded_module *module = lua_touserdata(L, lua_upvalueindex(1));
  if (luaL_loadbuffer(L, (const char *)module->bytecode, module->size, module->name)) {
    return lua_error(L);
  }
  lua_call(L, 0, 1);
  return 1;
}

static int push_context(lua_State *L) {
  lua_pushvalue(L, lua_upvalueindex(1));
  return 1;
}

static void preload(lua_State *L, const char *name, lua_CFunction load, const void *upvalue) {
  lua_pushlightuserdata(L, (void *)upvalue);
  lua_pushcclosure(L, load, 1);
  lua_setfield(L, -2, name);
}

static int add_traceback(lua_State *L) {
  luaL_traceback(L, L, lua_tostring(L, 1), 1);
  return 1;
}

static int call_module(lua_State *L) {
  char **arguments = lua_touserdata(L, 2);
  lua_getglobal(L, "require");
  lua_pushvalue(L, 1);
  lua_call(L, 1, 1);
  lua_newtable(L);
  for (int i = 0; arguments && arguments[i]; i++) {
    lua_pushstring(L, arguments[i]);
    lua_rawseti(L, -2, i + 1);
  }
  lua_call(L, 1, 1);
  return 1;
}

int ls_lua_run(const char *module, ls_context *context, char **arguments) {
  ls_cap no_cap = {.most = SIZE_MAX};
  ls_allocator allocator = {.cap =
                                context->job && !context->is_agent ? &context->job->cap : &no_cap};
  lua_State *L = lua_newstate(ls_allocator_resize, &allocator);
  if (!L) ls_out_of("memory");
  luaL_openlibs(L);
  lua_getfield(L, LUA_REGISTRYINDEX, "_PRELOAD");
  for (const ls_embedded_module *each = ls_embedded_modules; each->name; each++) {
    preload(L, each->name, load_embedded, each);
  }
  preload(L, "luastream.context", push_context, context);
  preload(L, "luastream.time_slice", ls_open_time_slice, NULL);
  preload(L, "luastream.json.native", ls_open_values, NULL);
  preload(L, "luastream.repl.editor", ls_open_editor, NULL);
  preload(L, "luastream.repl.signal", ls_open_signal, NULL);

  lua_pushcfunction(L, add_traceback);
  lua_pushcfunction(L, call_module);
  lua_pushstring(L, module);
  lua_pushlightuserdata(L, arguments);
  if (lua_pcall(L, 2, 1, -4)) {
    /* Other threads may wait for this one, and nothing unfinished has been acknowledged. */
    fprintf(stderr, "luastream: internal error: %s\n", lua_tostring(L, -1));
    _Exit(1);
  }
  int status = (int)lua_tointeger(L, -1);
  lua_close(L);
  ls_allocator_free(&allocator);
  return status;
}
