// Processes as coroutines, on a clock that moves only when all of them wait. A seed decides everything.
#pragma once
#include <stddef.h>
#include <ucontext.h>

#include "../../../native/queue/layout.h"

enum { MAX_ACTORS = 200 };

enum trouble {
  DEATHS = 1,
  FREEZES = 2,
  GARBAGE = 4,
  // Half of all actors die at once.
  MASS_DEATHS = 8,
  // A program that is not in the queue takes the lock.
  OUTSIDERS = 16,
  FAILED_FSYNCS = 32,
  // Two files have one queue, as when a database is replaced while it is open.
  TWO_LOGS = 64,
};

struct actor {
  ucontext_t context;
  enum { UNBORN, LIVING, FINISHED } life;
  // What it has left to do, in all its lives.
  unsigned rounds;
  micros wake_at;
  micros frozen_at;
  micros frozen_until;
  // The futex that it sleeps on, until that is woken.
  uint32_t *futex;
  // It is not asleep, and has only been switched out.
  bool preempted;
};

// What the actors do, and what is checked.
struct play {
  void (*set_up)(void);
  void (*run)(int actor);
  void (*bury)(int actor);
  // Nothing will change before `until`.
  void (*observe)(micros until);
  // Writes garbage.
  void (*spoil)(void);
};

extern struct world {
  uint64_t seed;
  unsigned troubles;
  int count;
  int running;
  micros now;
  micros troubled_at;
  struct actor actors[MAX_ACTORS];
  struct shared shared;
} world;

void simulate(const struct play *play, uint64_t seed, unsigned troubles, int fewest, int most);

static inline bool is_frozen(int actor) { return world.actors[actor].frozen_until > world.now; }

// kernel.c
void drop_locks(int actor);
// The running actor waits for that time, or for the futex.
void wait_until(micros time, uint32_t *futex);

// chance.c
void seed_chance(uint64_t seed);
uint32_t below(uint64_t limit);
static inline bool one_in(uint32_t odds) { return below(odds) == 0; }
// Random bytes or zeros, over some or all of that memory.
void scribble(void *start, size_t size);

// main.c
// Counts something that happened, so that a test can tell that its seeds reach it.
void note(const char *event);
void note_most(const char *measure, uint64_t value);
void require(bool condition, const char *invariant);

extern const struct play turns, commits;
