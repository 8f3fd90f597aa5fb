// A turn is taken together with SQLite's write lock, and before the snapshot, so that no write fails as
// stale.
//
// Invariants:
//  T1. A connection has a place in the queue only while its thread is in `turn_take`. It keeps only its
//      ticket between calls, so a busy handler that gives up leaves nothing behind.
//  T2. It has the turn only while it has SQLite's lock, a hold, or a transaction that had the lock. One that
//      finds the lock taken outside the gate gives the turn back, and polls as the first waiter. It polls
//      with neither the turn nor a lock, so that it keeps nobody out if it is frozen.
//  T3. No thread waits for a holder that needs that thread in order to finish.
#include "turn.h"

#include <strings.h>

#include "../queue/statistics.h"
#include "../run/advice.h"
#include "busy.h"
#include "holder.h"
#include "siblings.h"

#define SIGNALS_HANDLED_WITHIN (900 * MS)

// A hash of the name of the file on which the event loop's thread is blocked, or 0.
static uint32_t blocked_file;
static _Thread_local bool blocks_loop;

void turn_block_loop(const char *database) {
  blocks_loop = database != NULL;
  STORE(blocked_file, database ? hash_of(database) : 0);
}

static bool must_stand_aside(const struct connection *connection) {
  uint32_t blocked = LOAD(blocked_file);
  return blocked && !blocks_loop && blocked == hash_of(connection->member.database);
}

void turn_unlock(struct connection *connection) {
  if (connection->write_lock == NOT_LOCKED) return;
  connection->write_lock = NOT_LOCKED;
  if (connection->locked_in_wal) {
    connection->real->shm_lock(connection->file, WRITE_SLOT, 1, SHM_UNLOCK | SHM_EXCLUSIVE);
  } else {
    connection->real->unlock(connection->file, connection->file_lock);
  }
  if (connection->member.state != HOLDING && !connection->holds) STORE(connection->thread, 0);
}

void turn_end(struct connection *connection) {
  struct member *member = &connection->member;
  turn_unlock(connection);
  advice_turn_ended(connection);
  if (connection->holds) return;
  STORE(connection->thread, 0);
  if (member->state != HOLDING) return;
  micros now = clock_now();
  bool inherited = connection->shares_turn && siblings_inherit(connection, now);
  queue_release(member, now);
  if (!inherited && !(connection->options & SCHEDULED))
    count_hold(member->shared, now - member->held_since, now);
  connection->shares_turn = false;
}

void turn_note_statement(struct connection *connection) {
  if (connection->member.state != HOLDING || (connection->options & SCHEDULED)) return;
  struct sqlite3_stmt *statement = running_statement(connection, NULL);
  if (statement) holder_set_sql(connection->member.shared, connection->api->sql(statement));
}

// One try. `plan` gets a futex only if it was the queue that said no.
static int try_turn(struct connection *connection, try_lock *lock, micros now, bool last,
                    struct sleep_plan *plan) {
  struct member *member = &connection->member;
  bool polls = connection->wait.met_outsider && queue_is_next(member, now);
  if (!polls && !queue_take(member, now, last, plan)) return RESULT_BUSY;
  plan->futex = NULL;
  int result = lock(connection);
  if (result == RESULT_OK && (polls || !member->shared)) {
    // A hold counts on everybody who gets the lock after its queue was made finding that queue.
    if (!polls) queue_refresh(member, clock_now(), false);
    if (!queue_take(member, now, last, plan)) {
      turn_unlock(connection);
      if (!connection->index) connection->real->unlock(connection->file, connection->file_lock);
      return RESULT_BUSY;
    }
  }
  connection->wait.met_outsider = result != RESULT_OK;
  if (result != RESULT_OK && !polls) queue_step_back(member, now);
  return result;
}

static void note_served(struct connection *connection, enum purpose purpose, micros now) {
  struct member *member = &connection->member;
  bool had_turn = member->state == HOLDING;
  STORE(connection->thread, this_thread());
  queue_served(member, now);
  if (purpose < TO_HOLD) advice_turn_began(connection, now - connection->wait.began);
  if (had_turn || member->state != HOLDING) return;
  holder_set_self(member, now,
                  purpose == TO_HOLD         ? "exclusive()"
                  : purpose == TO_CHECKPOINT ? "(checkpoint)"
                                             : "");
  if (purpose == TO_BEGIN) turn_note_statement(connection);
  if (purpose < TO_READ && !(connection->options & SCHEDULED))
    count_wait(member->shared, now - connection->wait.began, true, now);
}

