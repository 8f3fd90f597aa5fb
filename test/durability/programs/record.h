// The record is one file to which every process appends, so it gives one order to all that they did.
#pragma once
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

// No line crosses a page, so a kill cannot tear one.
enum { LINE_BYTES = 128 };

static inline long long now_us(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000LL + now.tv_nsec / 1000;
}

static inline int open_in_folder(const char *name, int flags) {
  char path[4096];
  (void)snprintf(path, sizeof path, "%s/%s", getenv("CROWD_FOLDER"), name);
  return open(path, flags | O_CLOEXEC);
}

// Appends the pid, the time and the words.
__attribute__((format(printf, 1, 2))) static inline void record(const char *format, ...) {
  static int file = -1;
  if (file < 0) file = open_in_folder("record", O_WRONLY | O_APPEND);
  char line[LINE_BYTES];
  int at = snprintf(line, sizeof line, "%d %lld ", getpid(), now_us());
  va_list words;
  va_start(words, format);
  (void)vsnprintf(line + at, sizeof line - at, format, words);
  va_end(words);
  memset(line + strlen(line), ' ', sizeof line - strlen(line));
  line[LINE_BYTES - 1] = '\n';
  if (write(file, line, LINE_BYTES) != LINE_BYTES) abort();
}

static inline long number_in(const char *text) { return text ? strtol(text, NULL, 10) : 0; }
