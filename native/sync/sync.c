// Commits are numbered once they are written. Whoever needs one on the disk, and finds nobody syncing, leads:
// it reads the last number, syncs, and publishes that number. The others sleep until a leader has covered
// theirs.
//
// A number in shared memory comes with a seal, which is a hash of it. Stray bytes cannot make a sealed
// number, and whoever finds an unsealed one syncs by itself. So damage to the queue's file never costs
// durability.
//
// Invariants:
//  Y1. `committed` only rises, and only under the log's write lock, after the commit's last write.
//  Y2. A sealed `synced` was read from `committed` before an fsync that succeeded. Its seal includes the
//      identity of the log that was synced, so it vouches for no other.
//  Y3. `failed` changes before a failed leader steps down, and is read after `synced`. So every commit that
//      was waiting then fails, whatever a later fsync says.
//  Y4. After a failed fsync Linux may never write those pages, and a log is no good past a hole. So no commit
//      is deferred, or acknowledged, until one has written the whole log again and synced it.
//  Y5. Leading only saves work. Anyone may take over from a leader who is slow, frozen or dead.
//  Y6. An old copy of the file can give a number out twice. So a commit also checks that the last fsync began
//      after it was written.
#include "sync.h"

#define TAKE_OVER_AFTER (50 * MS)

// `leader` is the last number that its fsync covers, above the round, above this bit.
enum { LEADING = 1, MAX_UNSYNCED = 1 << 20 };

static uint32_t number_in(uint64_t word) { return (uint32_t)(word >> 32); }

static uint64_t seal(uint32_t number, uint64_t key) {
  return (uint64_t)number << 32 | scramble(key ^ number) | 1;
}

static bool is_sealed(uint64_t word, uint64_t key) { return word == seal(number_in(word), key); }
static bool covers(uint64_t word, uint32_t commit) { return number_in(word) - commit < MAX_UNSYNCED; }

struct pending_sync sync_defer(struct sync_state *state) {
  uint64_t failed = LOAD(state->failed);
  uint64_t committed = LOAD(state->committed);
  // Starting far from any old number, no fsync that is under way can seem to cover a new one.
  uint32_t last = is_sealed(committed, 0) ? number_in(committed) : unique_number();
  if (last - number_in(LOAD(state->synced)) >= MAX_UNSYNCED) STORE(state->synced, (uint64_t)last << 32);
  micros now = clock_now();
  bool owed = !sync_damage(state) && SWAP(state->committed, committed, seal(last + 1, 0));
  return (struct pending_sync){owed, last + 1, failed, now};
}

struct pending_sync sync_outstanding(struct sync_state *state) {
  uint64_t committed = LOAD(state->committed);
  uint32_t last = number_in(committed);
  bool owed = !covers(LOAD(state->synced), last) && is_sealed(committed, 0);
  return (struct pending_sync){owed, last, owed ? LOAD(state->failed) : 0, 0};
}

void sync_fail(struct sync_state *state) {
  STORE(state->failed, seal(unique_number(), 0));
  futex_wake(&state->futexes[0], true);
  futex_wake(&state->futexes[1], true);
}

uint64_t sync_damage(struct sync_state *state) {
  uint64_t failed = LOAD(state->failed);
  return failed != LOAD(state->repaired) && is_sealed(failed, 0) ? failed : 0;
}

void sync_repaired(struct sync_state *state, uint64_t damage) { STORE(state->repaired, damage); }

static bool has_failed(struct sync_state *state, struct pending_sync pending) {
  uint64_t failed = LOAD(state->failed);
  return failed != pending.failed && is_sealed(failed, 0);
}

static bool sync_now(struct sync_state *state, const struct log *log) {
  if (log->sync(log->context) == 0) return true;
  sync_fail(state);
  return false;
}

// Those whom a round covers sleep on one futex, and those who came too late for it on the other.
static uint32_t *futex_of(struct sync_state *state, uint64_t leader, bool late) {
  return &state->futexes[((leader >> 1) + late) & 1];
}

static bool lead(struct sync_state *state, uint64_t leader, const struct log *log) {
  uint32_t last = number_in(leader);
  micros began = clock_now();
  bool done = sync_now(state, log);
  while (done) {
    uint64_t synced = LOAD(state->synced);
    if (covers(synced, last) || !covers(LOAD(state->committed), last)) break;
    STORE(state->began, began);
    if (SWAP(state->synced, synced, seal(last, log->identity))) break;
  }
  bool overtaken = !SWAP(state->leader, leader, leader - LEADING);
  futex_wake(futex_of(state, leader, false), true);
  if (overtaken || number_in(LOAD(state->committed)) != last)
    futex_wake(futex_of(state, leader, true), overtaken);
  return done;
}

static bool wait_or_lead(struct sync_state *state, struct pending_sync pending, const struct log *log) {
  uint64_t watched = 0;
  micros take_over_at = 0;
  while (!has_failed(state, pending)) {
    uint64_t leader = LOAD(state->leader);
    uint32_t *futex = futex_of(state, leader, !covers(leader, pending.commit));
    uint32_t seen = LOAD(*futex);
    uint64_t synced = LOAD(state->synced);
    uint64_t committed = LOAD(state->committed);
    if (covers(synced, pending.commit)) {
      return (is_sealed(synced, log->identity) && LOAD(state->began) >= pending.written_at) ||
             sync_now(state, log);
    }
    if (!is_sealed(committed, 0) || !covers(committed, pending.commit)) return sync_now(state, log);
    micros now = clock_now();
    if (leader != watched) watched = leader, take_over_at = now + TAKE_OVER_AFTER;
    if (!(leader & LEADING) || now >= take_over_at) {
      uint64_t mine = (uint64_t)number_in(committed) << 32 | (uint32_t)((leader | LEADING) + 2);
      if (SWAP(state->leader, leader, mine)) return lead(state, mine, log);
    } else if (LOAD(state->leader) == leader && !has_failed(state, pending)) {
      futex_wait(futex, seen, take_over_at);
    }
  }
  return false;
}

bool sync_settle(struct sync_state *state, struct pending_sync pending, const struct log *log) {
  return !pending.owed || (wait_or_lead(state, pending, log) && !has_failed(state, pending));
}
