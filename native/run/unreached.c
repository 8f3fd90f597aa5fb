#include "unreached.h"

#ifdef __linux__
#include <dirent.h>
#include <elf.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../extension/settings.h"
#include "processes.h"
#include "summary.h"

enum { MAX_PROCESSES = 65536, MAX_DESCRIPTORS = 1024, MAX_TOLD = 64 };

// Once for each program, however many copies run, and whichever check finds it.
static void tell(const char *command, const char *why) {
  static uint32_t told[MAX_TOLD];
  static size_t count;
  char program[COMMAND_BYTES];
  (void)snprintf(program, sizeof program, "%.*s", (int)earlier(strcspn(command, " "), 40), command);
  for (size_t at = 0; at < count; at++) {
    if (told[at] == hash_of(program)) return;
  }
  if (count == MAX_TOLD || !gives_notices()) return;
  told[count++] = hash_of(program);
  warn_once(&(bool){false}, "", command, why);
}

static bool is_static(const unsigned char *image, size_t size) {
  const Elf64_Ehdr *header = (const void *)image;
  if (size < sizeof *header || memcmp(image, ELFMAG, SELFMAG) != 0 || image[EI_CLASS] != ELFCLASS64)
    return false;
  if (header->e_phoff > size || (size - header->e_phoff) / sizeof(Elf64_Phdr) < header->e_phnum) return false;
  for (size_t at = 0; at < header->e_phnum; at++) {
    Elf64_Phdr segment;
    memcpy(&segment, image + header->e_phoff + at * sizeof segment, sizeof segment);
    if (segment.p_type == PT_INTERP) return false;
  }
  return true;
}

void fairgate_check_program(const char *path) {
  static const char mark[] = "SQLite format 3";
  struct stat file;
  int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return;
  size_t size = fstat(descriptor, &file) == 0 ? (size_t)file.st_size : 0;
  void *image = mmap(NULL, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  close(descriptor);
  if (image == MAP_FAILED) return;
  if (is_static(image, size) && memmem(image, size, mark, sizeof mark - 1)) {
    const char *slash = strrchr(path, '/');
    tell(slash ? slash + 1 : path, " is statically linked, so its SQLite takes no turns (level none).");
  }
  munmap(image, size);
}

// A database is known by its WAL's index, or by its journal while it is being written.
static bool report_databases(pid_t pid) {
  char path[PATH_MAX];
  (void)snprintf(path, sizeof path, "/proc/%d/fd", pid);
  DIR *descriptors = opendir(path);
  bool found = false;
  struct dirent *entry = NULL;
  for (int count = 0; descriptors && count < MAX_DESCRIPTORS && (entry = readdir(descriptors)); count++) {
    ssize_t length = readlinkat(dirfd(descriptors), entry->d_name, path, sizeof path - 1);
    path[length > 0 ? length : 0] = 0;
    char *suffix = strrchr(path, '-');
    if (!suffix || (strcmp(suffix, "-shm") != 0 && strcmp(suffix, "-journal") != 0)) continue;
    *suffix = 0;
    if (!fairgate_covers(path) || access(path, F_OK) != 0) continue;
    char command[COMMAND_BYTES];
    read_command(pid, command);
    tally_of(path, command, NO_LEVEL);
    tell(command,
         " takes no turns (level none). It is static, or for another libc or processor, or its environment "
         "was cleared.");
    found = true;
  }
  if (descriptors) closedir(descriptors);
  return found;
}

// What a program of another architecture preloads has no code.
static bool is_reached(pid_t pid) {
  return has_mapped(pid, "/preload/fairgate-") || has_mapped(pid, "/fairgate.so");
}

struct process {
  pid_t pid;
  // A launcher such as `env -i` has the library until it becomes the program, so it takes a few looks.
  enum { UNSURE, PRELOADED_ONCE, PRELOADED_TWICE, SETTLED, STRANGER } state;
};

static int by_pid(const void *left, const void *right) {
  return ((const struct process *)left)->pid - ((const struct process *)right)->pid;
}

void fairgate_check_descendants(void) {
  // /proc lists them in order. The lists are for the last look and for this one, by turns.
  static struct process lists[2][MAX_PROCESSES];
  static size_t counts[2];
  static int last;
  struct process *now = lists[!last];
  size_t count = 0;
  DIR *all = opendir("/proc");
  for (struct dirent *entry = NULL; all && count < MAX_PROCESSES && (entry = readdir(all));) {
    struct process process = {(pid_t)strtol(entry->d_name, NULL, 10), STRANGER};
    if (process.pid <= 0) continue;
    const struct process *known = bsearch(&process, lists[last], counts[last], sizeof process, by_pid);
    if (known) {
      process = *known;
    } else {
      struct process parent = {parent_of(process.pid), STRANGER};
      known = bsearch(&parent, now, count, sizeof parent, by_pid);
      if (!known) known = bsearch(&parent, lists[last], counts[last], sizeof parent, by_pid);
      if (parent.pid == getpid() || (known && known->state != STRANGER)) process.state = UNSURE;
    }
    if (process.state < SETTLED) {
      process.state = is_reached(process.pid)         ? process.state + 1
                      : report_databases(process.pid) ? SETTLED
                                                      : UNSURE;
    }
    now[count++] = process;
  }
  if (all) closedir(all);
  last = !last;
  counts[last] = count;
}
#else
void fairgate_check_program(const char *path) { (void)path; }
void fairgate_check_descendants(void) {}
#endif
