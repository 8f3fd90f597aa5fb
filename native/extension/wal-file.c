// Where the WAL's own reads, writes and syncs meet the shared fsync.
//
// With others waiting, a commit's sync is skipped. SQLite then publishes the commit and unlocks, and the wait
// for the disk comes in COMMIT_PHASETWO, whose error reaches the caller. A reader waits at its first read of
// the WAL: SQLite empties its cache when the snapshot changes, so there is no other way to a new commit.
#include <string.h>

#include "../run/startup.h"
#include "displaced.h"
#include "locks.h"

enum { WAL_HEADER_BYTES = 32, FRAME_HEADER_BYTES = 24, REWRITE_BYTES = 8192, FIRST_ATTACHED = 2 };

static struct connection *owner_of(struct file *wal) {
  return (struct connection *)((char *)wal->methods - offsetof(struct connection, wal_methods));
}

static int sync_wal(void *context) {
  struct connection *connection = context;
  return connection->real_wal->sync(connection->wal, SYNC_NORMAL);
}

struct pending_sync wal_unsynced(struct connection *connection) {
  struct shared *shared = connection->member.shared;
  return shared && connection->wal ? sync_outstanding(&shared->sync) : (struct pending_sync){0};
}

int wal_settle(struct connection *connection, struct pending_sync *pending) {
  struct pending_sync owed = *pending;
  struct shared *shared = connection->member.shared;
  pending->owed = false;
  if (!owed.owed || !connection->wal) return RESULT_OK;
  if (!shared || !connection->index) return sync_wal(connection);
  struct log log = {connection->index->header->salt, sync_wal, connection};
  return sync_settle(&shared->sync, owed, &log) ? RESULT_OK : RESULT_IOERR_FSYNC;
}

// Makes every page dirty again, so that the next fsync cannot leave out one that a failed fsync gave up on.
static int rewrite(struct connection *connection, int64_t end) {
  const struct file_methods *real = connection->real_wal;
  char bytes[REWRITE_BYTES];
  int result = RESULT_OK;
  for (int64_t at = 0; result == RESULT_OK && at < end; at += REWRITE_BYTES) {
    int length = (int)earlier(REWRITE_BYTES, (uint64_t)(end - at));
    result = real->read(connection->wal, bytes, length, at);
    if (result == RESULT_OK) result = real->write(connection->wal, bytes, length, at);
  }
  return result;
}

// No byte before this changes while the connection reads from the log, or checkpoints it.
static int64_t end_of_commits(const struct connection *connection) {
  if (!connection->index) return 0;
  volatile struct index_header *header = connection->index->header;
  int64_t frames = header->frames;
  int64_t page_size = page_size_in(header);
  return frames ? WAL_HEADER_BYTES + frames * (FRAME_HEADER_BYTES + page_size) : 0;
}

int wal_settle_read(struct connection *connection, struct pending_sync *pending) {
  struct shared *shared = connection->member.shared;
  if (!pending->owed || !shared || !connection->wal || !connection->reads_log)
    return wal_settle(connection, pending);
  if (!sync_damage(&shared->sync) && wal_settle(connection, pending) == RESULT_OK) return RESULT_OK;
  // Commits whose fsync failed are still visible, and no writer may come to save them. The first try may
  // only be told of that same failure, which Linux reports once to each descriptor.
  pending->owed = false;
  int result = RESULT_IOERR_FSYNC;
  for (int tries = 0; tries < 2 && result != RESULT_OK; tries++) {
    result = rewrite(connection, end_of_commits(connection));
    if (result == RESULT_OK) result = sync_wal(connection);
    if (result != RESULT_OK) sync_fail(&shared->sync);
  }
  return result;
}

bool writes_attached_file(struct connection *connection, bool *in_wal) {
  const struct api *api = connection->api;
  struct sqlite3 *db = connection->db;
  bool writes = false;
  for (int at = FIRST_ATTACHED; db && connection->sqlite_version >= HAS_DB_NAME && api->db_name(db, at);
       at++) {
    const char *name = api->db_name(db, at);
    const char *path = api->db_filename(db, name);
    struct file *file = NULL;
    if (!path || !*path || api->txn_state(db, name) != TRANSACTION_WRITE) continue;
    writes = true;
    if (in_wal && api->file_control(db, name, CONTROL_FILE_POINTER, (void *)&file) == RESULT_OK &&
        file->methods) {
      *in_wal |= file_is_in_wal(file);
    }
  }
  return writes;
}

