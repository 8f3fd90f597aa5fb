// With no arguments, lists the cases. With LIBRARY NAME [MODE], runs one in the current folder.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cases.h"

enum { MAX_CASES = 100, MAX_SECONDS = 50 };

const char *library;
bool in_wal;

static struct entry {
  const char *name;
  enum needs needs;
  void (*body)(void);
} entries[MAX_CASES];
static int entry_count;

void add_case(const char *name, enum needs needs, void (*body)(void)) {
  CHECK(entry_count < MAX_CASES);
  entries[entry_count++] = (struct entry){name, needs, body};
}

void fail(const char *file, int line, const char *what, const char *found) {
  (void)fprintf(stderr, "%s:%d: %s: got %s\n", file, line, what, found);
  _exit(1);
}

void check_equal(const char *file, int line, const char *what, int64_t found, int64_t wanted) {
  char text[32];
  (void)snprintf(text, sizeof text, "%" PRId64, found);
  if (found != wanted) fail(file, line, what, text);
}

int main(int count, char **words) {
  static const char *const needs[] = {"once", "both", "root"};
  for (struct entry *entry = entries; entry < entries + entry_count; entry++) {
    if (count < 3) {
      printf("%s\t%s\n", needs[entry->needs], entry->name);
    } else if (strcmp(entry->name, words[2]) == 0) {
      alarm(MAX_SECONDS);
      library = words[1];
      in_wal = count < 4 || strcmp(words[3], "wal") == 0;
      create_database();
      entry->body();
      printf("passed on SQLite %s\n", sqlite3_libversion());
    }
  }
  return 0;
}
