#include <errno.h>
#include <histedit.h>
#include <stdbool.h>
#include <stdio.h>

#include "base/memory.h"
#include "repl/repl.h"

enum { HISTORY_ENTRIES = 1000 };

/* The arguments of `read`, which stay on the stack while libedit runs. */
enum { PROMPT = 1, COMPLETE };

typedef struct {
  EditLine *line;
  History *history;
  lua_State *reader;
  bool is_cancelled;
} editor;

static editor *editor_of(lua_State *L) { return lua_touserdata(L, lua_upvalueindex(1)); }

static editor *owner_of(EditLine *line) {
  editor *self;
  el_get(line, EL_CLIENTDATA, &self);
  return self;
}

static const char *prompt(EditLine *line) { return lua_tostring(owner_of(line)->reader, PROMPT); }

static unsigned char cancel(EditLine *line, int key) {
  (void)key;
  owner_of(line)->is_cancelled = true;
  return CC_EOF;
}

static unsigned char complete(EditLine *line, int key) {
  (void)key;
  lua_State *L = owner_of(line)->reader;
  const LineInfo *typed = el_line(line);
  int top = lua_gettop(L);
  unsigned char outcome = CC_ERROR;
  lua_pushvalue(L, COMPLETE);
  lua_pushlstring(L, typed->buffer, (size_t)(typed->cursor - typed->buffer));
  if (lua_pcall(L, 1, 2, 0) == 0) {
    if (lua_isstring(L, -2) && el_insertstr(line, lua_tostring(L, -2)) == 0) {
      outcome = CC_REFRESH;
    } else if (lua_isstring(L, -1)) {
      printf("\n%s\n", lua_tostring(L, -1));
      outcome = CC_REDISPLAY;
    }
  }
  lua_settop(L, top);
  return outcome;
}

/* read(prompt, complete): a line with its end, false after Ctrl-C, or nil at the end of input.
 * `complete` gets the text before the cursor, and returns text to insert, or else text to show. */
static int read_line(lua_State *L) {
  editor *self = editor_of(L);
  self->reader = L;
  self->is_cancelled = false;
  int count;
  const char *text = el_gets(self->line, &count);
  if (self->is_cancelled || (count < 0 && errno == EINTR)) {
    lua_pushboolean(L, false);
  } else {
    lua_pushstring(L, text);
  }
  return 1;
}

static History *new_history(void) {
  History *made = history_init();
  if (!made) ls_out_of("memory");
  HistEvent event;
  history(made, &event, H_SETSIZE, HISTORY_ENTRIES);
  history(made, &event, H_SETUNIQUE, 1);
  return made;
}

/* load(path): adds a file's entries to the history. */
static int load_history(lua_State *L) {
  history(editor_of(L)->history, &(HistEvent){0}, H_LOAD, luaL_checkstring(L, 1));
  return 0;
}

/* remember(text): adds an entry to the history. */
static int remember(lua_State *L) {
  history(editor_of(L)->history, &(HistEvent){0}, H_ENTER, luaL_checkstring(L, 1));
  return 0;
}

/* store(path, text): adds an entry to a file, which libedit lets only its owner read. Another REPL
 * may have added to it, so it is read again. */
static int store(lua_State *L) {
  const char *path = luaL_checkstring(L, 1), *text = luaL_checkstring(L, 2);
  History *stored = new_history();
  HistEvent event;
  history(stored, &event, H_LOAD, path);
  history(stored, &event, H_ENTER, text);
  history(stored, &event, H_SAVE, path);
  history_end(stored);
  return 0;
}

static int close_editor(lua_State *L) {
  editor *self = lua_touserdata(L, 1);
  el_end(self->line);
  history_end(self->history);
  return 0;
}

int ls_open_editor(lua_State *L) {
  static const luaL_Reg functions[] = {{"read", read_line},
                                       {"load", load_history},
                                       {"remember", remember},
                                       {"store", store},
                                       {NULL, NULL}};
  luaL_newlibtable(L, functions);
  editor *self = lua_newuserdata(L, sizeof *self);
  *self = (editor){.line = el_init("luastream", stdin, stdout, stderr), .history = new_history()};
  if (!self->line) ls_out_of("memory");
  lua_newtable(L);
  lua_pushcfunction(L, close_editor);
  lua_setfield(L, -2, "__gc");
  lua_setmetatable(L, -2);
  luaL_setfuncs(L, functions, 1);

  el_set(self->line, EL_CLIENTDATA, self);
  el_set(self->line, EL_EDITOR, "emacs");
  el_set(self->line, EL_SIGNAL, 1);
  el_set(self->line, EL_PROMPT, prompt);
  el_set(self->line, EL_HIST, history, self->history);
  /* el_set would leak its wide copies of these names. */
  el_wset(self->line, EL_ADDFN, L"complete", L"Complete the name at the cursor", complete);
  el_set(self->line, EL_BIND, "^I", "complete", NULL);
  /* While a line is edited, Ctrl-C is a key: libedit misses a signal between its reads. */
  el_set(self->line, EL_SETTY, "-d", "-intr", NULL);
  el_wset(self->line, EL_ADDFN, L"cancel", L"Drop the entry", cancel);
  el_set(self->line, EL_BIND, "^C", "cancel", NULL);
  el_set(self->line, EL_BIND, "^R", "em-inc-search-prev", NULL);
  el_set(self->line, EL_BIND, "^W", "ed-delete-prev-word", NULL);
  el_set(self->line, EL_BIND, "\033[3~", "ed-delete-next-char", NULL);
  el_source(self->line, NULL);
  return 1;
}
