#include "store/sql.h"

#include <errno.h>
#include <isa-l/crc.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { BUSY_MILLISECONDS = 5000 };

void ls_sql_fail(ls_sql *sql, int error, const char *format, ...) {
  if (sql->error) return;
  sql->error = error;
  va_list values;
  va_start(values, format);
  vsnprintf(sql->problem, sizeof sql->problem, format, values);
  va_end(values);
}

static void check(ls_sql *sql, int result) {
  if (result == SQLITE_OK || result == SQLITE_ROW || result == SQLITE_DONE) return;
  int kind = result & 0xFF;
  int cause = sqlite3_system_errno(sql->db);
  if (kind == SQLITE_CORRUPT || kind == SQLITE_NOTADB) {
    ls_sql_fail(sql, result, "it is damaged: %s", sqlite3_errmsg(sql->db));
  } else if ((kind == SQLITE_IOERR || kind == SQLITE_CANTOPEN) && cause != 0) {
    ls_sql_fail(sql, result, "%s: %s", sqlite3_errmsg(sql->db), strerror(cause));
  } else {
    ls_sql_fail(sql, result, "%s", sqlite3_errmsg(sql->db));
  }
}

void ls_sql_open(ls_sql *sql, const char *path, int flags) {
  check(sql, sqlite3_open_v2(path, &sql->db, flags | SQLITE_OPEN_NOMUTEX, NULL));
  sqlite3_extended_result_codes(sql->db, true);
  sqlite3_busy_timeout(sql->db, BUSY_MILLISECONDS);
}

void ls_sql_close(ls_sql *sql) {
  for (size_t i = 0; i < LS_MOST_STATEMENTS; i++) sqlite3_finalize(sql->prepared[i].statement);
  memset(sql->prepared, 0, sizeof sql->prepared);
  sqlite3_close(sql->db);
  sql->db = NULL;
}

void ls_sql_script(ls_sql *sql, const char *text) {
  if (sql->db && !sql->error) check(sql, sqlite3_exec(sql->db, text, NULL, NULL, NULL));
}

static sqlite3_stmt *prepare(ls_sql *sql, const char *text) {
  size_t i = 0;
  while (sql->prepared[i].statement && sql->prepared[i].text != text) i++;
  sql->prepared[i].text = text;
  sqlite3_stmt **statement = &sql->prepared[i].statement;
  if (!*statement) {
    check(sql, sqlite3_prepare_v3(sql->db, text, -1, SQLITE_PREPARE_PERSISTENT, statement, NULL));
  }
  return *statement;
}

static int bind(sqlite3_stmt *statement, int at, char type, va_list *values) {
  if (type == 't') {
    return sqlite3_bind_text(statement, at, va_arg(*values, const char *), -1, SQLITE_STATIC);
  }
  if (type == 'i') return sqlite3_bind_int64(statement, at, va_arg(*values, int64_t));
  if (type == 'b') {
    ls_slice bytes = va_arg(*values, ls_slice);
    return sqlite3_bind_blob64(statement, at, bytes.data, bytes.length, SQLITE_STATIC);
  }
  double number = va_arg(*values, double);
  return isinf(number) ? sqlite3_bind_null(statement, at)
                       : sqlite3_bind_double(statement, at, number);
}

sqlite3_stmt *ls_sql_rows(ls_sql *sql, const char *text, const char *types, ...) {
  sqlite3_stmt *statement = sql->db && !sql->error ? prepare(sql, text) : NULL;
  if (!statement) return NULL;
  va_list values;
  va_start(values, types);
  for (int i = 0; types[i]; i++) check(sql, bind(statement, i + 1, types[i], &values));
  va_end(values);
  return ls_sql_next(sql, statement);
}

sqlite3_stmt *ls_sql_next(ls_sql *sql, sqlite3_stmt *row) {
  int result = sql->error ? SQLITE_DONE : sqlite3_step(row);
  if (result == SQLITE_ROW) return row;
  check(sql, result);
  sqlite3_reset(row);
  return NULL;
}

int64_t ls_sql_integer(sqlite3_stmt *row, int64_t fallback) {
  if (!row) return fallback;
  bool is_null = sqlite3_column_type(row, 0) == SQLITE_NULL;
  int64_t found = is_null ? fallback : sqlite3_column_int64(row, 0);
  sqlite3_reset(row);
  return found;
}

ls_slice ls_sql_bytes(sqlite3_stmt *row, int column) {
  const char *data = sqlite3_column_blob(row, column);
  return (ls_slice){data ? data : "", (uint32_t)sqlite3_column_bytes(row, column)};
}

int64_t ls_checksum(ls_slice bytes) {
  return crc32_gzip_refl(0, (const unsigned char *)bytes.data, bytes.length);
}

static ls_slice verified(ls_sql *sql, ls_slice bytes, int64_t checksum) {
  if (ls_checksum(bytes) == checksum) return bytes;
  ls_sql_fail(sql, SQLITE_CORRUPT, "it is damaged: a checksum does not match");
  return (ls_slice){0};
}

ls_slice ls_sql_checked(ls_sql *sql, sqlite3_stmt *row, int column) {
  return verified(sql, ls_sql_bytes(row, column), sqlite3_column_int64(row, column + 1));
}

ls_slice ls_sql_checked_block(ls_sql *sql, sqlite3_stmt *row, int column, ls_arena *into) {
  sqlite3_blob *blob;
  check(sql, sqlite3_blob_open(sql->db, "main", "blocks", "records",
                               sqlite3_column_int64(row, column), 0, &blob));
  if (sql->error) return (ls_slice){0};
  int length = sqlite3_blob_bytes(blob);
  check(sql, sqlite3_blob_read(blob, ls_arena_reserve(into, (size_t)length + 1), length, 0));
  sqlite3_blob_close(blob);
  if (sql->error) return (ls_slice){0};
  into->next += length;
  return verified(sql, ls_arena_close(into), sqlite3_column_int64(row, column + 1));
}
