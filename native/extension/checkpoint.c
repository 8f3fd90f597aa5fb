// Keeps the WAL bounded. The log starts over only when a checkpoint has copied all of it and nobody is
// reading it, which in a crowd is never. So the checkpoint that SQLite runs after a commit takes a turn, and
// gives readers, and committers that wait for their fsync, a moment to finish. A program that has turned
// those checkpoints off gets none from here.
#include "busy.h"
#include "locks.h"
#include "turn.h"

// How long writers are held up, and how long they are then left alone if that was in vain.
#define SHORT_WAIT (25 * MS)
#define SHORT_REST (500 * MS)
// The same, once the log has passed MAX_WAL_BYTES.
#define LONG_WAIT (250 * MS)
#define LONG_REST (5000 * MS)

static bool is_oversize(const struct connection *connection) {
  volatile struct index_header *header = connection->index->header;
  uint64_t page_size = page_size_in(header);
  return header->frames * page_size > MAX_WAL_BYTES;
}

// The rest is shared if there is a queue. One that ends too far ahead is from another boot, or is garbage.
static micros *rest_of(struct connection *connection) {
  return connection->member.shared ? &connection->member.shared->rest_until : &connection->rest_until;
}

static bool is_free(struct connection *connection, int slot) {
  const struct file_methods *real = connection->real;
  if (real->shm_lock(connection->file, slot, 1, SHM_LOCK | SHM_EXCLUSIVE) != RESULT_OK) return false;
  real->shm_lock(connection->file, slot, 1, SHM_UNLOCK | SHM_EXCLUSIVE);
  return true;
}

// Waits for the readers of older snapshots, or with `all` for those of the newest too. The first slot is for
// readers that do not use the log: they stop a checkpoint, but not a restart.
static bool outwait_readers(struct connection *connection, bool all) {
  volatile struct wal_index *index = connection->index;
  for (int reader = all ? 1 : 0; reader < READ_SLOTS; reader++) {
    for (micros pause = 50;; pause = earlier(pause + pause / 4, MS)) {
      bool harmless = !all && reader > 0 && index->read_marks[reader] >= index->header->frames;
      if (harmless || is_free(connection, FIRST_READ_SLOT + reader)) break;
      if (clock_now() >= connection->checkpoint_until) return false;
      pause_for(pause);
    }
  }
  return true;
}

int checkpoint_begin(struct connection *connection) {
  volatile struct index_header *header = connection->index->header;
  uint64_t committed_to = connection->just_committed;
  connection->just_committed = 0;
  // All the commits that shared an fsync come here. The log that was too long for them may be gone by now.
  if (committed_to && committed_to != header->salt) return RESULT_BUSY;
  int result = connection->real->shm_lock(connection->file, CHECKPOINT_SLOT, 1, SHM_LOCK | SHM_EXCLUSIVE);
  if (result != RESULT_OK) return result;
  connection->checkpoint = CHECKPOINT;
  bool oversize = is_oversize(connection);
  micros now = clock_now();
  if (!committed_to || connection->index->backfilled == header->frames) return result;
  // A short rest is over as soon as the log is too long.
  micros rest = LOAD(*rest_of(connection));
  bool resting = rest - now <= LONG_REST + 1 && (!oversize || (rest & 1));
  if (resting || !(oversize || connection->member.shared)) return result;

  busy_begin(connection, now);
  micros wait = oversize ? LONG_WAIT : SHORT_WAIT;
  if (turn_take(connection, TO_CHECKPOINT, try_wal_lock, now + wait) != RESULT_OK) return result;
  connection->checkpoint = CHECKPOINT_IN_TURN;
  connection->checkpoint_until = clock_now() + wait;
  outwait_readers(connection, false);
  // The copying is not part of the wait.
  connection->checkpoint_until -= earlier(clock_now(), connection->checkpoint_until);
  return result;
}

void checkpoint_end(struct connection *connection) {
  volatile struct wal_index *index = connection->index;
  bool in_turn = connection->checkpoint == CHECKPOINT_IN_TURN && connection->write_lock == LOCKED_EARLY;
  connection->checkpoint = NO_CHECKPOINT;
  if (!in_turn) return;
  connection->checkpoint_until += clock_now();
  if (index->backfilled != index->header->frames || !outwait_readers(connection, true)) {
    // The lowest bit tells a long rest from a short one.
    bool oversize = is_oversize(connection);
    STORE(*rest_of(connection),
          ((clock_now() + (oversize ? LONG_REST : SHORT_REST)) & ~(micros)1) | oversize);
  }
  turn_end(connection);
}
