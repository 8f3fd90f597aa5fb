// How long a connection may wait, as told by its timeout and its busy handler. See busy.c.
#pragma once
#include "connection.h"

// Python's loader knows these by number.
enum cause { NO_CAUSE, TIMED_OUT, HELD_BY_SELF, READ_FIRST, SIGNALLED };

struct refusal {
  // Compared, but never followed: the connection may have closed.
  const struct connection *connection;
  enum cause cause;
  bool own_loop;
  // The timeout was not 0.
  bool patient;
  micros at;
  micros waited;
  micros slept;
  bool retries;
};

// This thread's last refusal, until the connection has got the lock.
extern _Thread_local struct refusal last_refusal;

void busy_watch_sleeps(struct vfs *vfs);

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
