// A program that sees to its own checkpoints.
#include <string.h>
#include <sys/stat.h>

#include "cases.h"

static void take_a_turn(int timeout_ms) {
  sqlite3 *db = open_gated(timeout_ms);
  run(db, "BEGIN IMMEDIATE; ROLLBACK");
  sqlite3_close(db);
}

static int count_commit(void *commits, sqlite3 *db, const char *name, int frames) {
  (void)db;
  CHECK(strcmp(name, "main") == 0 && frames > 0);
  ++*(int *)commits;
  return SQLITE_OK;
}

// More than the library would let the log grow, if it were the one to checkpoint.
static void check_no_checkpoint(sqlite3 *db) {
  struct stat file;
  run(db, "PRAGMA synchronous = OFF; BEGIN; INSERT INTO rows VALUES (zeroblob(17 << 20))");
  struct worker *waiter = start(prepare(THREAD, take_a_turn, FOREVER));
  await_waiters(1);
  run(db, "COMMIT");
  join(waiter);
  run(db, "INSERT INTO rows VALUES (1)");
  EQUAL(stat(DATABASE, &file), 0);
  CHECK(file.st_size < 1 << 20);
  finish(db, 2);
}

CASE(ONCE, "the program's own WAL hook sees every commit, and no checkpoint is run for it") {
  sqlite3 *db = open_stock(DATABASE, 0, FOREVER);
  int commits = 0;
  sqlite3_wal_hook(db, count_commit, &commits);
  check_no_checkpoint(load(db));
  EQUAL(commits, 2);
}

CASE(ONCE, "wal_autocheckpoint = 0 means no checkpoint") {
  sqlite3 *db = open_gated(FOREVER);
  run(db, "PRAGMA wal_autocheckpoint = 0");
  check_no_checkpoint(db);
}
