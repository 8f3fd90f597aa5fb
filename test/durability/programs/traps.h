// A trap is set by the test, and springs in whichever process next comes to its point. See traps.c.
#pragma once
#include <dlfcn.h>
#include <stdbool.h>

#define REAL(name)                             \
  ({                                           \
    static __typeof__(name) *real;             \
    if (!real) real = dlsym(RTLD_NEXT, #name); \
    real;                                      \
  })

// In the order of `points` in crowd.ts.
enum point { NOWHERE, HOLDER, WAITER, LEADER, FOLLOWER, DATABASE_WRITE, OWN_FSYNC, CHECKPOINT_FSYNC };

// The file `control`, which all the processes map.
struct control {
  int point;
  // 0 fails the fsync.
  int signal;
  int passes;
  int delay_us;
  // Once an fsync of the WAL has failed, all do.
  int lasting;
  int failed_fsyncs;
};

extern struct control *control;

// Which of SQLite's locks this process has.
extern struct locks { bool write, checkpoint, read_mark; } locks;

// True if a trap with no signal has sprung.
bool pass(enum point point);
