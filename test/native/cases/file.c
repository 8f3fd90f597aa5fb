// The queue's file: what is put in it, and what is done when something else has its name.
#include <fcntl.h>
#include <stdatomic.h>
#include <stddef.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../../../native/queue/layout.h"
#include "cases.h"

#define PRECIOUS "somebody's data"

static char bytes[sizeof(struct shared)];

static size_t read_file(const char *name) {
  int descriptor = open(name, O_RDONLY | O_CLOEXEC);
  ssize_t length = read(descriptor, bytes, sizeof bytes);
  CHECK(length >= 0);
  close(descriptor);
  return (size_t)length;
}

static void write_file(const char *name, const char *text) {
  int descriptor = open(name, O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
  CHECK(write(descriptor, text, strlen(text)) >= 0);
  close(descriptor);
}

static bool holds_only(const char *name, const char *text) {
  return read_file(name) == strlen(text) && memcmp(bytes, text, strlen(text)) == 0;
}

// Two writers collide, and the second says once why it has no queue.
static void check_writes_with_no_queue(void) {
  int own_stderr = dup(STDERR_FILENO);
  int warnings[2];
  char warning[2048] = "";
  EQUAL(pipe(warnings), 0);
  sqlite3 *db = open_gated(FOREVER);
  run(db, "BEGIN IMMEDIATE");
  dup2(warnings[1], STDERR_FILENO);
  struct worker *writer = start(prepare(THREAD, insert, 1));
  CHECK(read(warnings[0], warning, sizeof warning - 1) > 0);
  dup2(own_stderr, STDERR_FILENO);
  if (!strstr(warning, QUEUE " cannot be used")) fail(__FILE__, __LINE__, "a warning", warning);
  run(db, "INSERT INTO rows VALUES (0); COMMIT");
  join(writer);
  finish(db, 2);
}

CASE(ONCE, "a file that has the queue's name is not overwritten") {
  write_file(QUEUE, PRECIOUS);
  check_writes_with_no_queue();
  CHECK(holds_only(QUEUE, PRECIOUS));
}

CASE(ONCE, "the queue of a later version is not overwritten") {
  write_file(QUEUE, "fairgate queue 2");
  EQUAL(truncate(QUEUE, sizeof bytes), 0);
  check_writes_with_no_queue();
  CHECK(read_file(QUEUE) && strcmp(bytes, "fairgate queue 2") == 0);
}

CASE(ONCE, "a symbolic link that has the queue's name is not followed") {
  write_file("target", "");
  EQUAL(symlink("target", QUEUE), 0);
  check_writes_with_no_queue();
  CHECK(holds_only("target", ""));
}

CASE(ONCE, "a dangling link that has the queue's name makes no file") {
  EQUAL(symlink("target", QUEUE), 0);
  check_writes_with_no_queue();
  CHECK(access("target", F_OK) != 0);
}

CASE(ONCE, "a hard link that has the queue's name is not written") {
  write_file("target", "");
  EQUAL(link("target", QUEUE), 0);
  check_writes_with_no_queue();
  CHECK(holds_only("target", ""));
}

CASE(ONCE, "a folder that has the queue's name is left as it is") {
  EQUAL(mkdir(QUEUE, 0755), 0);
  check_writes_with_no_queue();
  EQUAL(rmdir(QUEUE), 0);
}

CASE(ONCE, "a named pipe that has the queue's name blocks nobody") {
  EQUAL(mkfifo(QUEUE, 0644), 0);
  check_writes_with_no_queue();
}

CASE(ONCE, "the holder's SQL is stored and shown with no literals or comments") {
  static const char *const shown[][2] = {
      {"-- the user's hunter2\nINSERT INTO rows VALUES ('hunter2')", "INSERT INTO rows VALUES ('…')"},
      {"INSERT /* it's hunter2 */ INTO rows VALUES ('it''s hunter2')", "INSERT INTO rows VALUES ('…')"},
      {"UPDATE \"rows\" SET n = \"hunter2\" WHERE n = 12", "UPDATE \"rows\" SET n = '…' WHERE n = 12"},
      {"INSERT INTO [rows] VALUES (4111111111111111)", "INSERT INTO [rows] VALUES (…)"},
      {"DELETE FROM rows WHERE n = x'68756e' /* hunter2", "DELETE FROM rows WHERE n = x'…'"},
  };
  sqlite3 *db = open_gated(0);
  run(db, "PRAGMA fairgate_hold");
  for (size_t at = 0; at < sizeof shown / sizeof *shown; at++) {
    run(db, shown[at][0]);
    const char *sql = strstr(explanation(), "last running: ");
    if (!sql || strcmp(strchr(sql, ':') + 2, shown[at][1]) != 0)
      fail(__FILE__, __LINE__, shown[at][1], explanation());
    CHECK(!memmem(bytes, read_file(QUEUE), "hunter2", strlen("hunter2")));
  }
  finish(db, 3);
}

enum { WRITERS = 4, WRITES = 40 };
static atomic_int still_writing = WRITERS;

static void write_many(int writes) {
  sqlite3 *db = open_gated(FOREVER);
  for (int done = 0; done < writes; done++) run(db, "INSERT INTO rows VALUES (1)");
  sqlite3_close(db);
  still_writing--;
}

CASE(IN_BOTH_MODES, "no write fails while the queue's file is scribbled on, cut short and deleted") {
  struct worker *writers[WRITERS];
  for (int each = 0; each < WRITERS; each++) writers[each] = start(prepare(THREAD, write_many, WRITES));
  for (uint32_t round = 0; still_writing; round++) {
    int descriptor = open(QUEUE, O_WRONLY | O_CLOEXEC);
    for (size_t at = 0; at < sizeof bytes; at++) bytes[at] = (char)scramble((uint64_t)round << 32 | at);
    if (descriptor >= 0 && round % 4 < 2) CHECK(write(descriptor, bytes, sizeof bytes) > 0);
    if (descriptor >= 0 && round % 4 == 2) EQUAL(ftruncate(descriptor, 0), 0);
    if (round % 4 == 3) unlink(QUEUE);
    if (descriptor >= 0) close(descriptor);
    usleep(2000);
  }
  for (int each = 0; each < WRITERS; each++) join(writers[each]);
  finish(open_gated(FOREVER), (int64_t)WRITERS * WRITES);
}

CASE(ONCE, "a limit on the size of files that leaves no room for the queue kills nobody") {
  struct rlimit limit = {sizeof(struct shared) - 1, sizeof(struct shared) - 1};
  EQUAL(setrlimit(RLIMIT_FSIZE, &limit), 0);
  check_writes_with_no_queue();
}

// Touching a hole on a full disk raises SIGBUS, which a thread may have blocked.
CASE(ONCE, "the queue has all its room on the disk, even if it was a sparse copy") {
  struct stat file;
  write_file(QUEUE, QUEUE_MAGIC);
  EQUAL(truncate(QUEUE, sizeof bytes), 0);
  sqlite3 *db = open_gated(0);
  run(db, "PRAGMA fairgate_hold");
  EQUAL(stat(QUEUE, &file), 0);
  CHECK(file.st_blocks * 512 >= file.st_size);
  finish(db, 0);
}
