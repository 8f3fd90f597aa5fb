// The first process to come to a file with no schema is its creator. Others wait before their first read,
// until the creator has left the schema alone for a moment, or has exited, or their timeout has passed.
//
// A lone program must leave no file behind, and closing a descriptor of the database would drop SQLite's
// locks. So a creator shows itself by a read lock on the folder. Where that lock starts says which file and
// which pid, and its length says when the schema last changed. The time is on the creator's own clock, which
// stands still while it waits for a processor, as it will in a crowd that is starting.
#include "startup.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../extension/busy.h"
#include "../extension/settings.h"
#include "processes.h"

#ifdef F_OFD_SETLK
#define QUIET_FOR (1000 * MS)
#define LOOK_EVERY (20 * MS)
#define TICK (16 * MS)

enum {
  TICKS = 1 << 20,
  PID_SHIFT = 21,
  FILE_SHIFT = PID_SHIFT + 22,
  FILE_KEYS = 1 << 19,
  // A creator that creates nothing has a successor, and so does one whose file is deleted and made again.
  GENERATIONS = 4,
  MAX_CREATIONS = 8,
  SCHEMA_COOKIE_OFFSET = 40,
};

struct creation {
  pid_t pid;
  uint32_t file;
  int folder;
  uint32_t cookie;
  ino_t folder_inode;
  off_t start;
  micros changed_at;
};

// The newest of this process. The list's lock guards them.
static struct creation creations[MAX_CREATIONS];

static off_t tick_of(pid_t pid) { return (off_t)((clock_now() - time_denied_processor(pid)) / TICK % TICKS); }

static bool set_lock(int folder, short type, off_t start, off_t length) {
  struct flock range = {.l_type = type, .l_whence = SEEK_SET, .l_start = start, .l_len = length};
  return fcntl(folder, F_OFD_SETLK, &range) == 0;
}

static bool stamp(int folder, off_t start) {
  off_t length = 1 + tick_of(getpid());
  return set_lock(folder, F_RDLCK, start, length) && set_lock(folder, F_UNLCK, start + length, TICKS);
}

// The program may have closed the descriptor, and opened something else under its number.
static bool is_open(const struct creation *creation) {
  struct stat folder;
  return creation->pid && fstat(creation->folder, &folder) == 0 && S_ISDIR(folder.st_mode) &&
         folder.st_ino == creation->folder_inode;
}

static void forget(struct creation *creation) {
  if (is_open(creation)) close(creation->folder);
  *creation = (struct creation){0};
}

static void remember(struct creation creation) {
  struct creation *oldest = creations;
  connections_lock();
  for (struct creation *each = creations; each < creations + MAX_CREATIONS; each++) {
    if (each->changed_at < oldest->changed_at) oldest = each;
  }
  forget(oldest);
  *oldest = creation;
  connections_unlock();
}

// The record that this process is creating that file, or NULL. Hold the list's lock.
static struct creation *creation_of(uint32_t file) {
  struct creation *found = NULL;
  for (struct creation *each = creations; each < creations + MAX_CREATIONS; each++) {
    if (each->pid && (each->pid != getpid() || clock_now() - each->changed_at > DEFAULT_TIMEOUT))
      forget(each);
    if (each->pid && each->file == file) found = each;
  }
  return found;
}

void startup_note_header(struct connection *connection, const unsigned char *header) {
  uint32_t cookie = 0;
  memcpy(&cookie, header + SCHEMA_COOKIE_OFFSET, sizeof cookie);
  connections_lock();
  struct creation *creation = creation_of(hash_of(connection->member.database));
  connection->is_creator = creation;
  if (creation && creation->cookie != cookie && is_open(creation)) {
    creation->cookie = cookie;
    creation->changed_at = clock_now();
    stamp(creation->folder, creation->start);
  }
  connections_unlock();
}

static bool has_no_schema(struct connection *connection) {
  uint32_t cookie = 0;
  char path[PATH_MAX];
  struct stat wal;
  // A short read gives zeros.
  connection->real->read(connection->file, &cookie, sizeof cookie, SCHEMA_COOKIE_OFFSET);
  if (cookie) return false;
  (void)snprintf(path, sizeof path, "%s-wal", connection->member.database);
  return stat(path, &wal) != 0 || wal.st_size == 0;
}

enum creator { NO_CREATOR, AT_WORK, FINISHED };

static enum creator find_creator(int folder, off_t first) {
  struct flock range = {
      .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = first, .l_len = (off_t)1 << FILE_SHIFT};
  if (fcntl(folder, F_OFD_GETLK, &range) != 0 || range.l_start < first) return FINISHED;
  if (range.l_type == F_UNLCK) return NO_CREATOR;
  pid_t pid = (pid_t)((range.l_start - first) >> PID_SHIFT);
  // A program that starts workers has made ready for them.
  if (is_ancestor(pid)) return FINISHED;
  off_t quiet_ticks = (tick_of(pid) - (range.l_len - 1) + TICKS + TICKS / 2) % TICKS - TICKS / 2;
  return llabs(quiet_ticks) < (off_t)(QUIET_FOR / TICK) ? AT_WORK : FINISHED;
}

// Read locks keep nobody out. So of two that claim at once, both see the other, or one is in time to.
static bool claim(struct connection *connection, int folder, off_t first) {
  off_t start = first + ((off_t)getpid() << PID_SHIFT);
  struct stat status;
  if (stamp(folder, start) && find_creator(folder, first) == NO_CREATOR && fstat(folder, &status) == 0) {
    uint32_t file = hash_of(connection->member.database);
    remember((struct creation){getpid(), file, folder, 0, status.st_ino, start, clock_now()});
    return true;
  }
  set_lock(folder, F_UNLCK, 0, 0);
  return false;
}

// True if the connection's process is now the creator, and has kept the descriptor.
static bool wait_or_create(struct connection *connection, int folder, const char *name) {
  micros timeout =
      connection->timeout_ms == UNKNOWN_TIMEOUT ? USUAL_TIMEOUT : (micros)connection->timeout_ms * MS;
  micros deadline = clock_now() + timeout;
  for (unsigned generation = 0; generation < GENERATIONS;) {
    off_t first = (off_t)((hash_of(name) + generation) % FILE_KEYS) << FILE_SHIFT;
    enum creator creator = find_creator(folder, first);
    bool may_create = creator == NO_CREATOR && !(connection->options & NO_TURNS) && has_no_schema(connection);
    if (may_create && claim(connection, folder, first)) return true;
    micros now = clock_now();
    if (creator != AT_WORK && !may_create) {
      generation++;
    } else if (now >= deadline ||
               !pause_for(earlier(may_create ? unique_number() % MS : LOOK_EVERY, deadline - now))) {
      break;
    }
  }
  return false;
}

void startup_arrive(struct connection *connection) {
  if (!is_under_run() || setting_is_off("FAIRGATE_STARTUP_WAIT")) return;
  const char *database = connection->member.database;
  const char *name = strrchr(database, '/');
  connections_lock();
  struct creation *own = creation_of(hash_of(database));
  connection->is_creator = own;
  connections_unlock();
  if (own || !name) return;
  char path[PATH_MAX];
  (void)snprintf(path, sizeof path, "%.*s/", (int)(name - database), database);
  int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return;
  connection->is_creator = folder > STDERR_FILENO && wait_or_create(connection, folder, name);
  if (!connection->is_creator) close(folder);
}
#else
void startup_arrive(struct connection *connection) { (void)connection; }
void startup_note_header(struct connection *connection, const unsigned char *header) {
  (void)connection, (void)header;
}
#endif
