// Turns on a file in WAL mode. A transaction takes a shared lock on a read slot, checks that its snapshot is
// still the newest, and later asks for the write slot. It waits at the first, where it holds nothing.
#include "busy.h"
#include "displaced.h"
#include "locks.h"
#include "turn.h"

// Differs after any commit, and after the log has started over.
static uint64_t newest_snapshot(const struct connection *connection) {
  volatile struct index_header *header = connection->index->header;
  return header->salt ^ ((uint64_t)header->commits << 32 | header->frames);
}

bool snapshot_is_stale(const struct connection *connection) {
  return connection->snapshot != newest_snapshot(connection);
}

int try_wal_lock(struct connection *connection) {
  if (connection->write_lock != NOT_LOCKED) return RESULT_OK;
  int result = connection->real->shm_lock(connection->file, WRITE_SLOT, 1, SHM_LOCK | SHM_EXCLUSIVE);
  if (result != RESULT_OK) return result;
  connection->write_lock = LOCKED_EARLY;
  connection->locked_in_wal = true;
  return result;
}

// A transaction that had the turn may have read commits that are not yet on the disk. If it leaves no commit
// of its own to wait for, it waits for those.
static void end_turn(struct connection *connection) {
  bool owes = connection->commit_sync.owed;
  struct pending_sync seen = owes ? (struct pending_sync){0} : wal_unsynced(connection);
  turn_end(connection);
  connection->snapshot = newest_snapshot(connection);
  wal_settle_read(connection, &seen);
}

static int begin_read(struct connection *connection, int slot) {
  volatile struct wal_index *index = connection->index;
  // The first commit of a log that starts over changes its read slot midway.
  if (connection->write_lock == LOCKED)
    return connection->real->shm_lock(connection->file, slot, 1, SHM_LOCK | SHM_SHARED);
  micros now = clock_now();
  int placing = connection->write_lock == NOT_LOCKED ? displaced_check_read(connection, now) : RESULT_OK;
  if (placing != RESULT_OK) return placing;
  connection->snapshot = newest_snapshot(connection);
  connection->just_committed = 0;
  enum purpose purpose = TO_WRITE;
  micros deadline = 0;
  bool wanted =
      connection->write_lock == NOT_LOCKED && turn_is_wanted(connection, false, &purpose, &deadline);
  if (wanted && purpose == TO_READ) busy_end(connection);
  if (wanted && purpose != TO_READ) {
    bool served = turn_take(connection, purpose, try_wal_lock, deadline) == RESULT_OK;
    // One that has had its wait does not get another when it comes to write.
    connection->wait.resumed = !served && (purpose == TO_WRITE || !connection->wait.self);
    // Being refused any read slot but the first makes SQLite look again at once. Only from the first can a
    // writer start the log over, and it is given that one only if the log has all been checkpointed.
    bool outdated = snapshot_is_stale(connection) || index->backfilled == index->header->frames;
    if (served && outdated && slot > FIRST_READ_SLOT && index->header->frames > 0) return RESULT_BUSY;
  } else if (connection->write_lock == NOT_LOCKED) {
    queue_refresh(&connection->member, now, false);
  }
  int result = connection->real->shm_lock(connection->file, slot, 1, SHM_LOCK | SHM_SHARED);
  if (result == RESULT_OK) {
    connection->reading = true;
    connection->will_retry = snapshot_is_stale(connection);
    // A writer waits for the commits that it has seen once it has passed the turn on. A scheduler may
    // have taken the turn for it ahead of the lock.
    bool writes =
        connection->write_lock != NOT_LOCKED ||
        ((connection->options & SCHEDULED) && connection->member.state == HOLDING && !connection->holds);
    connection->read_sync = writes ? (struct pending_sync){0} : wal_unsynced(connection);
  } else if (result != RESULT_BUSY) {
    turn_end(connection);
  }
  return result;
}

static int end_read(struct connection *connection, int slot) {
  if (connection->write_lock != LOCKED) {
    if (!connection->will_retry) {
      if (connection->thread) end_turn(connection);
      busy_end(connection);
    }
    connection->reading = connection->will_retry = false;
    connection->read_sync.owed = connection->commit_sync.owed = false;
  }
  return connection->real->shm_lock(connection->file, slot, 1, SHM_UNLOCK | SHM_SHARED);
}

