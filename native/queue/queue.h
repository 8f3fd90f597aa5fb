// Whose turn it is. See queue.c.
#pragma once
#include "member.h"

// For so long after a waiter has got its turn, a member that is not waiting may take the turn if it is free.
#define BARGING_WINDOW MS
// A waiter that has not answered its call in this time is passed over, and keeps its place.
#define ANSWER_WITHIN (50 * MS)

// What to sleep on before the next step.
struct sleep_plan {
  uint32_t *futex;
  uint32_t seen;
  micros until;
};

// Follows the queue's file, if it has appeared, gone or been replaced. With `create` it makes one if need be.
// A holder keeps the file that it has.
void queue_refresh(struct member *member, micros now, bool create);

// Every member that is in use has found the file.
bool queue_is_known(struct member *member, micros now);

// A ticket behind all that were given so far, or ahead of them. 0 if there is no queue.
uint32_t queue_ticket(struct member *member, bool front);

// Waits with that ticket from now on. It does nothing if there is no queue, or no room in it.
// A holder gives up the turn.
void queue_enter(struct member *member, uint32_t ticket, micros now);
void queue_leave(struct member *member, micros now);

// Takes the turn if this member may have it now, as one with no queue always may. A waiter keeps its place
// until `queue_served`. If not, `plan` says how to wait. With `last`, it first looks for the dead in its way.
bool queue_take(struct member *member, micros now, bool last, struct sleep_plan *plan);

// Whether this member is waiting, and `queue_take` would give it the turn. It answers any call.
bool queue_is_next(struct member *member, micros now);

// Gives back a turn from `queue_take` that could not be used. A waiter is still the first.
void queue_step_back(struct member *member, micros now);
void queue_served(struct member *member, micros now);
void queue_release(struct member *member, micros now);

// Takes the turn from a holder who agrees. False if this member is in no queue.
bool queue_seize(struct member *member, micros now);

// The ticket of the first other waiter, or 0.
uint32_t queue_next_ticket(struct member *member, micros now);

// Whether a living waiter blocks that event loop.
bool queue_blocks_loop(struct member *member, uint32_t loop);

// Whether a living member has the turn.
bool queue_is_held(struct member *member);
