// The queue's file, format 1. All zeros is an empty queue. Any process may have written anything here,
// so every index is checked, and no value is trusted to end a wait or to vouch for an fsync.
#pragma once
#include "system.h"

#define QUEUE_SUFFIX "-queue"
#define QUEUE_MAGIC "fairgate queue 1"

enum {
  MAX_SLOTS = 16384,
  COMMAND_BYTES = 104,
  SQL_BYTES = 208,
  // Sixteen to each doubling of a duration, from 1 µs to 71 minutes.
  BUCKETS = 29 * 16,
  SLICES = 6,
  LIFETIME_BUCKETS = 16,
};

// One member's place. It is that member's while it has a kernel lock on the byte of the same number.
struct slot {
  uint32_t owner;
  uint32_t futex;
  // The millisecond in which it was woken for its turn, or 0 once it has answered.
  uint32_t called_at;
  // It has set a long timer, because it was far from the front.
  uint32_t sleeps_long;
  // The event loop that it blocks while it waits, or 0.
  uint32_t loop;
};

// For messages only. It is read with no lock, so it may be torn.
struct holder {
  micros since;
  uint32_t pid;
  // The event loop without which the turn cannot end, or 0.
  uint32_t loop;
  char command[COMMAND_BYTES];
  char sql[SQL_BYTES];
};

// See sync.c.
struct sync_state {
  uint64_t committed;
  uint64_t synced;
  micros began;
  uint64_t leader;
  uint64_t failed;
  uint64_t repaired;
  uint32_t futexes[2];
};

// The durations of ten seconds.
struct slice {
  uint64_t number;
  micros sum;
  micros max;
  uint32_t counts[BUCKETS];
};

struct statistics {
  uint64_t acquired;
  uint64_t timeouts;
  micros lifetime_sum;
  uint64_t lifetime_counts[LIFETIME_BUCKETS];
  struct slice waits[SLICES];
  struct slice holds[SLICES];
};

struct shared {
  char magic[16];
  micros created_at;
  // 0, or the holder's `owner` above its slot's number.
  uint64_t turn;
  micros handed_over_at;
  micros looked_at;
  micros polled_at;
  micros all_called_at;
  uint32_t last_ticket;
  // No slot from this one on has been used since the queue was last empty.
  uint32_t slots_used;
  uint32_t last_probed;
  // A hash of the inode of the database that the turn is for, or 0.
  uint32_t database;
  // See checkpoint.c.
  micros rest_until;
  // See advice.c.
  micros advised_at;
  struct sync_state sync;
  struct holder holder;
  struct statistics statistics;
  // For each slot, 0 or the ticket with which its member waits. They are together so that a scan is quick.
  uint32_t tickets[MAX_SLOTS];
  struct slot slots[MAX_SLOTS];
};

static inline uint32_t slots_in_use(struct shared *shared) {
  uint32_t used = LOAD(shared->slots_used);
  return used < MAX_SLOTS ? used : MAX_SLOTS;
}
