// Writers and readers that share fsyncs as native/extension/wal-file.c does, on a disk like Linux's: a failed
// fsync gives up on its pages, and each open file is told of the failure once.
// The numbers are those of the invariants in native/sync/sync.c.
#include <string.h>

#include "../../../native/sync/sync.h"
#include "world.h"

enum { FREE = -1, MAX_COMMITS = 1024 };

#define SETTLES_WITHIN (200 * MS)

static struct disk {
  int lock;
  // The commits that readers can see. The next may be being written.
  unsigned published;
  enum { UNWRITTEN, DIRTY, DROPPED, DURABLE } pages[MAX_COMMITS];
  // When each was last written.
  uint64_t written_at[MAX_COMMITS];
  unsigned failures;
} disks[2];

static struct user {
  struct disk *disk;
  unsigned failures_seen;
  // It has been waiting for an fsync since then, if not 0.
  micros settling_since;
} users[MAX_ACTORS];

static struct sync_state *const state = &world.shared.sync;
static uint64_t steps;
static micros longest_fsync, longest_pause;

static void write_page(struct disk *disk, unsigned page) {
  disk->pages[page] = DIRTY;
  disk->written_at[page] = ++steps;
}

static int sync_disk(void *context) {
  struct user *user = context;
  struct disk *disk = user->disk;
  interleave();
  uint64_t began = ++steps;
  pause_for(below(longest_fsync));
  bool fails = (world.troubles & FAILED_FSYNCS) && one_in(20);
  for (unsigned page = 0; page <= disk->published; page++) {
    if (disk->pages[page] == DIRTY && disk->written_at[page] < began)
      disk->pages[page] = fails ? DROPPED : DURABLE;
  }
  note(fails ? "failed fsyncs" : "fsyncs");
  disk->failures += fails;
  bool told = user->failures_seen != disk->failures;
  user->failures_seen = disk->failures;
  interleave();
  return told;
}

// A log is no good past a hole.
static bool is_durable(const struct disk *disk, unsigned commits_in_log) {
  for (unsigned page = 0; page < commits_in_log; page++) {
    if (disk->pages[page] != DURABLE) return false;
  }
  return true;
}

static bool settle(struct user *user, struct pending_sync pending) {
  struct log log = {0x9e3779b97f4a7c15U * (uint64_t)(user->disk - disks + 1), sync_disk, user};
  user->settling_since = world.now;
  bool settled = sync_settle(state, pending, &log);
  user->settling_since = 0;
  return settled;
}

static bool sync_alone(struct user *user) {
  struct pending_sync before = sync_outstanding(state);
  uint64_t damage = sync_damage(state);
  for (unsigned page = 0; damage && page < user->disk->published; page++) {
    if (user->disk->pages[page] != DURABLE) write_page(user->disk, page);
  }
  bool synced = sync_disk(user) == 0;
  if (!synced && sync_outstanding(state).owed) sync_fail(state);
  if (synced && damage) {
    note("repairs");
    sync_repaired(state, damage);
  }
  return synced && !(before.owed && sync_damage(state));
}

static void commit(int actor) {
  struct user *user = &users[actor];
  struct disk *disk = user->disk;
  for (micros pause = 20; disk->lock != FREE; pause = earlier(2 * pause, 20 * MS))
    pause_for(1 + below(pause));
  disk->lock = actor;
  unsigned page = disk->published;
  write_page(disk, page);
  struct pending_sync pending = one_in(8) ? (struct pending_sync){0} : sync_defer(state);
  bool done = pending.owed || sync_alone(user);
  interleave();
  if (done) disk->published++;
  disk->lock = FREE;
  interleave();
  done = done && settle(user, pending);
  note(!done ? "failed commits" : pending.owed ? "deferred commits" : "commits alone");
  require(done || disk->failures, "A commit fails only if an fsync has.");
  require(!done || is_durable(disk, page + 1),
          "Y2, Y3, Y4: a commit is on the disk when it is acknowledged.");
}

static void read_once(struct user *user) {
  unsigned snapshot = user->disk->published;
  struct pending_sync pending = sync_outstanding(state);
  if (pending.owed) note("reads that wait");
  bool settled = settle(user, pending);
  if (world.troubles & (GARBAGE | TWO_LOGS | FAILED_FSYNCS)) return;
  require(settled && is_durable(user->disk, snapshot), "A reader sees only what is on the disk.");
}

static void run(int actor) {
  while (world.actors[actor].rounds > 0) {
    world.actors[actor].rounds--;
    if (one_in(4)) read_once(&users[actor]);
    commit(actor);
    pause_for(below(longest_pause));
  }
}

static void bury(int actor) {
  if (users[actor].disk->lock == actor) users[actor].disk->lock = FREE;
  users[actor].settling_since = 0;
}

static void observe(micros until) {
  bool calm = !world.troubled_at;
  for (int each = 0; each < world.count; each++) {
    const struct actor *actor = &world.actors[each];
    if (!users[each].settling_since || is_frozen(each)) continue;
    require(!calm || !actor->futex || actor->wake_at > until, "No wake-up is lost.");
    micros stall = until - later(later(users[each].settling_since, actor->frozen_until), world.troubled_at);
    note_most("longest stall in ms", stall / MS);
    require(stall < SETTLES_WITHIN, "Y5: a leader who is frozen or dead is overtaken.");
  }
}

static void spoil(void) { scribble(state, sizeof *state); }

static void set_up(void) {
  memset(disks, 0, sizeof disks);
  disks[0].lock = disks[1].lock = FREE;
  longest_fsync = 5U << below(11);
  longest_pause = 10U << below(10);
  for (int each = 0; each < world.count; each++) {
    users[each] = (struct user){.disk = &disks[world.troubles & TWO_LOGS ? each % 2 : 0]};
  }
}

const struct play commits = {set_up, run, bury, observe, spoil};
