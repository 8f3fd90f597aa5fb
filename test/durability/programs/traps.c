// Preloaded. It tells what part a process is playing from its locks, so the library needs no hook.
#include "traps.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "record.h"

// By SQLite's file format: three in the WAL's index, and one in the database.
enum { WRITE_BYTE = 120, CHECKPOINT_BYTE = 121, READ_BYTE = 123, READ_MARKS = 5, RESERVED_BYTE = 0x40000001 };
enum { SHARED_FUTEX_WAIT = 0 };

struct control *control;
struct locks locks;

__attribute__((constructor)) static void start(void) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  int file = open_in_folder("control", O_RDWR);
  control = mmap(NULL, sizeof *control, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (control == MAP_FAILED) abort();
}

bool pass(enum point point) {
  if (__atomic_load_n(&control->point, __ATOMIC_SEQ_CST) != (int)point) return false;
  if (__sync_fetch_and_sub(&control->passes, 1) > 0) return false;
  if (!__sync_bool_compare_and_swap(&control->point, point, NOWHERE)) return false;
  struct control trap = *control;
  record("trapped");
  if (!trap.signal) return true;
  if (!trap.delay_us) return raise(trap.signal), false;
  // A timer's signal comes between any two instructions.
  timer_t timer;
  struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = trap.signal};
  struct itimerspec when = {.it_value.tv_nsec = trap.delay_us * 1000L};
  if (timer_create(CLOCK_MONOTONIC, &event, &timer) || timer_settime(timer, 0, &when, NULL)) abort();
  return false;
}

static bool spans(const struct flock *range, off_t first, off_t count) {
  return range->l_start < first + count && (!range->l_len || range->l_start + range->l_len > first);
}

static void note(const struct flock *range) {
  bool exclusive = range->l_type == F_WRLCK;
  if (spans(range, WRITE_BYTE, 1) || spans(range, RESERVED_BYTE, 1)) locks.write = exclusive;
  if (spans(range, CHECKPOINT_BYTE, 1)) locks.checkpoint = exclusive;
  if (spans(range, READ_BYTE, READ_MARKS)) locks.read_mark = range->l_type == F_RDLCK;
}

int fcntl64(int file, int command, ...) {
  va_list rest;
  va_start(rest, command);
  void *argument = va_arg(rest, void *);
  va_end(rest);
  int result = REAL(fcntl64)(file, command, argument);
  if (command != F_SETLK || result != 0) return result;
  note(argument);
  if (locks.write) pass(HOLDER);
  return result;
}

int fcntl(int file, int command, ...) __attribute__((alias("fcntl64")));

// It passes on six arguments, however many there were.
long syscall(long number, ...) {
  long with[6];
  va_list rest;
  va_start(rest, number);
  for (int at = 0; at < 6; at++) with[at] = va_arg(rest, long);
  va_end(rest);
  if (number == SYS_futex && (int)with[1] == SHARED_FUTEX_WAIT && !locks.write) {
    pass(locks.read_mark ? FOLLOWER : WAITER);
  }
  return REAL(syscall)(number, with[0], with[1], with[2], with[3], with[4], with[5]);
}
