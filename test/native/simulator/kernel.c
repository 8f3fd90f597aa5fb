// The clock, the futexes and the locks on bytes, in place of native/queue/system.c and the kernel.
// An actor's number is its descriptor.
#include <errno.h>

#include "../../../native/queue/mapping.h"
#include "world.h"

// A member locks one range at most.
static struct range {
  off_t first;
  off_t end;
} locks[MAX_ACTORS];

void drop_locks(int actor) { locks[actor] = (struct range){0}; }

int simulated_fcntl(int descriptor, int command, struct flock *range) {
  interleave();
  struct range wanted = {range->l_start, range->l_start + range->l_len};
  bool taken = false;
  for (int other = 0; other < world.count; other++) {
    taken |= other != descriptor && locks[other].first < wanted.end && wanted.first < locks[other].end;
  }
  if (command == F_OFD_GETLK) {
    range->l_type = taken ? F_WRLCK : F_UNLCK;
  } else if (range->l_type == F_UNLCK) {
    locks[descriptor].end = wanted.first;
  } else if (taken) {
    errno = EAGAIN;
    return -1;
  } else {
    locks[descriptor] = wanted;
  }
  interleave();
  return 0;
}

micros clock_now(void) { return world.now; }

bool pause_for(micros duration) {
  wait_until(world.now + duration, NULL);
  return true;
}

bool futex_wait(uint32_t *futex, uint32_t seen, micros until) {
  if (LOAD(*futex) == seen && until > world.now) wait_until(until, futex);
  return true;
}

void futex_wake(uint32_t *futex, bool everyone) {
  ADD(*futex, 1);
  interleave();
  for (int at = 0, first = (int)below((uint64_t)world.count); at < world.count; at++) {
    struct actor *actor = &world.actors[(first + at) % world.count];
    if (actor->futex != futex) continue;
    actor->futex = NULL;
    actor->preempted = true;
    actor->wake_at = world.now + below(50);
    if (!everyone) return;
  }
}

// No file is mapped.
void mapping_free(struct mapping *mapping) { (void)mapping; }
