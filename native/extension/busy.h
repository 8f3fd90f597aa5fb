// How long a connection may wait, as told by its timeout and its busy handler. See busy.c.
#pragma once
#include "connection.h"

// SQLite's own handler sleeps right after the refusal, and never for longer than this.
#define HANDLER_SLEEPS_WITHIN (20 * MS)
#define LONGEST_HANDLER_SLEEP (100 * MS)
// A handler of the program's own is not seen. A retry this soon is taken to be its.
#define HANDLER_RETRIES_WITHIN (250 * MS)
// Most drivers' timeout. It stands in for one that is unknown.
#define USUAL_TIMEOUT (5000 * MS)
// For a program that sets none.
#define DEFAULT_TIMEOUT (60000 * MS)
#define LONGEST_POLL (5 * MS)

// Between tries of a lock whose holder will wake nobody.
static inline micros poll_pause(micros waited) { return earlier(100 + waited / 64, LONGEST_POLL); }

// A busy handler's first sleeps are so short that a crowd would spend its time waking from them. So in a
// queue that is moving, the first lasts until this long after the wait began. Otherwise it gives 0.
static inline micros end_of_first_sleep(struct shared *shared, micros began, micros now) {
  bool moving = shared && now + MS - LOAD(shared->handed_over_at) < HANDLER_SLEEPS_WITHIN;
  return moving ? began + 2 * LONGEST_HANDLER_SLEEP : 0;
}

// Python's loader knows these by number.
enum cause { NO_CAUSE, TIMED_OUT, HELD_BY_SELF, READ_FIRST, SIGNALLED };

struct refusal {
  // Compared, but never followed: the connection may have closed.
  const struct connection *connection;
  enum cause cause;
  bool own_loop;
  // The timeout was not 0.
  bool will_wait;
  micros at;
  micros waited;
  micros slept;
  bool retries;
};

// This thread's last refusal, until the connection has got the lock.
extern _Thread_local struct refusal last_refusal;

void busy_watch_sleeps(struct vfs *vfs);

// A busy handler, until the program sets its own. Unlike SQLite's, it never waits for its own thread.
int busy_wait_by_default(void *vfs, int tries);
// Tells it that a commit is being kept out by a reader in this thread.
void busy_refuse_for_own_reader(void);

// If not, the C API may have changed it unseen, and it bounds only the waits that no busy handler takes part
// in.
bool busy_timeout_is_sure(const struct connection *connection);

// Whether SQLite is trying again after a refusal. If not, `busy_begin` must come before any wait.
bool busy_resume(struct connection *connection);
void busy_begin(struct connection *connection, micros now);

// The end of the wait, as far as is known.
micros busy_deadline(const struct connection *connection, micros now);

// Gives the result for SQLite. `cause` is for when the wait itself has found no other.
int busy_refuse(struct connection *connection, enum cause cause);
void busy_end(struct connection *connection);
