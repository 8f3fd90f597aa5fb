// One gated connection. Its main file's methods, and its WAL's, point into this struct.
#pragma once
#include <pthread.h>
#include <stddef.h>

#include "../queue/queue.h"
#include "../sync/sync.h"
#include "sqlite.h"

// The loaders know the first six, and the last two, by number.
enum option {
  DEFERRED = 1,
  // The timeout outranks the program's PRAGMA.
  FORCED_TIMEOUT = 2,
  // Another thread may end a transaction that this one began.
  MOVABLE = 4,
  // The main thread runs an event loop, which the process's other threads need in order to commit.
  MAIN_LOOP = 8,
  NO_TURNS = 16,
  // The program asked for no timeout, and would have had a shorter one.
  LENGTHENED_TIMEOUT = 32,
  // A loader gave the options. Otherwise the timeout may have been changed unseen, or be a busy handler.
  FROM_LOADER = 64,
  OWN_SYNC = 128,
  // Only one of the process's threads runs at a time, even while it is in SQLite.
  GLOBAL_LOCK = 256,
  // It was gated as it opened, by `fairgate run`. A loader may yet give it other options.
  PRELOADED = 512,
  // It belongs to an `open()` handle, which saves a displaced WAL by itself, and tells its caller.
  OWNED = 1024,
  // A scheduler takes its turns, and names and counts them.
  SCHEDULED = 2048,
};

enum { UNKNOWN_TIMEOUT = -1 };

// What this connection has of SQLite's write lock.
enum write_lock {
  NOT_LOCKED,
  // It was taken with the turn, and SQLite has yet to ask for it.
  LOCKED_EARLY,
  LOCKED,
};

// One wait for the lock. It lasts through the retries of SQLite's busy handler.
struct wait {
  micros began;
  // All that the busy handler has meant to sleep.
  micros slept;
  micros refused_at;
  // When the program last had control.
  micros entered;
  uint32_t ticket;
  // SQLite is trying again.
  bool resumed;
  // The program is trying again, after `PRAGMA fairgate_resume`.
  bool keeps_place;
  // It was a read that was refused.
  bool reads;
  // The queue let it try the lock, and the lock was taken.
  bool met_outsider;
  bool signalled;
  bool timed_out;
  bool interrupted;
  // It ended because the holder needs this very thread, or its event loop.
  bool self;
  bool own_loop;
  // Its last refusal is counted in the summary.
  bool tallied;
};

// What became of a turn, for advice.c.
struct turn_record {
  bool is_open;
  bool asked_to_write;
  bool wrote;
  micros waited;
};

enum file_state { IN_PLACE, GONE, REPLACED };

// For displaced.c.
struct open_files {
  // Another VFS may keep them anywhere.
  bool are_plain;
  bool inspected;
  // The index is mapped, and SQLite does not know it yet.
  bool mapped_early;
  // Their inodes, or 0.
  uint64_t database, wal, index;
  micros looked_at;
  enum file_state database_is, wal_is, index_is;
  bool displaced;
  bool wal_is_whole;
  // Its last commit asked for no fsync.
  bool skips_syncs;
  bool warned;
};

struct connection {
  struct file_methods methods;
  const struct file_methods *real;
  struct file *file;
  const struct api *api;
  int sqlite_version;
  // NULL once it has closed, or if other connections share its file through SQLite's shared cache.
  struct sqlite3 *db;
  // The file and `db` close in either order, and the last frees this.
  int references;

  unsigned options;
  int timeout_ms;
  // With LENGTHENED_TIMEOUT, the timeout that the program did not ask for.
  int lengthened_to_ms;
  bool timeout_overwritten;
  // A wait fails as interrupted when the program's signal handlers may need to run.
  bool returns_for_signals;
  bool query_only;
  // Until its scheduler next takes a turn, it serves a handle's reads. The PRAGMA would expire its
  // statements.
  bool is_lent;
  bool own_wal_limit;
  struct open_files files;

  // These are for `fairgate run`.
  bool has_arrived;
  bool is_creator;
  bool is_switching;
  struct tally *tally;
  struct turn_record turn;

  struct connection *next;
  struct connection **previous;
  // Held in each call that takes or gives a lock, since a sibling may take the turn or an early lock away.
  pthread_mutex_t mutex;
  struct member member;
  struct wait wait;
  enum write_lock write_lock;
  bool locked_in_wal;
  // The depth of `PRAGMA fairgate_hold`.
  unsigned holds;
  // The turn may have to go to a sibling when this connection has done with it.
  bool shares_turn;
  // The thread that took the turn or the lock, or 0 if it has neither. Siblings read it with no mutex.
  uintptr_t thread;

  // The lock that SQLite believes it has on the file.
  int file_lock;
  // The thread that took that, or 0 if there is none. Siblings read it with no mutex.
  uintptr_t reader;

  // The rest is for a file in WAL mode.
  volatile struct wal_index *index;
  bool reading;
  // Its read slot is not the first, so the log cannot start over.
  bool reads_log;
  // SQLite will find its snapshot stale, unlock, and lock again.
  bool will_retry;
  uint64_t snapshot;
  // The log's identity at this connection's last commit, until it next does something else.
  uint64_t just_committed;
  enum { NO_CHECKPOINT, CHECKPOINT, CHECKPOINT_IN_TURN } checkpoint;
  micros checkpoint_until;
  micros rest_until;

  struct file_methods wal_methods;
  const struct file_methods *real_wal;
  struct file *wal;
  // Where the last write to the WAL ended, and the farthest of this transaction.
  int64_t write_end;
  int64_t farthest_write;
  struct pending_sync commit_sync;
  struct pending_sync read_sync;
};

static inline struct connection *connection_of(struct file *file) {
  return (struct connection *)((char *)file->methods - offsetof(struct connection, methods));
}

// The process's gated connections. Hold the list's lock to walk it.
extern struct connection *connections;
void connections_lock(void);
void connections_unlock(void);
void connection_list(struct connection *connection);
void connection_unlist(struct connection *connection);

uintptr_t this_thread(void);
bool is_main_thread(void);

// Begins and ends a call from SQLite that takes or gives a lock.
void connection_enter(struct connection *connection);
void connection_leave(struct connection *connection);
bool is_in_gated_call(void);

// Undoes a `PRAGMA busy_timeout` that is outranked.
void connection_force_timeout(struct connection *connection);

// The statement that SQLite is running, if it is among the newest. `none` is set if there surely is none.
struct sqlite3_stmt *running_statement(struct connection *connection, bool *none);

// Whether SQLite already has a snapshot. It then calls no busy handler.
bool has_snapshot(struct connection *connection);