// Goes past a sibling that has not written, as it could in stock SQLite. A hold goes past any.
static int try_beside_sibling(struct connection *connection, enum purpose purpose, try_lock *lock,
                              micros now) {
  if (purpose != TO_HOLD) siblings_unlock(connection);
  int result = purpose == TO_HOLD ? RESULT_OK : lock(connection);
  if (result != RESULT_OK) return result;
  connection->shares_turn = queue_seize(&connection->member, now);
  if (purpose != TO_HOLD) advice_turn_began(connection, now - connection->wait.began);
  STORE(connection->thread, this_thread());
  return result;
}

static bool is_held_for_own_loop(struct member *member) {
  return member->loop && member->shared && LOAD(member->shared->holder.loop) == member->loop &&
         queue_is_held(member);
}

// The end of a wait for a holder who needs this thread, or may (T3).
static micros own_holder_deadline(const struct connection *connection, enum purpose purpose,
                                  enum siblings_have have) {
  const struct wait *wait = &connection->wait;
  if (purpose != TO_WRITE && purpose != TO_UPGRADE) return 0;
  if (!(connection->options & FROM_LOADER)) return wait->began + wait->slept;
  return have == MOVABLE_WRITE_LOCK ? wait->began + USUAL_TIMEOUT : 0;
}

static void sleep_until(struct connection *connection, struct sleep_plan plan, micros now, micros deadline) {
  struct wait *wait = &connection->wait;
  // Nobody wakes it when a lock that was taken outside the gate comes free, or a snapshot goes stale.
  micros poll = poll_pause(now - wait->began);
  bool whole = plan.futex && plan.until > now
                   ? futex_wait(plan.futex, plan.seen, earlier(plan.until, deadline))
                   : pause_for(earlier(poll, deadline - now));
  if (!whole && connection->timeout_ms == connection->lengthened_to_ms) wait->signalled = true;
  if (connection->db && connection->sqlite_version >= HAS_IS_INTERRUPTED) {
    wait->interrupted = connection->api->is_interrupted(connection->db);
  }
  if (!connection->returns_for_signals) return;
  // A signal that comes between two sleeps, or to another thread, cuts none short.
  if (!whole || (clock_now() - wait->entered > SIGNALS_HANDLED_WITHIN && is_main_thread()))
    wait->interrupted = true;
}

static void take_place(struct connection *connection, enum purpose purpose, micros now) {
  struct member *member = &connection->member;
  struct wait *wait = &connection->wait;
  if (must_stand_aside(connection)) {
    queue_leave(member, now);
  } else if (member->state == IDLE) {
    if (!wait->ticket) wait->ticket = queue_ticket(member, purpose == TO_CHECKPOINT);
    queue_enter(member, wait->ticket, now);
  }
}

// After a try that failed, sees whether the holder is one that needs this thread (T3). Gives false if the
// wait is then over, with its result.
static bool may_wait_on(struct connection *connection, enum purpose purpose, try_lock *lock, micros now,
                        bool looks, int *result) {
  struct wait *wait = &connection->wait;
  enum siblings_have have = looks ? siblings_have(connection->member.database, connection) : NOTHING;
  bool may_pass =
      have != NOTHING && (purpose == TO_BEGIN ? have == TURN : purpose == TO_HOLD || have < WRITE_LOCK);
  if (may_pass && purpose < TO_READ) *result = try_beside_sibling(connection, purpose, lock, now);
  if (*result != RESULT_BUSY) return false;
  wait->own_loop = is_held_for_own_loop(&connection->member);
  wait->self = have != NOTHING || wait->own_loop;
  return !wait->self || may_pass || now < own_holder_deadline(connection, purpose, have);
}

// A signal may bring the end nearer. A first read whose timeout is unknown waits on while the queue moves.
static micros revised(const struct connection *connection, enum purpose purpose, micros deadline,
                      micros now) {
  const struct wait *wait = &connection->wait;
  struct shared *shared = connection->member.shared;
  if (wait->signalled) return earlier(deadline, busy_deadline(connection, now));
  if (purpose != TO_BEGIN || connection->timeout_ms != UNKNOWN_TIMEOUT || !shared) return deadline;
  return later(deadline,
               earlier(LOAD(shared->handed_over_at) + USUAL_TIMEOUT, wait->began + DEFAULT_TIMEOUT));
}

