// worker EXTENSION SETUP SQL ANSWER FIRST_TAG PAUSE_US HABIT
//
// Runs SQL on the system's SQLite until the file `stop` appears, each time with the next @tag, and records
// each answer. worker.js does the same on better-sqlite3.
#include <sqlite3.h>

#include "record.h"

// `value` gets the last number that a statement gave.
static int run(sqlite3 *db, const char *sql, long long tag, long long *value) {
  int result = SQLITE_OK;
  while (*sql && result == SQLITE_OK) {
    sqlite3_stmt *statement;
    result = sqlite3_prepare_v2(db, sql, -1, &statement, &sql);
    if (result != SQLITE_OK) break;
    if (sqlite3_bind_parameter_count(statement)) sqlite3_bind_int64(statement, 1, tag);
    while (sqlite3_step(statement) == SQLITE_ROW) *value = sqlite3_column_int64(statement, 0);
    result = sqlite3_finalize(statement);
  }
  return result;
}

static sqlite3 *connect(const char *extension, const char *setup) {
  sqlite3 *db;
  char *error = NULL;
  if (sqlite3_open("test.db", &db) || sqlite3_extended_result_codes(db, 1) ||
      sqlite3_busy_timeout(db, 60000) || sqlite3_enable_load_extension(db, 1) ||
      sqlite3_load_extension(db, extension, NULL, &error) || sqlite3_exec(db, setup, NULL, NULL, &error)) {
    (void)fprintf(stderr, "%s\n", error ? error : sqlite3_errmsg(db));
    exit(1);
  }
  return db;
}

int main(int count, char **words) {
  if (count != 8) return 2;
  const char *extension = words[1], *setup = words[2], *sql = words[3], *answer = words[4], *habit = words[7];
  sqlite3 *db = NULL;
  for (long long tag = number_in(words[5]); access("stop", F_OK) != 0; tag++) {
    if (!db) db = connect(extension, setup);
    long long began = now_us(), value = 0;
    int result = run(db, sql, tag, &value);
    if (result == SQLITE_OK) {
      record("%s %lld %lld %lld", answer, tag, began, value);
    } else {
      record("error %lld %lld %s", tag, began,
             result == SQLITE_IOERR_FSYNC ? "SQLITE_IOERR_FSYNC" : sqlite3_errstr(result));
      if (strcmp(habit, "quits-on-error") == 0) break;
      if (!sqlite3_get_autocommit(db)) sqlite3_exec(db, "ROLLBACK", NULL, NULL, NULL);
    }
    if (strcmp(habit, "reconnects") == 0) sqlite3_close(db), db = NULL;
    if (number_in(words[6])) usleep(number_in(words[6]));
  }
  return sqlite3_close(db);
}
