// The program's busy handler stays in place, and has the last word on when to give up.
//
// A write that finds the lock taken is refused, as in stock SQLite. SQLite drops its snapshot, and its busy
// handler sleeps and tries again. That sleep is skipped and noted, and the retry waits in the queue instead,
// until all that was noted has passed, or the whole timeout if it is sure. So a timeout of 0 fails at once,
// and no wait is served twice.
#include "busy.h"

#include "../run/advice.h"

// How long a retry by a handler of the program's own may wait.
#define LONGEST_UNASKED_WAIT (20 * MS)
// The same where the wait stops every thread, which such a handler is there to avoid.
#define LONGEST_GLOBAL_WAIT (2 * MS)
// The timeout of Python's sqlite3, which runs signal handlers only once the statement has ended.
#define STOCK_TIMEOUT (5000 * MS)

enum { MAX_VFSES = 32 };

_Thread_local struct refusal last_refusal;

static struct {
  struct vfs *vfs;
  int (*sleep)(struct vfs *, int);
} watched[MAX_VFSES];

static int on_sleep(struct vfs *vfs, int duration) {
  struct refusal *refusal = &last_refusal;
  if (refusal->connection && !refusal->retries && (micros)duration <= LONGEST_HANDLER_SLEEP &&
      clock_now() - refusal->at < HANDLER_SLEEPS_WITHIN) {
    refusal->retries = true;
    refusal->slept = (micros)duration;
    return duration;
  }
  for (int at = 0; at < MAX_VFSES; at++) {
    if (LOAD(watched[at].vfs) == vfs) return watched[at].sleep(vfs, duration);
  }
  // Somebody has copied a VFS that was watched.
  pause_for((micros)duration);
  return duration;
}

void busy_watch_sleeps(struct vfs *vfs) {
  connections_lock();
  for (int at = 0; at < MAX_VFSES && watched[at].vfs != vfs && vfs->sleep != on_sleep; at++) {
    if (watched[at].vfs) continue;
    watched[at].sleep = vfs->sleep;
    STORE(watched[at].vfs, vfs);
    STORE(vfs->sleep, on_sleep);
  }
  connections_unlock();
}

int busy_wait_by_default(void *vfs, int tries) {
  enum { SHORT_SLEEPS = 7 };
  bool hopeless = last_refusal.cause == HELD_BY_SELF && clock_now() - last_refusal.at < HANDLER_SLEEPS_WITHIN;
  if (hopeless || tries >= SHORT_SLEEPS + (int)(DEFAULT_TIMEOUT / LONGEST_HANDLER_SLEEP)) return false;
  ((struct vfs *)vfs)->sleep(vfs, (int)(tries < SHORT_SLEEPS ? MS << tries : LONGEST_HANDLER_SLEEP));
  return true;
}

void busy_refuse_for_own_reader(void) {
  last_refusal = (struct refusal){.cause = HELD_BY_SELF, .at = clock_now()};
}

bool busy_timeout_is_sure(const struct connection *connection) {
  return connection->timeout_ms != UNKNOWN_TIMEOUT && (connection->options & (FROM_LOADER | FORCED_TIMEOUT));
}

bool busy_resume(struct connection *connection) {
  struct wait *wait = &connection->wait;
  struct refusal *refusal = &last_refusal;
  if (!wait->refused_at) return wait->resumed;
  if (refusal->connection == connection && refusal->retries) {
    wait->slept += refusal->slept;
    wait->resumed = true;
  } else if (!busy_timeout_is_sure(connection) && !wait->slept &&
             clock_now() - wait->refused_at < HANDLER_RETRIES_WITHIN) {
    struct sqlite3_stmt *statement = running_statement(connection, NULL);
    wait->resumed = statement && !connection->api->stmt_readonly(statement);
  }
  if (refusal->connection == connection) *refusal = (struct refusal){0};
  if (wait->resumed) advice_retried(connection);
  wait->refused_at = 0;
  return wait->resumed;
}

void busy_begin(struct connection *connection, micros now) {
  const struct wait last = connection->wait;
  connection->wait = (struct wait){
      .began = last.keeps_place ? last.began : now,
      .entered = now,
      .ticket = last.keeps_place ? last.ticket : 0,
  };
}

micros busy_deadline(const struct connection *connection, micros now) {
  const struct wait *wait = &connection->wait;
  if (wait->signalled) return wait->began + STOCK_TIMEOUT;
  if (wait->resumed ? busy_timeout_is_sure(connection) : connection->timeout_ms != UNKNOWN_TIMEOUT) {
    return wait->began + later(wait->slept, (micros)connection->timeout_ms * MS);
  }
  if (!wait->resumed) return wait->began + wait->slept;
  if (wait->slept)
    return later(wait->began + wait->slept, end_of_first_sleep(connection->member.shared, wait->began, now));
  return now + earlier(now - wait->began,
                       connection->options & GLOBAL_LOCK ? LONGEST_GLOBAL_WAIT : LONGEST_UNASKED_WAIT);
}

int busy_refuse(struct connection *connection, enum cause cause) {
  struct wait *wait = &connection->wait;
  wait->resumed = false;
  if (wait->interrupted) return RESULT_INTERRUPT;
  wait->refused_at = clock_now();
  last_refusal = (struct refusal){
      .connection = connection,
      .cause = wait->self        ? HELD_BY_SELF
               : wait->signalled ? SIGNALLED
                                 : cause,
      .own_loop = wait->own_loop,
      .will_wait = connection->timeout_ms != 0,
      .at = wait->refused_at,
      .waited = wait->refused_at - wait->began,
  };
  if (!(connection->options & SCHEDULED)) advice_refused(connection, last_refusal.waited);
  return RESULT_BUSY;
}

void busy_end(struct connection *connection) { connection->wait.resumed = false; }
