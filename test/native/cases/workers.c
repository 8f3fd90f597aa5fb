#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cases.h"

static void *work(void *context) {
  struct worker *worker = context;
  char shot = 0;
  EQUAL(read(worker->gun[0], &shot, 1), 1);
  worker->job(worker->argument);
  return NULL;
}

static void await_success(pid_t pid) {
  int status = -1;
  waitpid(pid, &status, 0);
  EQUAL(status, 0);
}

static pid_t fork_for_life(void) {
  pid_t pid = fork();
  CHECK(pid >= 0);
  if (pid == 0) prctl(PR_SET_PDEATHSIG, SIGKILL);
  return pid;
}

// Returns in a process whose pid is 1.
static void enter_container(void) {
  EQUAL(unshare(CLONE_NEWPID), 0);
  pid_t first = fork_for_life();
  if (first == 0) return;
  await_success(first);
  _exit(0);
}

struct worker *prepare(enum kind kind, void (*job)(int), int argument) {
  struct worker *worker = malloc(sizeof *worker);
  CHECK(worker);
  *worker = (struct worker){.kind = kind, .job = job, .argument = argument};
  EQUAL(pipe(worker->gun), 0);
  if (kind == THREAD) {
    EQUAL(pthread_create(&worker->thread, NULL, work, worker), 0);
    return worker;
  }
  worker->pid = fork_for_life();
  if (worker->pid > 0) return worker;
  if (kind == CONTAINER) enter_container();
  work(worker);
  _exit(0);
}

struct worker *start(struct worker *worker) {
  EQUAL(write(worker->gun[1], "!", 1), 1);
  return worker;
}

void join(struct worker *worker) {
  if (worker->kind == THREAD) {
    pthread_join(worker->thread, NULL);
  } else {
    await_success(worker->pid);
  }
  close(worker->gun[0]);
  close(worker->gun[1]);
  free(worker);
}

void insert(int value) {
  char sql[64];
  (void)snprintf(sql, sizeof sql, "INSERT INTO rows VALUES (%d)", value);
  sqlite3 *db = open_gated(FOREVER);
  run(db, sql);
  EQUAL(sqlite3_close(db), SQLITE_OK);
}

void insert_at_once(int result) {
  sqlite3 *db = open_gated(0);
  EQUAL(attempt(db, "INSERT INTO rows VALUES (0)"), result);
  EQUAL(sqlite3_close(db), SQLITE_OK);
}

void check_others_get(int result) { join(start(prepare(THREAD, insert_at_once, result))); }

struct worker *queue_a_writer(void) {
  struct worker *writer = start(prepare(THREAD, insert, 0));
  await_waiters(1);
  return writer;
}
