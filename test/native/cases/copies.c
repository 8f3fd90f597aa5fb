// VACUUM, backups and blobs, which lock in ways of their own.
#include <stddef.h>

#include "cases.h"

#define FILL "WITH RECURSIVE c(x) AS (VALUES (1) UNION ALL SELECT x + 1 FROM c LIMIT 200) INSERT INTO rows "

static void vacuum(int rows) {
  sqlite3 *db = open_gated(FOREVER);
  run(db, "VACUUM");
  EQUAL(number(db, "PRAGMA freelist_count"), 0);
  finish(db, rows);
}

CASE(IN_BOTH_MODES, "VACUUM waits for its turn") {
  sqlite3 *db = open_gated(FOREVER);
  run(db, FILL "SELECT zeroblob(2000) FROM c; BEGIN; DELETE FROM rows WHERE rowid > 10");
  struct worker *worker = start(prepare(THREAD, vacuum, 10));
  await_waiters(1);
  run(db, "COMMIT");
  join(worker);
  finish(db, 10);
}

static int writes_meanwhile;

static int write_meanwhile(void *db) {
  if (sqlite3_txn_state(db, "main") == SQLITE_TXN_NONE) return 0;
  check_others_get(SQLITE_OK);
  writes_meanwhile++;
  return 0;
}

CASE(ONCE, "VACUUM INTO holds no writer up") {
  sqlite3 *db = open_gated(FOREVER);
  run(db, FILL "SELECT x FROM c");
  sqlite3_progress_handler(db, 50, write_meanwhile, db);
  run(db, "VACUUM INTO 'copy.db'");
  sqlite3_progress_handler(db, 0, NULL, NULL);
  CHECK(writes_meanwhile > 0);
  finish(db, 200 + writes_meanwhile);
  finish(open_stock("copy.db", 0, 0), 200);
}

static void restore(int rows) {
  sqlite3 *copy = open_stock("copy.db", 0, 0);
  sqlite3 *db = open_gated(FOREVER);
  sqlite3_backup *backup = sqlite3_backup_init(db, "main", copy, "main");
  EQUAL(sqlite3_backup_step(backup, -1), SQLITE_DONE);
  EQUAL(sqlite3_backup_finish(backup), SQLITE_OK);
  finish(copy, rows);
  finish(db, rows);
}

CASE(IN_BOTH_MODES, "a backup lets writers in between its steps, and a restore waits for its turn") {
  sqlite3 *db = open_gated(FOREVER);
  sqlite3 *copy = load(open_stock("copy.db", 0, 0));
  run(db, FILL "SELECT zeroblob(500) FROM c");
  sqlite3_backup *backup = sqlite3_backup_init(copy, "main", db, "main");
  EQUAL(sqlite3_backup_step(backup, 2), SQLITE_OK);
  check_others_get(SQLITE_OK);
  EQUAL(sqlite3_backup_step(backup, -1), SQLITE_DONE);
  EQUAL(sqlite3_backup_finish(backup), SQLITE_OK);
  finish(copy, 201);
  run(db, "BEGIN; DELETE FROM rows");
  struct worker *worker = start(prepare(THREAD, restore, 201));
  await_waiters(1);
  run(db, "COMMIT");
  join(worker);
  finish(db, 201);
}

static void write_blob(int row) {
  sqlite3 *db = open_gated(FOREVER);
  sqlite3_blob *blob = NULL;
  EQUAL(sqlite3_blob_open(db, "main", "rows", "n", row, true, &blob), SQLITE_OK);
  EQUAL(sqlite3_blob_write(blob, "cd", 2, 2), SQLITE_OK);
  EQUAL(sqlite3_blob_close(blob), SQLITE_OK);
  sqlite3_close(db);
}

CASE(IN_BOTH_MODES, "a blob that is open for writing has the turn, and another waits for it") {
  sqlite3 *db = open_gated(FOREVER);
  sqlite3_blob *blob = NULL;
  run(db, "INSERT INTO rows VALUES (zeroblob(4))");
  EQUAL(sqlite3_blob_open(db, "main", "rows", "n", 1, true, &blob), SQLITE_OK);
  struct worker *worker = start(prepare(THREAD, write_blob, 1));
  await_waiters(1);
  EQUAL(sqlite3_blob_write(blob, "abxx", 4, 0), SQLITE_OK);
  EQUAL(sqlite3_blob_close(blob), SQLITE_OK);
  join(worker);
  CHECK(answers(db, "SELECT n FROM rows", "abcd"));
  finish(db, 1);
}
