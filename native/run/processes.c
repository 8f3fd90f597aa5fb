#include "processes.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { ARGUMENT_BYTES = 2048, MAX_GENERATIONS = 16 };

// A pid of 0 is this process, whatever number /proc knows it by.
static FILE *open_part(pid_t pid, const char *part) {
  char path[64];
  (void)(pid ? snprintf(path, sizeof path, "/proc/%d/%s", pid, part)
             : snprintf(path, sizeof path, "/proc/self/%s", part));
  return fopen(path, "re");
}

static size_t read_part(pid_t pid, const char *part, char *text, size_t size) {
  FILE *file = open_part(pid, part);
  size_t length = file ? fread(text, 1, size - 1, file) : 0;
  if (file) (void)fclose(file);
  text[length] = 0;
  return length;
}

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

void read_command(pid_t pid, char command[COMMAND_BYTES]) {
  char words[ARGUMENT_BYTES] = "";
  size_t length = read_part(pid, "cmdline", words, sizeof words);
  const char *script = words + strlen(words);
  while (script < words + length && !is_script(script)) script += strlen(script) + 1;
  // A process that sets its own title has it all in the first word.
  words[strcspn(words, " ")] = 0;
  bool found = script < words + length;
  (void)snprintf(command, COMMAND_BYTES, "%.40s%s%.60s", *words ? base_name(words) : "a program",
                 found ? " " : "", found ? base_name(script) : "");
}

bool has_mapped(pid_t pid, const char *text) {
  char line[PATH_MAX + 128];
  FILE *maps = open_part(pid, "maps");
  bool found = false;
  while (maps && !found && fgets(line, sizeof line, maps))
    found = strstr(line, " r-xp ") && strstr(line, text);
  if (maps) (void)fclose(maps);
  return found;
}

// The line is like "4182 (a name) S 4100 ...".
pid_t parent_of(pid_t pid) {
  char line[128];
  read_part(pid, "stat", line, sizeof line);
  const char *name_end = strrchr(line, ')');
  return name_end && strlen(name_end) > 4 ? (pid_t)strtol(name_end + 4, NULL, 10) : 0;
}

bool is_ancestor(pid_t pid) {
  pid_t parent = getppid();
  for (int step = 0; parent > 1 && parent != pid && step < MAX_GENERATIONS; step++)
    parent = parent_of(parent);
  return parent == pid;
}

// The line has the nanoseconds on a processor, and then those spent waiting for one.
micros time_denied_processor(pid_t pid) {
  char line[128];
  read_part(pid, "schedstat", line, sizeof line);
  return strtoull(line + strcspn(line, " "), NULL, 10) / 1000;
}
