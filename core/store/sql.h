/* One SQLite connection, for one thread. After an error every call does nothing, so a sequence of
 * them is checked once, at its end. Without a `db` there are no rows. */
#pragma once

#include <sqlite3.h>

#include "base/arena.h"

enum { LS_MOST_STATEMENTS = 64 };

typedef struct {
  sqlite3 *db;
  struct {
    const char *text;
    sqlite3_stmt *statement;
  } prepared[LS_MOST_STATEMENTS];
  int error; /* SQLite's extended code */
  char problem[512];
} ls_sql;

void ls_sql_open(ls_sql *sql, const char *path, int flags);
void ls_sql_close(ls_sql *sql);
__attribute__((format(printf, 3, 4))) void ls_sql_fail(ls_sql *sql, int error, const char *format,
                                                       ...);
/* Runs statements that are not worth keeping. */
void ls_sql_script(ls_sql *sql, const char *text);

/* `text` must be a literal, by whose address its statement is kept. `types` has a letter for each
 * parameter that follows: t for text, b for an ls_slice, i for an int64_t, and d for a double, of
 * which an infinite one is null. Text and slices are borrowed until the last row is read.
 * Returns the statement at its first row, or null. */
sqlite3_stmt *ls_sql_rows(ls_sql *sql, const char *text, const char *types, ...);
/* Who does not read on to null calls sqlite3_reset. */
sqlite3_stmt *ls_sql_next(ls_sql *sql, sqlite3_stmt *row);
/* The first column of `row`, which it resets, or `fallback` if there is none. */
int64_t ls_sql_integer(sqlite3_stmt *row, int64_t fallback);
ls_slice ls_sql_bytes(sqlite3_stmt *row, int column);

/* SQLite checks the shape of its pages but not their contents, so values carry this. */
int64_t ls_checksum(ls_slice bytes);
/* The bytes of a column that is followed by their checksum. Absent, with an error, if they differ.
 */
ls_slice ls_sql_checked(ls_sql *sql, sqlite3_stmt *row, int column);
/* The same for the block whose rowid is in `column`, which is read straight to a piece of `into`.
 */
ls_slice ls_sql_checked_block(ls_sql *sql, sqlite3_stmt *row, int column, ls_arena *into);
