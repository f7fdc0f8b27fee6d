/* The yardstick for streams: SQLite alone keeps a file as blocks, and writes them out again.
 * usage: bare_store append DATABASE BLOCK_BYTES <FILE; bare_store read DATABASE >FILE
 * Its settings are luastream's. It commits 4 MB at a time, about what a busy sink does. */
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { COMMIT_BYTES = 4 << 20 };

static sqlite3 *db;

static void check(int result) {
  if (result == SQLITE_OK || result == SQLITE_DONE) return;
  fprintf(stderr, "bare_store: %s\n", sqlite3_errmsg(db));
  exit(1);
}

static void run(const char *text) { check(sqlite3_exec(db, text, NULL, NULL, NULL)); }

static void append(size_t block_bytes) {
  run("PRAGMA page_size = 16384; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
      "PRAGMA secure_delete = OFF; PRAGMA cache_size = -8000;"
      "CREATE TABLE blocks (records BLOB); BEGIN");
  sqlite3_stmt *insert;
  check(sqlite3_prepare_v2(db, "INSERT INTO blocks VALUES (?)", -1, &insert, NULL));
  char *block = malloc(block_bytes);
  size_t uncommitted = 0;
  for (ssize_t length; (length = read(STDIN_FILENO, block, block_bytes)) > 0;) {
    check(sqlite3_bind_blob(insert, 1, block, (int)length, SQLITE_STATIC));
    check(sqlite3_step(insert));
    sqlite3_reset(insert);
    uncommitted += (size_t)length;
    if (uncommitted < COMMIT_BYTES) continue;
    run("COMMIT; BEGIN");
    uncommitted = 0;
  }
  run("COMMIT");
  sqlite3_finalize(insert);
  free(block);
}

static void read_back(void) {
  sqlite3_stmt *select;
  check(sqlite3_prepare_v2(db, "SELECT records FROM blocks", -1, &select, NULL));
  while (sqlite3_step(select) == SQLITE_ROW) {
    const void *block = sqlite3_column_blob(select, 0);
    if (write(STDOUT_FILENO, block, (size_t)sqlite3_column_bytes(select, 0)) < 0) exit(1);
  }
  check(sqlite3_finalize(select));
}

int main(int argc, char **argv) {
  if (argc < 3) return 2;
  check(sqlite3_open(argv[2], &db));
  if (strcmp(argv[1], "append") == 0 && argc == 4) {
    append(strtoul(argv[3], NULL, 10));
  } else {
    read_back();
  }
  check(sqlite3_close(db));
  return 0;
}
