/* Makes a coroutine that runs the user's code yield when its time is up. */
#pragma once

#include <lua.h>

/* Pushes `function(coroutine, seconds)`, which begins a slice or, without arguments, ends it. Only
 * interpreted code notices. */
int ls_open_time_slice(lua_State *L);