static bool should_defer(struct connection *connection, int flags) {
  struct member *member = &connection->member;
  if ((connection->options & OWN_SYNC) || member->state != HOLDING) return false;
#ifdef __APPLE__
  // A leader's plain fsync would not stand for F_FULLFSYNC.
  if (flags != SYNC_NORMAL) return false;
#endif
  (void)flags;
  micros now = clock_now();
  bool others_wait = wal_unsynced(connection).owed || (!connection->holds && queue_next_ticket(member, now));
  // Without powersafe overwrite, SQLite pads the commit to a sector's end, and the sync is part of that.
  return others_wait && queue_is_known(member, now) &&
         (connection->real->characteristics(connection->file) & POWERSAFE_OVERWRITE) &&
         !writes_attached_file(connection, NULL);
}

// Once the header of a log that has started over is on the disk, nothing after it can be replayed.
static void shrink(struct connection *connection) {
  int64_t size = 0;
  if (connection->own_wal_limit || connection->real_wal->size(connection->wal, &size) != RESULT_OK) return;
  if (size > (int64_t)2 * MAX_WAL_BYTES) connection->real_wal->truncate(connection->wal, MAX_WAL_BYTES);
}

static int on_sync(struct file *wal, int flags) {
  struct connection *connection = owner_of(wal);
  bool writing = connection->reading && connection->farthest_write > 0;
  // A checkpoint may be the first thing that the connection has done since the queue was made.
  if (!writing && !connection->member.shared) queue_refresh(&connection->member, clock_now(), false);
  struct shared *shared = connection->member.shared;
  bool commits = writing && connection->write_end > WAL_HEADER_BYTES;
  if (commits) connection->files.skips_syncs = false;
  if (shared && commits && connection->write_lock == LOCKED && should_defer(connection, flags)) {
    connection->commit_sync = sync_defer(&shared->sync);
    if (connection->commit_sync.owed) return RESULT_OK;
  }
  // A commit is no more durable than those before it in the log.
  struct pending_sync before = commits ? wal_unsynced(connection) : (struct pending_sync){0};
  // A checkpoint must not copy frames that lie past a hole: recovery would put older pages over them.
  uint64_t damage = shared && (commits || !writing) ? sync_damage(&shared->sync) : 0;
  int result = damage ? rewrite(connection, commits ? connection->farthest_write : end_of_commits(connection))
                      : RESULT_OK;
  if (result == RESULT_OK) result = connection->real_wal->sync(wal, flags);
  if (result != RESULT_OK && shared) sync_fail(&shared->sync);
  // Only the write lock shows that no frame was left out.
  if (result == RESULT_OK && damage && commits) sync_repaired(&shared->sync, damage);
  if (result == RESULT_OK && before.owed && sync_damage(&shared->sync)) result = RESULT_IOERR_FSYNC;
  if (result == RESULT_OK && writing && !commits) shrink(connection);
  return result;
}

static int on_write(struct file *wal, const void *bytes, int length, int64_t offset) {
  struct connection *connection = owner_of(wal);
  if (length == FRAME_HEADER_BYTES) {
    // Only a commit's last frame gives the size of the database.
    int result = displaced_check_write(connection, offset, memcmp((const char *)bytes + 4, "\0\0\0", 4) != 0);
    if (result != RESULT_OK) return result;
  }
  connection->turn.wrote = true;
  if (connection->is_creator && length >= HEADER_BYTES && memcmp(bytes, "SQLite format 3", 16) == 0) {
    startup_note_header(connection, bytes);
  }
  connection->write_end = offset + length;
  if (offset + length > connection->farthest_write) connection->farthest_write = offset + length;
  return connection->real_wal->write(wal, bytes, length, offset);
}

static int on_read(struct file *wal, void *bytes, int length, int64_t offset) {
  struct connection *connection = owner_of(wal);
  int result = connection->read_sync.owed ? wal_settle_read(connection, &connection->read_sync) : RESULT_OK;
  if (result == RESULT_OK) result = connection->real_wal->read(wal, bytes, length, offset);
  if (result == RESULT_IOERR_SHORT_READ && offset < end_of_commits(connection))
    displaced_miss_frame(connection);
  return result;
}

static int on_close(struct file *wal) {
  struct connection *connection = owner_of(wal);
  wal->methods = connection->real_wal;
  connection->wal = NULL;
  return wal->methods->close(wal);
}

void wal_wrap(struct connection *connection) {
  struct file *wal = NULL;
  if (!connection->db) return;
  connection->api->file_control(connection->db, "main", CONTROL_JOURNAL_POINTER, (void *)&wal);
  if (!wal || !wal->methods) return;
  connection->wal = wal;
  connection->real_wal = wal->methods;
  // A WAL has no use for the methods of later versions.
  memcpy(&connection->wal_methods, wal->methods, offsetof(struct file_methods, shm_map));
  connection->wal_methods.version = 1;
  connection->wal_methods.close = on_close;
  connection->wal_methods.read = on_read;
  connection->wal_methods.write = on_write;
  connection->wal_methods.sync = on_sync;
  wal->methods = &connection->wal_methods;
}
