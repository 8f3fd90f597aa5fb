#include "holder.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

// The bytes that a writer locks, by SQLite's file format: in the WAL's index, or else in the database.
enum { WAL_WRITE_BYTE = 120, RESERVED_BYTE = 0x40000001, MAX_PATH_BYTES = 4200, ARGUMENT_BYTES = 2048 };

static const char *base_name(const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? slash + 1 : path;
}

static bool is_script(const char *word) {
  static const char *const endings[] = {".js", ".cjs", ".mjs", ".ts", ".cts", ".mts",
                                        ".py", ".rb",  ".php", ".pl", ".sh",  ".jar"};
  const char *ending = strrchr(word, '.');
  if (!ending || strpbrk(word, " \t\n=:@'\"(")) return false;
  for (size_t at = 0; at < sizeof endings / sizeof *endings; at++) {
    if (strcmp(ending, endings[at]) == 0) return true;
  }
  return false;
}

// The program's name and its script's. Its other arguments may hold secrets.
static void read_command(const char *process, char command[COMMAND_BYTES]) {
  char words[ARGUMENT_BYTES] = "";
  char path[64];
  (void)snprintf(path, sizeof path, "/proc/%s/cmdline", process);
  int descriptor = open(path, O_RDONLY | O_CLOEXEC);
  ssize_t length = descriptor < 0 ? 0 : read(descriptor, words, sizeof words - 1);
  if (descriptor >= 0) close(descriptor);
  const char *script = words + strlen(words);
  while (script < words + length && !is_script(script)) script += strlen(script) + 1;
  // A process that sets its own title has it all in the first word.
  words[strcspn(words, " ")] = 0;
  bool found = script < words + length;
  (void)snprintf(command, COMMAND_BYTES, "%.40s%s%.60s", *words ? base_name(words) : "a program",
                 found ? " " : "", found ? base_name(script) : "");
}

static char own_command[COMMAND_BYTES];
static void read_own_command(void) { read_command("self", own_command); }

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
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, read_own_command);
  holder_set(member->shared, member->pid, own_command, 0, now);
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

bool find_lock_holder(const char *database, struct holder *holder) {
  FILE *locks = fopen("/proc/locks", "re");
  char line[256];
  *holder = (struct holder){0};
  while (locks && !holder->pid && fgets(line, sizeof line, locks)) {
    holder->pid = pid_locking(line, "-shm", database, WAL_WRITE_BYTE);
    if (!holder->pid) holder->pid = pid_locking(line, "", database, RESERVED_BYTE);
  }
  if (locks) (void)fclose(locks);
  if (!holder->pid) return false;
  (void)snprintf(line, sizeof line, "%u", holder->pid);
  read_command(line, holder->command);
  return true;
}

bool has_library(uint32_t pid) {
  char line[MAX_PATH_BYTES];
  (void)snprintf(line, sizeof line, "/proc/%u/maps", pid);
  FILE *maps = fopen(line, "re");
  bool found = false;
  while (maps && !found && fgets(line, sizeof line, maps)) found = strstr(line, "/fairgate.so") != NULL;
  if (maps) (void)fclose(maps);
  return found;
}
