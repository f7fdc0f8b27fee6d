#pragma once

#include "ffi.h"

/* Makes a Lua state with the built-in modules, calls what `module` returns with the strings of the
 * null-ended list `arguments` (which may be null), and returns its result: an exit status. */
int ls_lua_run(const char *module, ls_context *context, char **arguments);

/* The Lua library, compiled by the build. A null name ends it. */
typedef struct {
  const char *name;
  const unsigned char *bytecode;
  size_t size;
} ls_embedded_module;

extern const ls_embedded_module ls_embedded_modules[];
