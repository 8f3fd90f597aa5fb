// First come, first served, among processes that may die or freeze at any instruction.
//
// There is no mutex. A waiter writes a ticket in its own slot, and the turn is one word, taken by
// compare-and-swap. Nobody is ever given the turn: whoever frees it calls the first waiter, who takes it.
// Nothing here blocks or reads the clock, so that a simulator can drive it.
//
// Invariants:
//  W1. Only the first waiter takes the turn, but for those who barge within the window after a hand-over.
//  W2. The first waiter is the one with the oldest ticket, leaving out those who have not answered a call.
//  W3. Whoever frees the turn, or leaves while it is free, then calls the first waiter. A waiter shows its
//      ticket before it looks at the turn. So one of the two sees the other.
//  W4. Every sleep ends. Whoever wakes clears a dead holder, and calls those ahead if the turn is lying free.
//      The first few sleep briefly, and each new holder wakes those who have come to the front during a long
//      sleep.
//  W5. The turn only orders. SQLite's lock is underneath, so two holders, or none, cost nothing but order.
#include "queue.h"

#include <stddef.h>

#define LOOK_EVERY (10 * MS)
#define SHORT_SLEEP (100 * MS)
#define LONG_SLEEP (1000 * MS)

enum {
  NOBODY = MAX_SLOTS,
  // So many waiters sleep for LOOK_EVERY, and so many for SHORT_SLEEP.
  CHECKERS = 2,
  NEAR_FRONT = 16,
  // A waiter up to here will be served within its first short sleep, unless the queue has stalled.
  WITHIN_REACH = 128,
  REAPED_IN_A_LOOK = 64,
  // More tickets than can be given during a scan, or can be waiting.
  TICKET_MARGIN = 1 << 24,
};

// The other waiters, as one member sees them.
struct line {
  uint32_t first;
  uint32_t second;
  // How many are before this member.
  uint32_t ahead;
};

static uint64_t turn_of(const struct member *member) { return (uint64_t)member->owner << 32 | member->slot; }
static uint32_t millisecond(micros time) { return (uint32_t)(time / MS) | 1; }

// A call that was made since `now` was read is a little in the future.
static bool is_silent(struct slot *slot, micros now) {
  uint32_t called_at = LOAD(slot->called_at);
  uint32_t slack = ANSWER_WITHIN / MS;
  return called_at && millisecond(now) + slack - called_at > 2 * slack;
}

// Tickets are compared by age, so that the counter may wrap, and a wild one is served and gone.
static struct line line_of(struct member *member, micros now) {
  struct shared *shared = member->shared;
  uint32_t base = LOAD(shared->last_ticket) + TICKET_MARGIN;
  uint32_t own_age = member->ticket ? base - member->ticket : 0;
  uint32_t ages[2] = {0, 0};
  struct line line = {NOBODY, NOBODY, 0};
  for (uint32_t slot = 0, used = slots_in_use(shared); slot < used; slot++) {
    uint32_t ticket = LOAD(shared->tickets[slot]);
    if (!ticket || (member->owner && slot == member->slot)) continue;
    uint32_t age = base - ticket;
    if (age > ages[1] && is_silent(&shared->slots[slot], now)) continue;
    line.ahead += age > own_age;
    if (age > ages[0]) {
      line.second = line.first, ages[1] = ages[0];
      line.first = slot, ages[0] = age;
    } else if (age > ages[1]) {
      line.second = slot, ages[1] = age;
    }
  }
  return line;
}

static void call(struct shared *shared, uint32_t slot, micros now) {
  if (slot != NOBODY && SWAP(shared->slots[slot].called_at, 0, millisecond(now))) {
    futex_wake(&shared->slots[slot].futex, false);
  }
}

static void free_turn(struct member *member) {
  // Until the next holder has named itself, a waiter would take it for one that needs this loop.
  if (LOAD(member->shared->holder.loop)) STORE(member->shared->holder.loop, 0);
  SWAP(member->shared->turn, turn_of(member), 0);
}

static void call_first(struct member *member, micros now) {
  if (LOAD(member->shared->turn) == 0) call(member->shared, line_of(member, now).first, now);
}

static bool is_held_by(struct member *member, uint64_t turn) {
  uint32_t slot = (uint32_t)turn;
  uint32_t owner = (uint32_t)(turn >> 32);
  return owner && slot < MAX_SLOTS && LOAD(member->shared->slots[slot].owner) == owner &&
         member_is_alive(member, slot);
}

bool queue_is_held(struct member *member) { return is_held_by(member, LOAD(member->shared->turn)); }

