#include "world.h"

#include <string.h>

enum { STACK_BYTES = 64 << 10, MAX_WAITS = 20000000 };

struct world world;

static const struct play *playing;
static ucontext_t scheduler;
static char stacks[MAX_ACTORS][STACK_BYTES];
// Accesses to shared memory: between two switches on average, until the next, and since the last sleep.
static uint32_t stride, until_switch, accesses;
static uint32_t until_trouble, waits;

static micros due_at(const struct actor *actor) { return later(actor->wake_at, actor->frozen_until); }

void wait_until(micros time, uint32_t *futex) {
  struct actor *actor = &world.actors[world.running];
  if (!actor->preempted) accesses = 0;
  actor->wake_at = time;
  actor->futex = futex;
  swapcontext(&actor->context, &scheduler);
}

void interleave(void) {
  accesses++;
  if (world.running < 0 || until_switch-- > 0) return;
  // A long scan is cut less often, or it would take all the time.
  until_switch = below(stride + accesses / 8);
  world.actors[world.running].preempted = true;
  wait_until(world.now + below(one_in(20) ? 200 : 3), NULL);
}

static void act(void) {
  playing->run(world.running);
  world.actors[world.running].life = FINISHED;
}

static void kill_actor(int number) {
  if (world.actors[number].life != LIVING) return;
  note("deaths");
  playing->bury(number);
  drop_locks(number);
  world.actors[number] =
      (struct actor){.rounds = world.actors[number].rounds, .wake_at = world.now + below(2000 * MS)};
}

// It strikes the actor that has just been switched out as often as all the others together.
static void make_trouble(int last) {
  int victim = one_in(2) ? last : (int)below((uint64_t)world.count);
  unsigned trouble = world.troubles & (1U << below(4));
  if (!trouble || world.actors[victim].life != LIVING || is_frozen(victim)) return;
  world.troubled_at = world.now;
  if (trouble == DEATHS) kill_actor(victim);
  for (int each = 0; trouble == MASS_DEATHS && each < world.count / 2; each++) {
    kill_actor((victim + each) % world.count);
  }
  if (trouble == FREEZES) {
    note("freezes");
    world.actors[victim].frozen_at = world.now;
    world.actors[victim].frozen_until = world.now + below(one_in(2) ? 100 * MS : 3000 * MS);
  }
  if (trouble == GARBAGE) {
    note("scribbles");
    playing->spoil();
  }
}

static int next_actor(void) {
  int next = -1;
  for (int at = 0, first = (int)below((uint64_t)world.count); at < world.count; at++) {
    int each = first + at < world.count ? first + at : first + at - world.count;
    if (world.actors[each].life == FINISHED) continue;
    if (next < 0 || due_at(&world.actors[each]) < due_at(&world.actors[next])) next = each;
  }
  return next;
}

static void resume(int number) {
  struct actor *actor = &world.actors[number];
  if (actor->life == UNBORN) {
    getcontext(&actor->context);
    actor->context.uc_stack = (stack_t){.ss_sp = stacks[number], .ss_size = STACK_BYTES};
    actor->context.uc_link = &scheduler;
    makecontext(&actor->context, act, 0);
    actor->life = LIVING;
  }
  actor->futex = NULL;
  actor->preempted = false;
  world.running = number;
  swapcontext(&scheduler, &actor->context);
  world.running = -1;
}

void simulate(const struct play *play, uint64_t seed, unsigned troubles, int fewest, int most) {
  memset(&world, 0, sizeof world);
  seed_chance(seed);
  playing = play;
  world.seed = seed;
  world.troubles = troubles;
  world.running = -1;
  world.count = fewest + (int)below((uint64_t)most - (uint64_t)fewest + 1);
  // Half of the runs pass the moment at which 32 bits of milliseconds wrap.
  world.now = one_in(2) ? (MS << 32) - below(50 * MS) : 1000 * MS + below(UINT32_MAX);
  stride = 1U << below(5);
  until_switch = accesses = waits = 0;
  until_trouble = below(300);
  for (int each = 0; each < world.count; each++) {
    drop_locks(each);
    world.actors[each] = (struct actor){.rounds = 1 + below(2 + 100 / (uint32_t)world.count),
                                        .wake_at = world.now + below(one_in(2) ? 10 : 2 * MS)};
  }
  play->set_up();
  for (int next = next_actor(); next >= 0; next = next_actor()) {
    micros due = due_at(&world.actors[next]);
    if (due > world.now) {
      play->observe(due);
      world.now = due;
    }
    resume(next);
    require(++waits < MAX_WAITS, "Every run ends.");
    if (until_trouble-- > 0) continue;
    until_trouble = below((uint64_t)world.count * (one_in(4) ? 5 : 200));
    make_trouble(next);
  }
}
