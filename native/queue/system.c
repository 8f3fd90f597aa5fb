#include "system.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static struct timespec timespec_of(micros duration) {
  return (struct timespec){.tv_sec = (time_t)(duration / 1000000),
                           .tv_nsec = (long)(duration % 1000000) * 1000};
}

micros clock_now(void) {
  struct timespec now = {0};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (micros)now.tv_sec * 1000000 + (micros)now.tv_nsec / 1000;
}

uint32_t unique_number(void) {
  static uint64_t calls;
  uint64_t process = ((uint64_t)getpid() << 40) ^ (uintptr_t)&calls;
  return scramble(process ^ (clock_now() << 12) ^ ADD(calls, 1)) | 1;
}

bool pause_for(micros duration) {
  struct timespec span = timespec_of(duration);
  return nanosleep(&span, NULL) == 0;
}

#if defined(__linux__) && !defined(FAIRGATE_NO_FUTEX)
#include <sys/syscall.h>

enum { FUTEX_SLEEP = 0, FUTEX_WAKE_UP = 1 };

bool futex_wait(uint32_t *futex, uint32_t seen, micros until) {
  micros now = clock_now();
  if (now >= until) return true;
  // The kernel's timespec is two longs, whatever libc's is.
  long span[2] = {(long)((until - now) / 1000000), (long)((until - now) % 1000000) * 1000};
  return syscall(SYS_futex, futex, FUTEX_SLEEP, seen, span, NULL, 0) == 0 || errno != EINTR;
}

void futex_wake(uint32_t *futex, bool everyone) {
  ADD(*futex, 1);
  syscall(SYS_futex, futex, FUTEX_WAKE_UP, everyone ? INT_MAX : 1, NULL, NULL, 0);
}
#else
// Without the futex call, a sleeper polls the word, less often the longer that it has slept.
bool futex_wait(uint32_t *futex, uint32_t seen, micros until) {
  micros began = clock_now();
  for (micros now = began; now < until && LOAD(*futex) == seen; now = clock_now()) {
    if (!pause_for(earlier(until - now, earlier(50 + (now - began) / 8, 10 * MS)))) return false;
  }
  return true;
}

void futex_wake(uint32_t *futex, bool everyone) {
  (void)everyone;
  ADD(*futex, 1);
}
#endif

void make_printable(char *text) {
  for (unsigned char *at = (unsigned char *)text; *at; at++) {
    // The second range is U+0080 to U+009F, in UTF-8.
    if (*at < ' ' || *at == 0x7f) *at = '?';
    if (at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0) at[0] = at[1] = '?';
  }
}

void warn_once(bool *warned, const char *before, const char *path, const char *after) {
  if (!SWAP(*warned, false, true)) return;
  char line[1024];
  (void)snprintf(line, sizeof line - 1, "fairgate: %s%.600s%s", before, path, after);
  make_printable(line);
  size_t length = strlen(line);
  line[length] = '\n';
  if (write(STDERR_FILENO, line, length + 1) < 0) return;
}
