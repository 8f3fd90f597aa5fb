#include "summary.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../extension/report.h"
#include "../extension/settings.h"
#include "../queue/layout.h"

#define LONG_WAIT (100 * MS)

enum { MAX_TALLIES = 4096, DATABASE_BYTES = 1024 };

struct tally {
  uint32_t level;
  uint32_t in_wal;
  uint64_t turns;
  uint64_t empty_turns;
  uint64_t needless_turns;
  int64_t timeouts;
  micros worst_wait;
  char command[COMMAND_BYTES];
  char database[DATABASE_BYTES];
};

// All zeros is an empty summary. Only one run ever sees it, so it has no version.
struct tallies {
  uint32_t is_full;
  // A hash table. A key is a hash of the file, the command and the level.
  uint64_t keys[MAX_TALLIES];
  struct tally each[MAX_TALLIES];
};

static struct tallies *tallies;

static void map_tallies(void) {
  int descriptor = open(setting("FAIRGATE_SUMMARY"), O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
  if (descriptor < 0) return;
  struct stat file;
  bool fits = fstat(descriptor, &file) == 0 && S_ISREG(file.st_mode) && file.st_size == sizeof *tallies;
  void *address =
      fits ? mmap(NULL, sizeof *tallies, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0) : MAP_FAILED;
  if (address != MAP_FAILED) tallies = address;
  close(descriptor);
}

// The room is taken now, since a write to a mapped hole on a full disk would kill the program.
int fairgate_begin_summary(void) {
  int descriptor = open(setting("FAIRGATE_SUMMARY"), O_RDWR | O_CLOEXEC);
  if (descriptor < 0) return errno;
#ifdef __linux__
  int error = posix_fallocate(descriptor, 0, sizeof *tallies);
#else
  int error = ftruncate(descriptor, sizeof *tallies) == 0 ? 0 : errno;
#endif
  if (error && ftruncate(descriptor, 0) != 0) error = errno;
  close(descriptor);
  return error;
}

static bool has_tallies(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, map_tallies);
  return tallies;
}

struct tally *tally_of(const char *database, const char *command, enum level level) {
  if (!has_tallies()) return NULL;
  uint64_t key = ((uint64_t)hash_of(database) << 32 | (hash_of(command) + level)) | (uint64_t)1 << 63;
  for (uint32_t tried = 0; tried < MAX_TALLIES; tried++) {
    uint32_t at = (scramble(key) + tried) % MAX_TALLIES;
    struct tally *tally = &tallies->each[at];
    if (SWAP(tallies->keys[at], 0, key)) {
      tally->level = level;
      (void)snprintf(tally->command, sizeof tally->command, "%s", command);
      (void)snprintf(tally->database, sizeof tally->database, "%s", database);
    }
    if (LOAD(tallies->keys[at]) == key) return tally;
  }
  STORE(tallies->is_full, true);
  return NULL;
}

static void note_wait(struct tally *tally, micros waited) {
  for (micros worst = LOAD(tally->worst_wait); waited > worst; worst = LOAD(tally->worst_wait)) {
    SWAP(tally->worst_wait, worst, waited);
  }
}

void tally_turn(struct tally *tally, micros waited, bool in_wal) {
  if (!tally) return;
  ADD(tally->turns, 1);
  if (in_wal && !LOAD(tally->in_wal)) STORE(tally->in_wal, true);
  note_wait(tally, waited);
}

void tally_empty_turn(struct tally *tally, bool needless) {
  if (!tally) return;
  ADD(tally->empty_turns, 1);
  ADD(tally->needless_turns, needless);
}

void tally_refusal(struct tally *tally, micros waited) {
  if (!tally) return;
  ADD(tally->timeouts, 1);
  note_wait(tally, waited);
}

void tally_retry(struct tally *tally) {
  if (tally) ADD(tally->timeouts, -1);
}

