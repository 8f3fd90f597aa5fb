// Loading, closing and forking, at every awkward moment.
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cases.h"

static const char *const holding[] = {
    "BEGIN; SELECT * FROM rows",
    "BEGIN IMMEDIATE",
    "BEGIN EXCLUSIVE",
    "BEGIN; INSERT INTO rows VALUES (-1)",
    "SAVEPOINT a; INSERT INTO rows VALUES (-1); SAVEPOINT b",
    "PRAGMA fairgate_hold",
    "PRAGMA fairgate_hold; PRAGMA fairgate_hold; BEGIN; INSERT INTO rows VALUES (-1)",
};
enum { WAYS_TO_HOLD = sizeof holding / sizeof *holding };

CASE(IN_BOTH_MODES, "closing in any kind of transaction or hold rolls back, and serves the waiter") {
  for (int way = 0; way < WAYS_TO_HOLD; way++) {
    sqlite3 *db = open_gated(FOREVER);
    run(db, holding[way]);
    struct worker *writer = queue_a_writer();
    EQUAL(sqlite3_close(db), SQLITE_OK);
    join(writer);
  }
  finish(open_gated(0), WAYS_TO_HOLD);
}

CASE(IN_BOTH_MODES,
     "a connection that is closed with a statement open keeps its turn until that is finalized") {
  sqlite3 *db = open_gated(FOREVER);
  sqlite3_stmt *statement = NULL;
  run(db, "INSERT INTO rows VALUES (1); BEGIN");
  sqlite3_prepare_v2(db, "SELECT * FROM rows", -1, &statement, NULL);
  EQUAL(sqlite3_step(statement), SQLITE_ROW);
  EQUAL(sqlite3_close(db), SQLITE_BUSY);
  EQUAL(sqlite3_close_v2(db), SQLITE_OK);
  struct worker *writer = queue_a_writer();
  sqlite3_finalize(statement);
  join(writer);
  finish(open_gated(0), 2);
}

static void give_up(int timeout_ms) {
  sqlite3 *db = open_gated(timeout_ms);
  EQUAL(attempt(db, "INSERT INTO rows VALUES (-1)"), SQLITE_BUSY);
  EQUAL(sqlite3_close(db), SQLITE_OK);
}

CASE(IN_BOTH_MODES, "closing unused, or just after a refusal, leaves nothing in the queue") {
  EQUAL(sqlite3_close(open_gated(0)), SQLITE_OK);
  sqlite3 *db = open_gated(0);
  run(db, "BEGIN IMMEDIATE");
  join(start(prepare(THREAD, give_up, 0)));
  join(start(prepare(THREAD, give_up, 20)));
  await_waiters(0);
  run(db, "COMMIT");
  check_others_get(SQLITE_OK);
  finish(db, 1);
}

CASE(IN_BOTH_MODES, "loading twice is like loading once") {
  sqlite3 *db = load(open_gated(FOREVER));
  run(db, "BEGIN; SELECT * FROM rows");
  struct worker *writer = queue_a_writer();
  run(load(db), "INSERT INTO rows VALUES (1); COMMIT");
  join(writer);
  finish(db, 2);
}

CASE(IN_BOTH_MODES, "loading in mid-transaction lets that commit, and gates the next") {
  for (int way = 0; !strstr(holding[way], "fairgate"); way++) {
    sqlite3 *db = open_stock(DATABASE, 0, FOREVER);
    run(db, holding[way]);
    run(load(db), "DELETE FROM rows; INSERT INTO rows VALUES (1); COMMIT");
    check_others_get(SQLITE_OK);
    run(db, "BEGIN; SELECT * FROM rows");
    struct worker *writer = queue_a_writer();
    run(db, "COMMIT");
    join(writer);
    finish(db, 3);
  }
}

CASE(ONCE, "a database in memory, or a temporary one, is left alone") {
  const char *const names[] = {":memory:", "", "file:/shared?vfs=memdb"};
  for (size_t at = 0; at < sizeof names / sizeof *names; at++) {
    sqlite3 *db = load(open_stock(names[at], SQLITE_OPEN_URI, 0));
    run(db, "PRAGMA fairgate_hold; CREATE TABLE rows (n); BEGIN; INSERT INTO rows VALUES (1); COMMIT");
    finish(db, 1);
  }
  CHECK(access("/shared-queue", F_OK) != 0 && access("-queue", F_OK) != 0);
}

CASE(IN_BOTH_MODES, "a child that closes its parent's connection does not end the parent's hold") {
  sqlite3 *db = open_gated(FOREVER);
  int status = -1;
  run(db, "PRAGMA fairgate_hold");
  pid_t child = fork();
  if (child == 0) _exit(attempt(db, "PRAGMA fairgate_release") | sqlite3_close(db));
  waitpid(child, &status, 0);
  EQUAL(status, 0);
  check_others_get(SQLITE_BUSY);
  run(db, "PRAGMA fairgate_release");
  check_others_get(SQLITE_OK);
  finish(db, 1);
}

static int lifeline[2];

static void die_and_leave_a_child(int unused) {
  (void)unused;
  run(open_gated(FOREVER), "PRAGMA fairgate_hold; BEGIN; INSERT INTO rows VALUES (-1)");
  close(lifeline[1]);
  if (fork() == 0) _exit((int)read(lifeline[0], &(char){0}, 1));
}

CASE(IN_BOTH_MODES, "a child that outlives a holder does not keep its turn") {
  EQUAL(pipe(lifeline), 0);
  join(start(prepare(PROCESS, die_and_leave_a_child, 0)));
  insert(1);
  close(lifeline[1]);
  finish(open_gated(0), 1);
}
