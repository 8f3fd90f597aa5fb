#include "holder.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "../preload/calls.h"
#include "../run/processes.h"

enum { MAX_PATH_BYTES = 4200, LOCKS_PAGE_BYTES = 4096, LOCKS_PAGES = 32 };

static char command_of_self[COMMAND_BYTES];
static void read_own_command(void) { read_command(0, command_of_self); }

const char *own_command(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, read_own_command);
  return command_of_self;
}

void holder_set(struct shared *shared, uint32_t pid, const char *command, uint32_t loop, micros since) {
  struct holder *holder = &shared->holder;
  size_t length = strnlen(command, COMMAND_BYTES - 1);
  holder->since = since;
  holder->pid = pid;
  STORE(holder->loop, loop);
  memcpy(holder->command, command, length);
  holder->command[length] = 0;
}

void holder_set_self(struct member *member, micros now, const char *sql) {
  holder_set(member->shared, member->pid, own_command(), 0, now);
  holder_set_sql(member->shared, sql);
}

// A line is like "7: POSIX  ADVISORY  WRITE 4182 08:01:1312 120 120". Overlays and Btrfs give another device
// number here than to stat, so only the inode is compared.
static uint32_t pid_locking(char *line, const char *suffix, const char *database, long long byte) {
  char *at = strstr(line, ": POSIX  ADVISORY  WRITE ");
  if (!at) return 0;
  long pid = strtol(at + sizeof ": POSIX  ADVISORY  WRITE " - 1, &at, 10);
  at = strrchr(at, ':');
  if (!at || pid <= 0) return 0;
  unsigned long long inode = strtoull(at + 1, &at, 10);
  long long first = strtoll(at, &at, 10);
  if (byte < first || byte > strtoll(at, NULL, 10)) return 0;
  char path[MAX_PATH_BYTES];
  struct stat file;
  (void)snprintf(path, sizeof path, "%s%s", database, suffix);
  return stat(path, &file) == 0 && file.st_ino == inode ? (uint32_t)pid : 0;
}

// The list comes a page at a time, and a line is missed if one before it goes between two pages. So a list of
// several pages is read again: once if it is long, and otherwise until LOCKS_PAGES have been read.
bool find_lock_holder(const char *database, struct holder *holder) {
  char line[256];
  char page[LOCKS_PAGE_BYTES];
  *holder = (struct holder){0};
  size_t bytes = 0;
  for (size_t tries = 0; !holder->pid && (tries < 2 || bytes < LOCKS_PAGES * sizeof page); tries++) {
    FILE *locks = fopen("/proc/locks", "re");
    if (!locks) break;
    (void)setvbuf(locks, page, _IOFBF, sizeof page);
    while (!holder->pid && fgets(line, sizeof line, locks)) {
      bytes += strlen(line);
      holder->pid = pid_locking(line, "-shm", database, WAL_WRITE_BYTE);
      if (!holder->pid) holder->pid = pid_locking(line, "", database, RESERVED_BYTE);
    }
    (void)fclose(locks);
    if (bytes < (tries + 1) * (sizeof page - sizeof line)) break;
  }
  if (!holder->pid) return false;
  read_command((pid_t)holder->pid, holder->command);
  return true;
}
