// Threads, processes, containers and users in one queue.
#include <grp.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cases.h"

enum { WRITERS = 6, TRIES = 5, INCREMENTS = 25, FIRST_USER = 61000, GROUP = 61999 };

static bool is_served_in_order(enum kind kind, void (*job)(int)) {
  struct worker *writers[WRITERS];
  for (int each = 0; each < WRITERS; each++) writers[each] = prepare(kind, job, each);
  sqlite3 *db = open_gated(FOREVER);
  run(db, "BEGIN IMMEDIATE; DELETE FROM rows");
  for (unsigned each = 0; each < WRITERS; each++) {
    start(writers[each]);
    await_waiters(each + 1);
  }
  run(db, "COMMIT");
  for (int each = 0; each < WRITERS; each++) join(writers[each]);
  bool in_order = answers(db, "SELECT group_concat(n, '') FROM rows", "012345");
  finish(db, WRITERS);
  return in_order;
}

// A waiter that a busy machine does not run in time is rightly passed over. Luck gives the order once in 720.
static void check_order(enum kind kind, void (*job)(int)) {
  for (int tries = 1; !is_served_in_order(kind, job); tries++) CHECK(tries < TRIES);
}

CASE(IN_BOTH_MODES, "threads write in the order in which they came") { check_order(THREAD, insert); }

CASE(IN_BOTH_MODES, "processes write in the order in which they came") { check_order(PROCESS, insert); }

static void insert_as_pid_1(int value) {
  EQUAL(getpid(), 1);
  insert(value);
}

CASE(AS_ROOT, "processes that are each pid 1 of a namespace write in order") {
  check_order(CONTAINER, insert_as_pid_1);
}

static void die_with_a_waiter(int ready) {
  run(open_gated(FOREVER), "PRAGMA fairgate_hold; BEGIN; INSERT INTO rows VALUES (-1)");
  EQUAL(write(ready, "!", 1), 1);
  await_waiters(1);
  _exit(0);
}

CASE(AS_ROOT, "a holder's death is seen from another namespace, where its pid is still alive") {
  int ready[2];
  EQUAL(pipe(ready), 0);
  struct worker *holder = start(prepare(CONTAINER, die_with_a_waiter, ready[1]));
  EQUAL(read(ready[0], &(char){0}, 1), 1);
  join(start(prepare(CONTAINER, insert_as_pid_1, 1)));
  join(holder);
  finish(open_gated(0), 1);
}

static void insert_as_user(int value) {
  // The library may be where only root can read it.
  sqlite3_close(load(open_stock(":memory:", 0, 0)));
  EQUAL(setgroups(1, &(gid_t){GROUP}), 0);
  EQUAL(setgid((gid_t)(FIRST_USER + value)), 0);
  EQUAL(setuid((uid_t)(FIRST_USER + value)), 0);
  alarm(50);
  umask(077);
  insert(value);
}

CASE(AS_ROOT, "users who share a group-writable file share the queue that one of them made") {
  struct stat queue;
  EQUAL(chown(".", 0, GROUP) | chmod(".", 0770), 0);
  EQUAL(chown(DATABASE, FIRST_USER + WRITERS, GROUP) | chmod(DATABASE, 0660), 0);
  check_order(PROCESS, insert_as_user);
  EQUAL(stat(QUEUE, &queue), 0);
  EQUAL(queue.st_gid, GROUP);
  EQUAL(queue.st_mode & 0777, 0660);
}

CASE(AS_ROOT, "a queue that root makes belongs to the database's owner") {
  struct stat queue;
  EQUAL(chown(DATABASE, FIRST_USER, GROUP) | chmod(DATABASE, 0600), 0);
  sqlite3 *db = open_gated(0);
  run(db, "PRAGMA fairgate_hold");
  EQUAL(stat(QUEUE, &queue), 0);
  EQUAL(queue.st_uid, FIRST_USER);
  EQUAL(queue.st_mode & 0777, 0600);
  finish(db, 0);
}

static void increment(int times) {
  sqlite3 *db = open_gated(FOREVER);
  for (int done = 0; done < times; done++) {
    char sql[64];
    run(db, "BEGIN");
    (void)snprintf(sql, sizeof sql, "INSERT INTO rows VALUES (%d); COMMIT",
                   (int)number(db, "SELECT count(*) FROM rows"));
    run(db, sql);
  }
  sqlite3_close(db);
}

CASE(IN_BOTH_MODES, "threads and processes that read and then write never fail, and lose no update") {
  struct worker *writers[WRITERS];
  for (int each = 0; each < WRITERS; each++) {
    writers[each] = prepare(each < WRITERS / 2 ? PROCESS : THREAD, increment, INCREMENTS);
  }
  for (int each = 0; each < WRITERS; each++) start(writers[each]);
  for (int each = 0; each < WRITERS; each++) join(writers[each]);
  sqlite3 *db = open_gated(0);
  EQUAL(number(db, "SELECT count(DISTINCT n) FROM rows"), (int64_t)WRITERS * INCREMENTS);
  finish(db, (int64_t)WRITERS * INCREMENTS);
}
