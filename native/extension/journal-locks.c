// Turns on a file with a rollback journal. A commit waits for every reader there, so a connection waits for
// its turn only before its shared lock, never with it.
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "../run/startup.h"
#include "busy.h"
#include "displaced.h"
#include "locks.h"
#include "siblings.h"
#include "turn.h"

enum { WRITE_VERSION_OFFSET = 18, WAL_VERSION = 2, MAX_PATH_BYTES = 4200 };

bool file_is_in_wal(struct file *file) {
  unsigned char version = 0;
  return file->methods->read(file, &version, 1, WRITE_VERSION_OFFSET) == RESULT_OK && version == WAL_VERSION;
}

// A journal that begins with a zero, or is not there, has nothing to roll back.
static bool may_have_hot_journal(const struct connection *connection) {
  char path[MAX_PATH_BYTES];
  (void)snprintf(path, sizeof path, "%s-journal", connection->member.database);
  if (access(path, F_OK) != 0) return false;
  int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  char first = 0;
  bool empty = descriptor >= 0 && read(descriptor, &first, 1) >= 0 && first == 0;
  if (descriptor >= 0) close(descriptor);
  return !empty;
}

static int try_shared(struct connection *connection) {
  return connection->real->lock(connection->file, FILE_SHARED);
}

static int try_reserved(struct connection *connection) {
  int result = connection->real->lock(connection->file, FILE_RESERVED);
  if (result != RESULT_OK) return result;
  connection->write_lock = LOCKED_EARLY;
  connection->locked_in_wal = false;
  return result;
}

// Everybody takes a reserved lock as proof that the journal is a living writer's. So none is taken early
// while there is a journal that SQLite may have to roll back.
int try_journal_lock(struct connection *connection) {
  int reserved = false;
  // A waiter that was frozen with its shared lock would stop the holder's commit.
  if (connection->wait.met_outsider) connection->real->check_reserved(connection->file, &reserved);
  int result = reserved ? RESULT_BUSY : try_shared(connection);
  if (result != RESULT_OK) return result;
  if (may_have_hot_journal(connection)) {
    result = connection->real->check_reserved(connection->file, &reserved);
  } else {
    result = try_reserved(connection);
  }
  if (reserved) result = RESULT_BUSY;
  if (result != RESULT_OK) connection->real->unlock(connection->file, connection->file_lock);
  return result;
}

// In a crowd some commit is nearly always keeping readers out, so a reader takes a place, but goes in
// whenever its busy handler finds a gap.
static int begin_plain_read(struct connection *connection, bool resumed) {
  struct wait *wait = &connection->wait;
  int result = try_shared(connection);
  if (result == RESULT_BUSY && resumed) {
    result = turn_take(connection, TO_READ, try_shared, wait->began + wait->slept);
    turn_end(connection);
  }
  if (resumed) busy_end(connection);
  if (result != RESULT_BUSY || (connection->options & NO_TURNS) || file_is_in_wal(connection->file))
    return result;
  if (!resumed) busy_begin(connection, clock_now());
  wait->reads = true;
  return busy_refuse(connection, TIMED_OUT);
}

static int begin_read(struct connection *connection) {
  struct wait *wait = &connection->wait;
  int inspection = connection->files.inspected ? RESULT_OK : displaced_inspect(connection);
  if (inspection != RESULT_OK) return inspection;
  connection->files.inspected = true;
  enum purpose purpose = TO_WRITE;
  micros deadline = 0;
  bool wanted = turn_is_wanted(connection, true, &purpose, &deadline);
  if (!wanted || purpose == TO_READ) return begin_plain_read(connection, wanted);
  if (file_is_in_wal(connection->file)) return begin_plain_read(connection, true);
  int result = turn_take(connection, purpose, try_journal_lock, deadline);
  if (result != RESULT_BUSY) return result;
  wait->resumed = purpose == TO_WRITE || !wait->self;
  result = try_shared(connection);
  return result == RESULT_BUSY ? busy_refuse(connection, TIMED_OUT) : result;
}

static int begin_write(struct connection *connection) {
  connection->file_lock = FILE_SHARED;
  if (connection->write_lock == NOT_LOCKED) {
    bool resumed = busy_resume(connection);
    if (!resumed) busy_begin(connection, clock_now());
    int result = turn_take(connection, TO_WRITE, try_reserved, 0);
    if (result == RESULT_BUSY)
      return busy_refuse(connection, has_snapshot(connection) && !resumed ? READ_FIRST : TIMED_OUT);
    if (result != RESULT_OK) return result;
  }
  busy_end(connection);
  turn_note_statement(connection);
  return RESULT_OK;
}

int on_lock(struct file *file, int level) {
  struct connection *connection = connection_of(file);
  if (!connection->has_arrived && connection->file_lock == FILE_UNLOCKED) startup_arrive(connection);
  connection->has_arrived = true;
  if (level > FILE_RESERVED && !displaced_may_tidy(connection)) return RESULT_BUSY;
  connection_enter(connection);
  int result = level == FILE_SHARED && connection->file_lock == FILE_UNLOCKED ? begin_read(connection)
               : level == FILE_RESERVED && !(connection->options & NO_TURNS)
                   ? begin_write(connection)
                   : connection->real->lock(file, level);
  if (result == RESULT_OK && level > connection->file_lock) connection->file_lock = level;
  if (result == RESULT_OK && level == FILE_SHARED) STORE(connection->reader, this_thread());
  if (result == RESULT_BUSY && level > FILE_RESERVED && (connection->options & PRELOADED) &&
      siblings_read(connection)) {
    busy_refuse_for_own_reader();
  }
  if (level > FILE_SHARED && connection->write_lock == LOCKED_EARLY && !connection->locked_in_wal) {
    connection->write_lock = LOCKED;
    connection->turn.asked_to_write = true;
  }
  if (level > FILE_RESERVED) connection->turn.wrote = true;
  connection_leave(connection);
  return result;
}

int on_unlock(struct file *file, int level) {
  struct connection *connection = connection_of(file);
  connection_enter(connection);
  // SQLite has rolled back a dead writer's journal, and the transaction that has the turn is yet to begin.
  bool recovered = level == FILE_SHARED && connection->file_lock > FILE_RESERVED && connection->thread &&
                   connection->write_lock == NOT_LOCKED;
  if (level == FILE_UNLOCKED) displaced_unmap(connection);
  int result = connection->real->unlock(file, level);
  if (level < connection->file_lock) connection->file_lock = level;
  if (level == FILE_UNLOCKED) STORE(connection->reader, 0);
  if (!connection->index && recovered) {
    try_reserved(connection);
  } else if (!connection->index) {
    connection->write_lock = NOT_LOCKED;
    turn_end(connection);
    busy_end(connection);
  }
  connection_leave(connection);
  return result;
}
