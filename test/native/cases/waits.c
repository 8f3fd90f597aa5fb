// The program's own timeout, busy handler and interrupts.
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "cases.h"

#define INSERT "INSERT INTO rows VALUES (1)"

enum { SHORT_MS = 60, CROWD = 3 };

static sqlite3 *subject;

static void with_lock_held(void (*job)(int), int argument) {
  sqlite3 *db = open_gated(0);
  run(db, "BEGIN IMMEDIATE");
  join(start(prepare(THREAD, job, argument)));
  run(db, "COMMIT");
  finish(db, 0);
}

static void time_out(int at_load) {
  sqlite3 *db = open_gated(at_load);
  sqlite3_busy_timeout(db, SHORT_MS);
  int64_t began = milliseconds();
  EQUAL(attempt(db, INSERT), SQLITE_BUSY);
  CHECK(milliseconds() - began >= SHORT_MS - 1);
  CHECK(strcmp(sqlite3_errmsg(db), "database is locked") == 0);
  sqlite3_busy_timeout(db, 0);
  EQUAL(attempt(db, INSERT), SQLITE_BUSY);
  sqlite3_close(db);
}

CASE(IN_BOTH_MODES, "a timeout that is set or raised by the C API after loading is waited out") {
  with_lock_held(time_out, 0);
  with_lock_held(time_out, 1);
}

CASE(IN_BOTH_MODES, "a timeout that is lowered by the C API after loading ends the wait") {
  with_lock_held(time_out, FOREVER);
}

static void insert_as_subject(int result) { EQUAL(attempt(subject, INSERT), result); }

CASE(IN_BOTH_MODES, "a timeout that is set by the C API after loading is spent in the queue") {
  sqlite3 *db = open_gated(0);
  subject = open_gated(0);
  sqlite3_busy_timeout(subject, FOREVER);
  run(db, "BEGIN IMMEDIATE");
  struct worker *writer = start(prepare(THREAD, insert_as_subject, SQLITE_OK));
  await_waiters(1);
  run(db, "COMMIT");
  join(writer);
  sqlite3_close(subject);
  finish(db, 1);
}

static int try_five_times(void *calls, int earlier_calls) {
  EQUAL(earlier_calls, (*(int *)calls)++);
  return earlier_calls < 5;
}

static void give_up_by_handler(int at_load) {
  sqlite3 *db = open_gated(at_load);
  int calls = 0;
  run(db, "SELECT * FROM rows");
  sqlite3_busy_handler(db, try_five_times, &calls);
  EQUAL(attempt(db, INSERT), SQLITE_BUSY);
  EQUAL(calls, 6);
  sqlite3_close(db);
}

CASE(IN_BOTH_MODES, "the program's own busy handler is called as in stock SQLite, and has the last word") {
  with_lock_held(give_up_by_handler, 0);
  with_lock_held(give_up_by_handler, FOREVER);
}

static atomic_bool served;

// With several of these there is always a waiter, so the turn is never free for one that does not queue.
static void crowd_in(int hold_us) {
  sqlite3 *db = open_gated(FOREVER);
  while (!served) {
    run(db, "BEGIN IMMEDIATE");
    usleep((useconds_t)hold_us);
    run(db, "COMMIT");
  }
  sqlite3_close(db);
}

static int keep_trying(void *context, int earlier_calls) {
  (void)context;
  usleep(1000);
  return earlier_calls < 500;
}

CASE(IN_BOTH_MODES, "the program's own busy handler is not starved by a crowd") {
  for (int at_load = 0; at_load <= FOREVER; at_load += FOREVER) {
    struct worker *crowd[CROWD];
    sqlite3 *db = open_gated(at_load);
    sqlite3_busy_handler(db, keep_trying, NULL);
    run(db, "DELETE FROM rows");
    served = false;
    for (int each = 0; each < CROWD; each++) crowd[each] = start(prepare(THREAD, crowd_in, 3000));
    for (int rows = 0; rows < 5; rows++) {
      await_waiters(CROWD - 1);
      run(db, INSERT);
    }
    served = true;
    for (int each = 0; each < CROWD; each++) join(crowd[each]);
    finish(db, 5);
  }
}

CASE(IN_BOTH_MODES, "an interrupted waiter writes nothing, and leaves the queue") {
  sqlite3 *db = open_gated(0);
  subject = open_gated(FOREVER);
  run(db, "BEGIN IMMEDIATE");
  struct worker *writer = start(prepare(THREAD, insert_as_subject, SQLITE_INTERRUPT));
  await_waiters(1);
  sqlite3_interrupt(subject);
  // An older SQLite does not tell an extension of an interrupt. The wait goes on, as it does in stock.
  if (sqlite3_libversion_number() < 3041000) run(db, "COMMIT; BEGIN");
  join(writer);
  run(db, "COMMIT");
  check_others_get(SQLITE_OK);
  run(subject, INSERT);
  sqlite3_close(subject);
  finish(db, 2);
}

static void write_without_end(int result) {
  EQUAL(attempt(subject,
                "WITH RECURSIVE c(x) AS (VALUES (1) UNION ALL SELECT x + 1 FROM c) "
                "INSERT INTO rows SELECT x FROM c WHERE x < 3"),
        result);
}

static int note_writing(void *writing) {
  if (sqlite3_txn_state(subject, "main") == SQLITE_TXN_WRITE) *(atomic_bool *)writing = true;
  return 0;
}

CASE(IN_BOTH_MODES, "an interrupted holder rolls back, and the waiter is served") {
  atomic_bool writing = false;
  subject = open_gated(FOREVER);
  sqlite3_progress_handler(subject, 100, note_writing, &writing);
  struct worker *holder = start(prepare(THREAD, write_without_end, SQLITE_INTERRUPT));
  while (!writing) usleep(500);
  struct worker *writer = queue_a_writer();
  sqlite3_interrupt(subject);
  join(holder);
  join(writer);
  finish(subject, 1);
}
