#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "engine/loop.h"
#include "repl/repl.h"

/* Code that has not stopped after this long is where no hook reaches, such as in a pattern. */
enum { PATIENCE_MILLISECONDS = 1000 };

/* A signal handler has no argument to find these by. */
static lua_State *state;
static pthread_t thread;
static ls_port listener;
static uv_async_t wake;
static volatile sig_atomic_t is_pending;
static int64_t pending_since;

/* Our own code is never left halfway. The hook stays set, so a pcall cannot swallow the error. */
static void stop_users_code(lua_State *L, lua_Debug *frame) {
  static const char OURS[] = "=luastream";
  lua_getinfo(L, "S", frame);
  bool is_built_in = frame->linedefined < 0; /* LuaJIT has some, such as table.move, in Lua */
  if (is_built_in || strncmp(frame->source, OURS, sizeof OURS - 1) == 0) return;
  lua_pushliteral(L, "interrupted");
  lua_error(L);
}

static void interrupt(void) {
  static const char GIVING_UP[] = "\nluastream: stopped by a second signal\n";
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  int64_t now = time.tv_sec * 1000 + time.tv_nsec / 1000000;
  if (!is_pending) pending_since = now;
  if (now - pending_since > PATIENCE_MILLISECONDS) {
    (void)!write(STDERR_FILENO, GIVING_UP, sizeof GIVING_UP - 1);
    _exit(1);
  }
  is_pending = true;
  lua_sethook(state, stop_users_code, LUA_MASKCOUNT, 1);
  uv_async_send(&wake);
}

/* A hook may be set from a signal handler, but not from another thread. */
static void on_signal(int number) {
  int error = errno;
  if (pthread_equal(pthread_self(), thread)) {
    interrupt();
  } else {
    pthread_kill(thread, number);
  }
  errno = error;
}

static void tell_listener(uv_async_t *handle) {
  (void)handle;
  if (is_pending) ls_port_send(&listener, LS_SIGNAL, SIGINT, NULL);
}

/* catch(port): from now on, SIGINT stops the user's code and sends LS_SIGNAL to the port. */
static int catch_signal(lua_State *L) {
  state = L;
  thread = pthread_self();
  listener = *(const ls_port *)lua_topointer(L, 1);
  uv_async_init(ls_loop_uv(listener.loop), &wake, tell_listener);
  sigaction(SIGINT, &(struct sigaction){.sa_handler = on_signal}, NULL);
  return 0;
}

/* release(): undoes `catch`, before the state closes. */
static int release_signal(lua_State *L) {
  (void)L;
  signal(SIGINT, SIG_DFL);
  return 0;
}

/* is_pending(): whether there has been a signal since the last `clear`. */
static int push_is_pending(lua_State *L) {
  lua_pushboolean(L, is_pending);
  return 1;
}

/* clear(): lets the user's code run again. */
static int clear_signal(lua_State *L) {
  is_pending = false;
  lua_sethook(L, NULL, 0, 0);
  return 0;
}

int ls_open_signal(lua_State *L) {
  static const luaL_Reg functions[] = {{"catch", catch_signal},
                                       {"release", release_signal},
                                       {"is_pending", push_is_pending},
                                       {"clear", clear_signal},
                                       {NULL, NULL}};
  luaL_newlib(L, functions);
  return 1;
}
