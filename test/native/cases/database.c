#include <dlfcn.h>
#include <fcntl.h>
#include <stddef.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "../../../native/queue/layout.h"
#include "cases.h"

sqlite3 *open_stock(const char *name, int flags, int timeout_ms) {
  sqlite3 *db = NULL;
  EQUAL(sqlite3_open_v2(name, &db, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | flags, NULL), SQLITE_OK);
  sqlite3_busy_timeout(db, timeout_ms);
  return db;
}

void create_database(void) {
  sqlite3 *db = open_stock(DATABASE, 0, 0);
  if (in_wal) run(db, "PRAGMA journal_mode = WAL");
  run(db, "CREATE TABLE rows (n)");
  sqlite3_close(db);
}

sqlite3 *load(sqlite3 *db) {
  char *error = NULL;
  sqlite3_enable_load_extension(db, 1);
  if (sqlite3_load_extension(db, library, NULL, &error) != SQLITE_OK)
    fail(__FILE__, __LINE__, library, error);
  return db;
}

sqlite3 *open_gated(int timeout_ms) { return load(open_stock(DATABASE, 0, timeout_ms)); }

int attempt(sqlite3 *db, const char *sql) { return sqlite3_exec(db, sql, NULL, NULL, NULL); }

void run(sqlite3 *db, const char *sql) {
  if (attempt(db, sql) != SQLITE_OK) fail(__FILE__, __LINE__, sql, sqlite3_errmsg(db));
}

static sqlite3_stmt *first_row(sqlite3 *db, const char *sql) {
  sqlite3_stmt *statement = NULL;
  if (sqlite3_prepare_v2(db, sql, -1, &statement, NULL) != SQLITE_OK ||
      sqlite3_step(statement) != SQLITE_ROW) {
    fail(__FILE__, __LINE__, sql, sqlite3_errmsg(db));
  }
  return statement;
}

int64_t number(sqlite3 *db, const char *sql) {
  sqlite3_stmt *statement = first_row(db, sql);
  int64_t value = sqlite3_column_int64(statement, 0);
  sqlite3_finalize(statement);
  return value;
}

bool answers(sqlite3 *db, const char *sql, const char *wanted) {
  sqlite3_stmt *statement = first_row(db, sql);
  bool same = strcmp((const char *)sqlite3_column_text(statement, 0), wanted) == 0;
  sqlite3_finalize(statement);
  return same;
}

void finish(sqlite3 *db, int64_t rows) {
  CHECK(answers(db, "PRAGMA integrity_check", "ok"));
  EQUAL(number(db, "SELECT count(*) FROM rows"), rows);
  EQUAL(sqlite3_close(db), SQLITE_OK);
}

static unsigned waiters(void) {
  uint32_t tickets[256] = {0};
  unsigned count = 0;
  int descriptor = open(QUEUE, O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return 0;
  CHECK(pread(descriptor, tickets, sizeof tickets, offsetof(struct shared, tickets)) >= 0);
  close(descriptor);
  for (size_t slot = 0; slot < sizeof tickets / sizeof *tickets; slot++) count += tickets[slot] != 0;
  return count;
}

void await_waiters(unsigned count) {
  while (waiters() != count) usleep(500);
}

const char *explanation(void) {
  static char text[1024];
  int (*explain)(const char *, char *, int) = dlsym(dlopen(library, RTLD_LAZY), "fairgate_explain");
  explain(DATABASE, text, sizeof text);
  return text;
}

int64_t milliseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}