// The first round takes no place, and the second makes the queue if there is none.
static int wait_for_turn(struct connection *connection, enum purpose purpose, try_lock *lock,
                         micros deadline) {
  struct member *member = &connection->member;
  struct wait *wait = &connection->wait;
  for (int round = 0;; round++) {
    micros now = clock_now();
    deadline = revised(connection, purpose, deadline, now);
    bool last = now >= deadline || wait->interrupted;
    queue_refresh(member, now, purpose != TO_CHECKPOINT && (round == 1 || member->state == WAITING));
    if (round > 0 || wait->ticket) take_place(connection, purpose, now);
    struct sleep_plan plan = {0};
    // A refusal that the busy handler will retry need not look for the dead.
    bool final = last && (deadline || connection->timeout_ms <= 0 || purpose != TO_WRITE);
    int result =
        must_stand_aside(connection) && !last ? RESULT_BUSY : try_turn(connection, lock, now, final, &plan);
    if (result == RESULT_OK) note_served(connection, purpose, now);
    if (result != RESULT_BUSY) return result;
    if (!may_wait_on(connection, purpose, lock, now, round == 0 || wait->self, &result)) return result;
    if (last || (purpose == TO_UPGRADE && snapshot_is_stale(connection))) return RESULT_BUSY;
    if (round == 0) {
      if ((connection->options & MAIN_LOOP) && is_main_thread()) turn_block_loop(member->database);
      continue;
    }
    if (purpose == TO_UPGRADE || wait->self) plan.until = earlier(plan.until, now + LONGEST_POLL);
    sleep_until(connection, plan, now, deadline);
  }
}

int turn_take(struct connection *connection, enum purpose purpose, try_lock *lock, micros deadline) {
  struct member *member = &connection->member;
  struct wait *wait = &connection->wait;
  int result = wait_for_turn(connection, purpose, lock, deadline);
  if (blocks_loop) turn_block_loop(NULL);
  if (result == RESULT_OK) wait->self = false;
  if (result == RESULT_OK) return result;
  micros now = clock_now();
  queue_leave(member, now);
  bool expired = connection->timeout_ms >= 0 && now >= wait->began + (micros)connection->timeout_ms * MS;
  if (expired && purpose < TO_READ && !wait->timed_out && !(connection->options & SCHEDULED)) {
    wait->timed_out = true;
    if (member->shared) count_wait(member->shared, now - wait->began, false, now);
  }
  return result;
}

// VACUUM INTO reads the file for a long time, inside a transaction of its own, and never writes it.
static bool is_vacuum(struct connection *connection, struct sqlite3_stmt *statement) {
  const char *sql = connection->api->sql(statement);
  return sql && strncasecmp(skip_blanks(sql), "vacuum", sizeof "vacuum" - 1) == 0;
}

bool turn_is_wanted(struct connection *connection, bool for_any_write, enum purpose *purpose,
                    micros *deadline) {
  const struct api *api = connection->api;
  if (connection->options & NO_TURNS) return false;
  if (busy_resume(connection)) {
    *purpose = connection->wait.reads ? TO_READ : TO_WRITE;
    *deadline = busy_deadline(connection, clock_now());
    return true;
  }
  if (!connection->db || connection->query_only) return false;
  bool begins = !(connection->options & DEFERRED) && !api->get_autocommit(connection->db);
  if (!begins && !for_any_write) return false;
  bool none = false;
  struct sqlite3_stmt *statement = running_statement(connection, &none);
  // SQLite is reading the schema, and will unlock again at once.
  if (none) return false;
  bool writes = statement && !api->stmt_readonly(statement);
  if (writes ? is_vacuum(connection, statement) : !begins) return false;
  micros now = clock_now();
  busy_begin(connection, now);
  *purpose = writes ? TO_WRITE : TO_BEGIN;
  *deadline = !writes && connection->timeout_ms == UNKNOWN_TIMEOUT ? now + USUAL_TIMEOUT
                                                                   : busy_deadline(connection, now);
  if (writes && !busy_timeout_is_sure(connection)) *deadline = now;
  return true;
}