// If a waiter has just fallen silent, all are called at once, so that a frozen crowd costs one more wait, and
// not one for each. On a busy machine some then answer late, which must not set off the next such call.
static void call_all_after_silence(struct member *member, micros now) {
  struct shared *shared = member->shared;
  micros handed_over_at = LOAD(shared->handed_over_at);
  micros last = LOAD(shared->all_called_at);
  bool stalled = now - handed_over_at > ANSWER_WITHIN;
  if (!stalled || (last >= handed_over_at && now + LONG_SLEEP - last < 2 * LONG_SLEEP)) return;
  uint32_t used = slots_in_use(shared);
  bool silence = false;
  for (uint32_t slot = 0; !silence && slot < used; slot++) {
    uint32_t called_at = LOAD(shared->slots[slot].called_at);
    silence = LOAD(shared->tickets[slot]) && is_silent(&shared->slots[slot], now) &&
              called_at != millisecond(last) &&
              millisecond(now) - called_at < (ANSWER_WITHIN + 2 * SHORT_SLEEP) / MS;
  }
  if (!silence || !SWAP(shared->all_called_at, last, now)) return;
  for (uint32_t slot = 0; slot < used; slot++) {
    if (LOAD(shared->tickets[slot]) && slot != member->slot) call(shared, slot, now);
  }
}

// Clears the dead out of the way (W4).
static void look(struct member *member, micros now) {
  struct shared *shared = member->shared;
  STORE(shared->looked_at, now);
  uint64_t turn = LOAD(shared->turn);
  if (turn && (is_held_by(member, turn) || !SWAP(shared->turn, turn, 0))) return;
  for (int reaped = 0; reaped < REAPED_IN_A_LOOK; reaped++) {
    uint32_t first = line_of(member, now).first;
    if (first == NOBODY) break;
    uint32_t ticket = LOAD(shared->tickets[first]);
    if (member_is_alive(member, first)) break;
    SWAP(shared->tickets[first], ticket, 0);
  }
  call_all_after_silence(member, now);
}

// Shows that the member is there and awake, and mends whatever has been written over its slot.
static void show(struct member *member) {
  struct shared *shared = member->shared;
  struct slot *slot = &shared->slots[member->slot];
  for (uint32_t used = LOAD(shared->slots_used); used <= member->slot; used = LOAD(shared->slots_used)) {
    SWAP(shared->slots_used, used, member->slot + 1);
  }
  if (LOAD(slot->owner) != member->owner) STORE(slot->owner, member->owner);
  if (member->state != WAITING) return;
  STORE(slot->called_at, 0);
  // A ticket from a file that was replaced may be ahead of the counter, and newcomers would all go before it.
  uint32_t last = LOAD(shared->last_ticket);
  if (member->ticket - last - 1 < TICKET_MARGIN) SWAP(shared->last_ticket, last, member->ticket);
  if (LOAD(shared->tickets[member->slot]) == member->ticket) return;
  STORE(slot->loop, member->loop);
  STORE(slot->sleeps_long, 0);
  STORE(shared->tickets[member->slot], member->ticket);
}

void queue_refresh(struct member *member, micros now, bool create) {
  if (member->state == HOLDING) return;
  if (!member_is_outdated(member, now) && (member->shared || !create)) return;
  queue_leave(member, now);
  member_attach(member, create);
}

bool queue_is_known(struct member *member, micros now) {
  return member->shared && now - LOAD(member->shared->created_at) > 2 * LOOK_FOR_FILE_EVERY;
}

uint32_t queue_ticket(struct member *member, bool front) {
  if (!member->shared) return 0;
  uint32_t ticket =
      front ? LOAD(member->shared->last_ticket) - TICKET_MARGIN : ADD(member->shared->last_ticket, 1);
  return ticket ? ticket : UINT32_MAX;
}

void queue_enter(struct member *member, uint32_t ticket, micros now) {
  if (!ticket || !member_claim_slot(member)) return;
  bool held = member->state == HOLDING;
  member->state = WAITING;
  member->ticket = ticket;
  show(member);
  if (held) queue_step_back(member, now);
}

static void drop_ticket(struct member *member) {
  if (member->ticket) STORE(member->shared->tickets[member->slot], 0);
  member->ticket = 0;
}

void queue_leave(struct member *member, micros now) {
  if (member->state != WAITING) return;
  member->state = IDLE;
  drop_ticket(member);
  call_first(member, now);
}

