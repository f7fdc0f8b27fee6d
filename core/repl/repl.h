/* The REPL's two Lua modules. They use the Lua C API, since both must call back into their state.
 * Only the process's first thread may open them. */
#pragma once

#include <lauxlib.h>

/* `luastream.repl.editor`: a line editor on the terminal. */
int ls_open_editor(lua_State *L);
/* `luastream.repl.signal`: Ctrl-C as an error in the user's code. */
int ls_open_signal(lua_State *L);