static int begin_write(struct connection *connection) {
  if (connection->is_lent && connection->checkpoint == NO_CHECKPOINT) return RESULT_READONLY;
  struct wait *wait = &connection->wait;
  if (connection->write_lock == NOT_LOCKED) {
    bool resumed = busy_resume(connection);
    if (!resumed) busy_begin(connection, clock_now());
    // With no snapshot to keep, it is refused now, and waits when SQLite has dropped its read slot.
    bool upgrades = connection->reading && has_snapshot(connection);
    bool waits = (upgrades && !resumed) || !connection->reading;
    micros deadline = waits ? busy_deadline(connection, clock_now()) : 0;
    int result = connection->reading && snapshot_is_stale(connection)
                     ? RESULT_BUSY
                     : turn_take(connection, upgrades ? TO_UPGRADE : TO_WRITE, try_wal_lock, deadline);
    bool stale = connection->reading && snapshot_is_stale(connection);
    if (result == RESULT_OK && stale) turn_end(connection);
    if (result != RESULT_OK && result != RESULT_BUSY) return result;
    if (result == RESULT_BUSY || stale) {
      result = busy_refuse(connection, upgrades && stale && !wait->timed_out ? READ_FIRST : TIMED_OUT);
      return result == RESULT_BUSY && upgrades && stale ? RESULT_BUSY_SNAPSHOT : result;
    }
  }
  connection->write_lock = LOCKED;
  connection->turn.asked_to_write = true;
  connection->farthest_write = 0;
  connection->read_sync.owed = false;
  busy_end(connection);
  turn_note_statement(connection);
  return RESULT_OK;
}

static int dispatch(struct connection *connection, int slot, int count, int flags) {
  bool locks = flags & SHM_LOCK;
  if (slot >= FIRST_READ_SLOT && (flags & SHM_SHARED)) {
    int result = locks ? begin_read(connection, slot) : end_read(connection, slot);
    connection->reads_log = locks && result == RESULT_OK && slot > FIRST_READ_SLOT;
    return result;
  }
  if (slot == CHECKPOINT_SLOT && count == 1 && (flags & SHM_EXCLUSIVE)) {
    if (locks) return checkpoint_begin(connection);
    checkpoint_end(connection);
  } else if (slot == WRITE_SLOT && (flags & SHM_EXCLUSIVE) && !(connection->options & NO_TURNS)) {
    // With no read slot and no checkpoint, SQLite wants the lock for a moment, to check or rebuild its index.
    bool writes = connection->reading || connection->checkpoint != NO_CHECKPOINT;
    if (locks && writes) return begin_write(connection);
    if (!locks && connection->write_lock == LOCKED) {
      end_turn(connection);
      return RESULT_OK;
    }
    if (connection->write_lock == LOCKED_EARLY) return RESULT_OK;
  }
  return connection->real->shm_lock(connection->file, slot, count, flags);
}

int on_shm_lock(struct file *file, int slot, int count, int flags) {
  struct connection *connection = connection_of(file);
  connection_enter(connection);
  if (!connection->index) {
    volatile void *address = NULL;
    connection->real->shm_map(file, 0, INDEX_REGION_BYTES, false, &address);
    connection->index = address;
    if (address) displaced_note_files(connection);
  }
  if (!connection->wal) wal_wrap(connection);
  int result = connection->index ? dispatch(connection, slot, count, flags)
                                 : connection->real->shm_lock(file, slot, count, flags);
  connection_leave(connection);
  return result;
}

int on_shm_map(struct file *file, int region, int size, int extend, volatile void **address) {
  struct connection *connection = connection_of(file);
  connection->files.mapped_early = false;
  // The file has turned out to be in WAL mode, where the lock that was taken for a journal means nothing.
  if (!connection->index && LOAD(connection->thread)) {
    connection_enter(connection);
    turn_end(connection);
    connection_leave(connection);
  }
  return connection->real->shm_map(file, region, size, extend, address);
}

int on_shm_unmap(struct file *file, int remove) {
  struct connection *connection = connection_of(file);
  connection_enter(connection);
  if (connection->locked_in_wal) turn_end(connection);
  displaced_save_wal(connection);
  connection->index = NULL;
  connection->reading = connection->reads_log = false;
  connection_leave(connection);
  return connection->real->shm_unmap(file, remove);
}