static micros sleep_length(struct member *member, struct line line, bool called_first, micros now) {
  struct slot *slot = &member->shared->slots[member->slot];
  bool moving = now - LOAD(member->shared->handed_over_at) < SHORT_SLEEP;
  bool sleeps_long = line.ahead >= (moving ? WITHIN_REACH : NEAR_FRONT) && !called_first;
  STORE(slot->sleeps_long, sleeps_long);
  if (sleeps_long) return LONG_SLEEP;
  return line.ahead < CHECKERS ? LOOK_EVERY : called_first ? ANSWER_WITHIN + 2 * MS : SHORT_SLEEP;
}

// A free turn is not, while the first waiter is polling a lock that was taken outside the gate. A time that
// was stored since `now` was read is a little in the future.
static bool seems_forgotten(struct shared *shared, micros now) {
  return now - LOAD(shared->handed_over_at) > LOOK_EVERY &&
         now + ANSWER_WITHIN - LOAD(shared->polled_at) > 2 * ANSWER_WITHIN;
}

bool queue_take(struct member *member, micros now, bool last, struct sleep_plan *plan) {
  struct shared *shared = member->shared;
  if (member->state == HOLDING || !member_claim_slot(member)) return true;
  bool waiting = member->state == WAITING;
  *plan =
      (struct sleep_plan){&shared->slots[member->slot].futex, LOAD(shared->slots[member->slot].futex), now};
  show(member);
  bool may_barge = !waiting && now - LOAD(shared->handed_over_at) < BARGING_WINDOW;
  bool due = last || (waiting && now - LOAD(shared->looked_at) >= LOOK_EVERY);
  for (;; due = false) {
    uint64_t turn = LOAD(shared->turn);
    bool vacant = turn == 0 || turn == turn_of(member);
    struct line line = {NOBODY, NOBODY, 0};
    if (waiting || (vacant && !may_barge)) line = line_of(member, now);
    if (vacant && line.ahead == 0 && SWAP(shared->turn, turn, turn_of(member))) return true;
    // Only an old copy of the file can name it as the holder, and nobody else would clear that.
    if (turn == turn_of(member)) SWAP(shared->turn, turn, 0);
    if (due) {
      look(member, now);
      continue;
    }
    bool calls = vacant && line.ahead > 0 && (last || seems_forgotten(shared, now));
    if (calls) call(shared, line.first, now);
    if (waiting) plan->until = now + sleep_length(member, line, calls, now);
    return false;
  }
}

bool queue_is_next(struct member *member, micros now) {
  if (member->state != WAITING) return false;
  show(member);
  bool is_next = LOAD(member->shared->turn) == 0 && line_of(member, now).ahead == 0;
  if (is_next) STORE(member->shared->polled_at, now);
  return is_next;
}

void queue_step_back(struct member *member, micros now) {
  if (member->state == HOLDING || !member->owner) return;
  free_turn(member);
  if (member->state == IDLE || line_of(member, now).ahead > 0) call_first(member, now);
}

void queue_served(struct member *member, micros now) {
  struct shared *shared = member->shared;
  if (member->state == HOLDING || !member->owner) return;
  if (member->state == WAITING) {
    drop_ticket(member);
    STORE(shared->handed_over_at, now);
    struct line line = line_of(member, now);
    for (int at = 0; at < CHECKERS; at++) {
      uint32_t slot = at == 0 ? line.first : line.second;
      if (slot != NOBODY && LOAD(shared->slots[slot].sleeps_long) &&
          SWAP(shared->slots[slot].sleeps_long, 1, 0)) {
        futex_wake(&shared->slots[slot].futex, false);
      }
    }
  }
  member->state = HOLDING;
  member->held_since = now;
}

void queue_release(struct member *member, micros now) {
  if (member->state != HOLDING) return;
  member->state = IDLE;
  free_turn(member);
  call_first(member, now);
}

bool queue_seize(struct member *member, micros now) {
  if (!member_claim_slot(member)) return false;
  show(member);
  STORE(member->shared->turn, turn_of(member));
  queue_served(member, now);
  return true;
}

uint32_t queue_next_ticket(struct member *member, micros now) {
  uint32_t first = member->shared ? line_of(member, now).first : NOBODY;
  return first == NOBODY ? 0 : LOAD(member->shared->tickets[first]);
}

bool queue_blocks_loop(struct member *member, uint32_t loop) {
  struct shared *shared = member->shared;
  for (uint32_t slot = 0, used = shared ? slots_in_use(shared) : 0; slot < used; slot++) {
    bool blocks = LOAD(shared->tickets[slot]) && LOAD(shared->slots[slot].loop) == loop;
    if (blocks && member_is_alive(member, slot)) return true;
  }
  return false;
}
