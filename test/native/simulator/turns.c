// Members that wait for turns as native/extension/turn.c does, with a lock underneath like SQLite's.
// The numbers are those of the invariants in native/queue/queue.c.
#include "../../../native/queue/mapping.h"
#include "../../../native/queue/queue.h"
#include "world.h"

enum { FREE = -1 };

#define RESUMES_WITHIN (200 * MS)
// If all who were near the front are gone, the rest find out when their long sleep ends.
#define RECOVERS_WITHIN (1200 * MS)
// The most that an actor which is not frozen needs in order to answer a futex.
#define REACTS_WITHIN (5 * MS)

static struct writer {
  struct member member;
  struct mapping mapping;
  // It has been in line since this step, if not 0.
  uint64_t entered;
  uint32_t ticket;
  bool has_turn;
  // It was last seen asleep then, although it was called: the caller died or froze before it could wake it.
  micros unrung_at;
} writers[MAX_ACTORS];

static int lock;
static uint64_t steps;
static micros handed_over_at, stalled_since, longest_hold, longest_pause;

static bool is_outsider(int actor) { return (world.troubles & OUTSIDERS) && actor == 0; }

// One who was frozen acts on an old reading of the clock, and may take another for silent.
static bool somebody_has_thawed(micros since) {
  for (int each = 0; each < world.count; each++) {
    if (!is_frozen(each) && world.actors[each].frozen_until + REACTS_WITHIN > since) return true;
  }
  return false;
}

static void check_turn(const struct writer *taker, uint64_t began, micros now) {
  if (world.troubles & GARBAGE) return;
  require(taker->member.owner || (world.troubles & FREEZES), "A member finds a slot.");
  for (int each = 0; taker->member.owner && each < world.count; each++) {
    const struct writer *other = &writers[each];
    require(!other->has_turn, "One member has the turn at a time.");
    if (other == taker || !other->entered || other->entered > began) continue;
    if (taker->entered && (int32_t)(taker->ticket - other->ticket) <= 0) continue;
    micros able_until = is_frozen(each) ? earlier(world.actors[each].frozen_at, now) : now;
    if (!taker->entered && now < handed_over_at + BARGING_WINDOW) {
      note("barges");
    } else if (is_frozen(each) && world.now + REACTS_WITHIN > world.actors[each].frozen_at + ANSWER_WITHIN) {
      note("passes over the frozen");
    } else if (world.troubled_at && other->unrung_at + REACTS_WITHIN > able_until) {
      note("passes over one whose caller was struck");
    } else {
      require(somebody_has_thawed(now), "W1, W2: first come, first served.");
    }
  }
}

static void use_turn(int actor, micros now) {
  struct writer *writer = &writers[actor];
  lock = actor;
  note(writer->entered ? "turns after a wait" : "turns at once");
  if (writer->entered) handed_over_at = later(handed_over_at, now);
  writer->entered = 0;
  queue_served(&writer->member, now);
  pause_for(below(one_in(50) ? 300 * MS : longest_hold));
  lock = FREE;
  writer->has_turn = false;
  queue_release(&writer->member, world.now);
}

static bool try_turn(int actor, bool last, struct sleep_plan *plan) {
  struct writer *writer = &writers[actor];
  micros now = world.now;
  uint64_t began = ++steps;
  if (!queue_take(&writer->member, now, last, plan)) return false;
  check_turn(writer, began, now);
  writer->has_turn = writer->member.owner != 0;
  interleave();
  if (lock == FREE) {
    use_turn(actor, now);
    return true;
  }
  note("steps back");
  plan->futex = NULL;
  writer->has_turn = false;
  queue_step_back(&writer->member, now);
  return false;
}

static void leave(struct writer *writer) {
  writer->entered = 0;
  queue_leave(&writer->member, world.now);
}

