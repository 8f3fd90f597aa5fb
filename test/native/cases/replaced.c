// A database that is deleted, and made anew, while connections to the old one are still open.
#include <unistd.h>

#include "cases.h"

static void replace_database(void) {
  EQUAL(unlink(DATABASE), 0);
  (void)unlink(DATABASE "-wal");
  (void)unlink(DATABASE "-shm");
  create_database();
}

static sqlite3 *open_in_turn(void) {
  sqlite3 *db = open_gated(0);
  run(db, "PRAGMA fairgate_hold; PRAGMA fairgate_release; BEGIN; SELECT * FROM rows");
  return db;
}

CASE(IN_BOTH_MODES, "a transaction on a database that was replaced keeps nobody out of the new one") {
  sqlite3 *old = open_in_turn();
  replace_database();
  check_others_get(SQLITE_OK);
  finish(open_gated(0), 1);
  sqlite3_close(old);
}

static void insert_in_vain(int unused) {
  (void)unused;
  sqlite3 *db = open_gated(FOREVER);
  EQUAL(attempt(db, "INSERT INTO rows VALUES (0)") & 0xff, SQLITE_READONLY);
  sqlite3_close(db);
}

CASE(ONCE, "the new database's writers queue, with no regard for the old one's") {
  sqlite3 *old = open_in_turn();
  struct worker *old_writer = start(prepare(THREAD, insert_in_vain, 0));
  await_waiters(1);
  replace_database();
  sqlite3 *db = open_gated(FOREVER);
  run(db, "BEGIN IMMEDIATE");
  await_waiters(0);
  struct worker *writer = queue_a_writer();
  run(db, "COMMIT");
  join(writer);
  run(old, "COMMIT");
  join(old_writer);
  finish(db, 1);
  sqlite3_close(old);
}

static void hold_until_one_waits(int unused) {
  (void)unused;
  sqlite3 *db = open_gated(FOREVER);
  run(db, "BEGIN IMMEDIATE");
  EQUAL(symlink(DATABASE, "holding"), 0);
  await_waiters(1);
  run(db, "COMMIT");
  sqlite3_close(db);
}

CASE(ONCE, "a thread that has a transaction on the old database still waits for a turn at the new one") {
  sqlite3 *old = open_in_turn();
  run(old, "INSERT INTO rows VALUES (0)");
  replace_database();
  struct worker *holder = start(prepare(THREAD, hold_until_one_waits, 0));
  while (access("holding", F_OK) != 0) usleep(1000);
  sqlite3 *db = open_gated(FOREVER);
  run(db, "BEGIN; SELECT * FROM rows");
  join(holder);
  run(db, "INSERT INTO rows VALUES (1); COMMIT");
  finish(db, 1);
  sqlite3_close(old);
}
