// One fsync for many commits. See sync.c.
#pragma once
#include "../queue/layout.h"

// What somebody is waiting to see on the disk.
struct pending_sync {
  bool owed;
  uint32_t commit;
  // `failed`, as it was when this was made.
  uint64_t failed;
  // 0 for the commit of another.
  micros written_at;
};

// A log, and how to sync it. `sync` gives 0 for success.
struct log {
  // Tells this log from any other, and from itself once it has started over.
  uint64_t identity;
  int (*sync)(void *context);
  void *context;
};

// Numbers a commit that has been written, but is not yet visible. Call it with the log's write lock.
// If nothing is owed, the caller must sync by itself.
struct pending_sync sync_defer(struct sync_state *state);

// The commits that are numbered, and not yet synced.
struct pending_sync sync_outstanding(struct sync_state *state);

// Returns once an fsync has covered `pending`, which may be the caller's own. False if one has failed.
bool sync_settle(struct sync_state *state, struct pending_sync pending, const struct log *log);

// Says that an fsync has failed, and so that no commit that is waiting can be vouched for.
void sync_fail(struct sync_state *state);

// Not 0 if an fsync has failed since the log was last written again in full. Pass it to `sync_repaired`.
uint64_t sync_damage(struct sync_state *state);
void sync_repaired(struct sync_state *state, uint64_t damage);
