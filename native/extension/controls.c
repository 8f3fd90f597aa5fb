#include "controls.h"

#include <limits.h>
#include <stdlib.h>
#include <strings.h>

#include "../run/advice.h"
#include "../run/startup.h"
#include "busy.h"
#include "deadline.h"
#include "locks.h"
#include "turn.h"

static int try_nothing(struct connection *connection) {
  (void)connection;
  return RESULT_OK;
}

// A hold keeps the turn but not the lock, which it takes only to see that nobody is still writing.
static int hold(struct connection *connection) {
  struct member *member = &connection->member;
  if (connection->options & NO_TURNS) return RESULT_OK;
  queue_refresh(member, clock_now(), true);
  // Those who have been writing alone find a new queue within this time.
  if (member->shared && !queue_is_known(member, clock_now())) pause_for(2 * LOOK_FOR_FILE_EVERY);
  micros now = clock_now();
  busy_begin(connection, now);
  if (connection->write_lock != NOT_LOCKED) {
    if (member->state != HOLDING) connection->shares_turn = queue_seize(member, now);
  } else {
    try_lock *lock = connection->index                     ? try_wal_lock
                     : connection->file_lock > FILE_SHARED ? try_nothing
                                                           : try_journal_lock;
    int result = turn_take(connection, TO_HOLD, lock, busy_deadline(connection, now));
    if (result != RESULT_OK) return result == RESULT_BUSY ? busy_refuse(connection, TIMED_OUT) : result;
    connection->holds++;
    turn_unlock(connection);
    if (lock == try_journal_lock) connection->real->unlock(connection->file, connection->file_lock);
    return RESULT_OK;
  }
  connection->holds++;
  return RESULT_OK;
}

static int release(struct connection *connection) {
  if (connection->holds && --connection->holds == 0 && connection->write_lock == NOT_LOCKED)
    turn_end(connection);
  return RESULT_OK;
}

static bool is_true(const char *value) {
  return strtol(value, NULL, 10) || !strcasecmp(value, "on") || !strcasecmp(value, "yes") ||
         !strcasecmp(value, "true");
}

// `PRAGMA fairgate_timeout` is a loader's, and changes even a forced timeout: a switch to WAL is brief.
static void follow_timeout(struct connection *connection, const char *value, bool by_loader) {
  if (by_loader || (connection->options & FORCED_TIMEOUT)) connection->timeout_overwritten = true;
  if (!by_loader && (connection->options & FORCED_TIMEOUT)) return;
  long ms = strtol(value, NULL, value[0] == '0' && (value[1] | 32) == 'x' ? 16 : 10);
  connection->timeout_ms = ms > 0 && ms <= INT_MAX             ? (int)ms
                           : connection->options & FROM_LOADER ? 0
                                                               : UNKNOWN_TIMEOUT;
}

// `words` are a result or an error to fill in, the name, and the value if there is one.
static int on_pragma(struct connection *connection, char **words) {
  const char *name = words[1];
  const char *value = words[2];
  bool holds = !strcasecmp(name, "fairgate_hold");
  connection->just_committed = 0;
  // A loader says this just before it sets the journal mode.
  if (strcasecmp(name, "journal_mode") != 0) connection->is_switching = !strcasecmp(name, "fairgate_switch");
  connection_force_timeout(connection);
  if (holds || !strcasecmp(name, "fairgate_release")) {
    connection_enter(connection);
    int result = holds ? hold(connection) : release(connection);
    connection_leave(connection);
    if (result == RESULT_BUSY) words[0] = connection->api->mprintf("database is locked");
    // Otherwise SQLite would give the PRAGMA a column with no name, which Python takes for lack of memory.
    return result == RESULT_OK ? RESULT_NOTFOUND : result;
  }
  if (value && !strcasecmp(name, "busy_timeout")) follow_timeout(connection, value, false);
  if (value && !strcasecmp(name, "fairgate_timeout")) follow_timeout(connection, value, true);
  // For Python's open(), which has SQLite's own waits stay short. After a wait that was interrupted, the
  // second gives the next one its ticket and its start.
  if (value && !strcasecmp(name, "fairgate_wait")) {
    connection->timeout_ms = (int)strtol(value, NULL, 10);
    connection->returns_for_signals = true;
    deadline_watch(connection);
  }
  if (!strcasecmp(name, "fairgate_resume")) connection->wait.keeps_place = true;
  if (!strcasecmp(name, "fairgate_unsaved") && connection->index) {
    words[0] =
        connection->api->mprintf("%u", connection->index->header->frames - connection->index->backfilled);
    return RESULT_OK;
  }
  if (value && !strcasecmp(name, "query_only")) connection->query_only = is_true(value);
  if (value && !strcasecmp(name, "journal_size_limit")) connection->own_wal_limit = true;
  return connection->real->control(connection->file, CONTROL_PRAGMA, (void *)words);
}

// SQLite has published the commit, and unlocked.
static int finish_commit(struct connection *connection) {
  static bool warned;
  bool in_wal = connection->index != NULL;
  if (!LOAD(warned) && writes_attached_file(connection, &in_wal) && in_wal) {
    warn_once(
        &warned, "a transaction on ", connection->member.database,
        " also wrote to an attached file. One of them is in WAL mode, so a crash could keep the commit in "
        "one file and lose it in the other. To prevent that, run PRAGMA journal_mode = DELETE on each, and "
        "set FAIRGATE_WAL=0.");
  }
  if (connection->is_switching && !connection->index && file_is_in_wal(connection->file))
    advice_switched(connection);
  connection->is_switching = false;
  unsigned char header[HEADER_BYTES];
  if (connection->is_creator && !connection->index &&
      connection->real->read(connection->file, header, sizeof header, 0) == RESULT_OK) {
    startup_note_header(connection, header);
  }
  if (connection->index && !(connection->options & NO_TURNS))
    connection->just_committed = connection->index->header->salt;
  return wal_settle(connection, &connection->commit_sync);
}

int on_control(struct file *file, int operation, void *argument) {
  struct connection *connection = connection_of(file);
  if (operation == CONTROL_PRAGMA) return on_pragma(connection, (char **)argument);
  if (operation == CONTROL_FAIRGATE) {
    // Calls on a shared cache come from any of its connections, and there is no telling which.
    if (argument != connection->db) connection->db = NULL;
    return RESULT_OK;
  }
  int result = operation == CONTROL_COMMIT_PHASETWO ? finish_commit(connection) : RESULT_OK;
  return result == RESULT_OK ? connection->real->control(file, operation, argument) : result;
}
