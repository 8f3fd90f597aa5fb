// Tests of the library as a C program meets it. Each runs in a process of its own, in an empty folder.
#pragma once
#include <pthread.h>
#include <sqlite3.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#define DATABASE "test.db"
#define QUEUE "test.db-queue"

// Longer than a test may run, so that a wait which should end by itself cannot pass by timing out.
enum { FOREVER = 600000 };

enum needs { ONCE, IN_BOTH_MODES, AS_ROOT };

// main.c
void add_case(const char *name, enum needs needs, void (*body)(void));
#define CASE(needs, name) CASE_AT(needs, name, __COUNTER__)
#define CASE_AT(needs, name, number) NUMBERED_CASE(needs, name, number)
#define NUMBERED_CASE(needs, name, number)                                                              \
  static void case_##number(void);                                                                      \
  __attribute__((constructor)) static void add_##number(void) { add_case(name, needs, case_##number); } \
  static void case_##number(void)

_Noreturn void fail(const char *file, int line, const char *what, const char *found);
void check_equal(const char *file, int line, const char *what, int64_t found, int64_t wanted);
#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition, "false"))
#define EQUAL(found, wanted) check_equal(__FILE__, __LINE__, #found " == " #wanted, found, wanted)

extern const char *library;
// The mode of the database, which starts with an empty table `rows (n)`.
extern bool in_wal;

// database.c
void create_database(void);
sqlite3 *open_stock(const char *name, int flags, int timeout_ms);
sqlite3 *load(sqlite3 *db);
sqlite3 *open_gated(int timeout_ms);
int attempt(sqlite3 *db, const char *sql);
void run(sqlite3 *db, const char *sql);
int64_t number(sqlite3 *db, const char *sql);
bool answers(sqlite3 *db, const char *sql, const char *wanted);
// Checks the file's integrity and its number of rows, and closes.
void finish(sqlite3 *db, int64_t rows);
void await_waiters(unsigned count);
// Who is in a writer's way, in the library's words. It is good until the next call.
const char *explanation(void);
int64_t milliseconds(void);

// workers.c
// A child shares what SQLite knows of its parent's locks, so processes are made before any file is open.
enum kind { THREAD, PROCESS, CONTAINER };
struct worker {
  enum kind kind;
  void (*job)(int);
  int argument;
  int gun[2];
  pthread_t thread;
  pid_t pid;
};
struct worker *prepare(enum kind kind, void (*job)(int), int argument);
struct worker *start(struct worker *worker);
void join(struct worker *worker);

// Jobs. The first inserts its argument. The second expects that result of an insert that does not wait.
void insert(int value);
void insert_at_once(int result);
// Another thread's insert, with no wait, has that result.
void check_others_get(int result);
// Starts a thread's insert, and returns once that is in the queue.
struct worker *queue_a_writer(void);