static int by_file(const void *left, const void *right) {
  const struct tally *a = left;
  const struct tally *b = right;
  int order = strcmp(a->database, b->database);
  if (!order) order = strcmp(a->command, b->command);
  return order ? order : (int)b->level - (int)a->level;
}

static void print_row(const struct tally *tally, int width) {
  char wait[32];
  char share[16] = "?";
  if (tally->level == NO_LEVEL) {
    (void)fprintf(stderr, "  %-*s  none\n", width, tally->command);
    return;
  }
  if (tally->level == FULL_LEVEL) {
    (void)snprintf(share, sizeof share, "%" PRIu64 "%%", 100 * tally->empty_turns / later(tally->turns, 1));
  }
  (void)fprintf(stderr, "  %-*s  %-5s  %9" PRIu64 "  %10s  %8" PRId64 "  %13s\n", width, tally->command,
                tally->level == FULL_LEVEL ? "full" : "order", tally->turns,
                duration_of(tally->worst_wait, wait), tally->timeouts, share);
}

static void print_file(const struct tally *first, const struct tally *end) {
  struct tally all = {0};
  bool times_out[FULL_LEVEL + 1] = {false};
  int width = sizeof "program" - 1;
  for (const struct tally *tally = first; tally < end; tally++) {
    width = (int)later((micros)width, strlen(tally->command));
    all.turns += tally->turns;
    all.needless_turns += tally->needless_turns;
    all.in_wal |= tally->in_wal;
    all.worst_wait = later(all.worst_wait, tally->worst_wait);
    times_out[tally->level % (FULL_LEVEL + 1)] |= tally->timeouts > 0;
  }
  (void)fprintf(stderr, "fairgate: %s\n  %-*s  level      turns  worst wait  timeouts  wrote nothing\n",
                first->database, width, "program");
  for (const struct tally *tally = first; tally < end; tally++) print_row(tally, width);
  if (all.needless_turns * 4 > all.turns) {
    (void)fputs("  Transactions that only read took turns. With --begin deferred they would not.\n", stderr);
  }
  if (times_out[FULL_LEVEL])
    (void)fputs("  Some writes failed as busy. --timeout-ms N lets them wait longer.\n", stderr);
  if (times_out[ORDER_LEVEL]) {
    (void)fputs(
        "  At the order level, a write waits only if the program sets a busy timeout, which --timeout-ms N\n"
        "  lengthens. A transaction that reads and then writes needs BEGIN IMMEDIATE.\n",
        stderr);
  }
  if (all.turns && !all.in_wal && all.worst_wait > LONG_WAIT) {
    (void)fputs(
        "  The file is not in WAL mode, where commits would share fsyncs: PRAGMA journal_mode = WAL\n",
        stderr);
  }
}

void fairgate_print_summary(void) {
  struct tally *found = has_tallies() ? calloc(MAX_TALLIES, sizeof *found) : NULL;
  size_t count = 0;
  for (size_t at = 0; found && at < MAX_TALLIES; at++) {
    if (!tallies->keys[at] || !tallies->each[at].database[0]) continue;
    struct tally *tally = memcpy(&found[count++], &tallies->each[at], sizeof *tally);
    tally->command[COMMAND_BYTES - 1] = tally->database[DATABASE_BYTES - 1] = 0;
    make_printable(tally->command);
    make_printable(tally->database);
  }
  if (count) qsort(found, count, sizeof *found, by_file);
  for (size_t first = 0, end = 0; first < count; first = end) {
    while (end < count && strcmp(found[end].database, found[first].database) == 0) end++;
    print_file(found + first, found + end);
  }
  if (!count) (void)fputs("fairgate: no program took a turn on a SQLite file.\n", stderr);
  if (found && tallies->is_full) {
    (void)fprintf(stderr, "fairgate: the summary has room for %d rows, and more were left out.\n",
                  MAX_TALLIES);
  }
  free(found);
}