static void write_once(int actor) {
  struct writer *writer = &writers[actor];
  micros began = world.now;
  micros deadline = began + (one_in(6) ? below(3 * MS) : 3600000 * MS);
  writer->ticket = 0;
  for (int round = 0;; round++) {
    bool last = world.now >= deadline;
    if (round > 0 && !writer->entered) {
      if (!writer->ticket) writer->ticket = queue_ticket(&writer->member, one_in(30));
      queue_enter(&writer->member, writer->ticket, world.now);
      if (writer->member.state == WAITING) writer->entered = ++steps;
    }
    struct sleep_plan plan = {0};
    if (try_turn(actor, last, &plan)) return;
    // Between two tries of a busy handler, a member keeps only its ticket.
    if (last || one_in(30)) leave(writer);
    if (last) break;
    if (round == 0) continue;
    if (!writer->entered) plan.futex = NULL;
    require(!plan.futex || plan.until < world.now + RECOVERS_WITHIN, "W4: every sleep ends.");
    if (plan.futex) {
      futex_wait(plan.futex, plan.seen, earlier(plan.until, deadline));
    } else {
      pause_for(earlier(100 + (world.now - began) / 64, 5 * MS));
    }
  }
  note("timeouts");
}

static void bury(int actor) {
  if (lock == actor) lock = FREE;
  writers[actor] = (struct writer){.mapping = {.descriptor = actor}};
  writers[actor].member = (struct member){.shared = &world.shared, .mapping = &writers[actor].mapping};
}

static void disconnect(int actor) {
  member_free(&writers[actor].member);
  drop_locks(actor);
  bury(actor);
}

static void run(int actor) {
  while (world.actors[actor].rounds > 0) {
    world.actors[actor].rounds--;
    if (!is_outsider(actor)) {
      write_once(actor);
    } else if (lock == FREE) {
      lock = actor;
      pause_for(below(one_in(5) ? 200 * MS : 2 * MS));
      lock = FREE;
    }
    if (one_in(5)) disconnect(actor);
    pause_for(below(longest_pause));
  }
  disconnect(actor);
}

static void observe(micros until) {
  bool waiting = false;
  bool excused = lock != FREE;
  bool stirring = false;
  for (int each = 0; each < world.count; each++) {
    const struct actor *actor = &world.actors[each];
    uint32_t owner = writers[each].member.owner;
    uint32_t called_at = world.shared.slots[writers[each].member.slot].called_at;
    if (actor->futex && called_at && (int32_t)((uint32_t)(until / MS) - called_at) > 10) {
      writers[each].unrung_at = until;
    }
    waiting |= writers[each].entered && !is_frozen(each);
    excused |= is_frozen(each) && owner && world.shared.turn >> 32 == owner;
    stirring |= actor->preempted || (writers[each].entered && !actor->futex);
  }
  if (!waiting || excused) {
    stalled_since = until;
    return;
  }
  require(stirring || world.troubled_at, "W3: no wake-up is lost.");
  micros stall = until - later(stalled_since, world.troubled_at);
  note_most("longest stall in ms", stall / MS);
  require(stall < (world.troubles & (GARBAGE | MASS_DEATHS) ? RECOVERS_WITHIN : RESUMES_WITHIN),
          "W4: writes resume.");
}

static void spoil(void) {
  struct shared *shared = &world.shared;
  size_t slots = one_in(10) ? MAX_SLOTS : (size_t)world.count;
  if (one_in(2)) scribble(shared, offsetof(struct shared, sync));
  if (one_in(2)) scribble(shared->tickets, slots * sizeof *shared->tickets);
  if (one_in(2)) scribble(shared->slots, slots * sizeof *shared->slots);
}

static void set_up(void) {
  lock = FREE;
  handed_over_at = 0;
  stalled_since = world.now;
  longest_hold = 10U << below(9);
  longest_pause = 10U << below(11);
  if (one_in(2)) world.shared.last_ticket = UINT32_MAX - below(20);
  for (int each = 0; each < world.count; each++) bury(each);
}

const struct play turns = {set_up, run, bury, observe, spoil};
