// Getting the turn together with SQLite's write lock. See turn.c.
#pragma once
#include "connection.h"

enum purpose {
  TO_WRITE,
  // A transaction's first read. It can do without.
  TO_BEGIN,
  // A write from a snapshot that is already open. It gives up once the snapshot is stale.
  TO_UPGRADE,
  TO_HOLD,
  // A read of a file that has no WAL, which commits keep out. It is not counted as a turn.
  TO_READ,
  // It goes to the front, and is not counted either.
  TO_CHECKPOINT,
};

// Tries for SQLite's lock, with no wait. It sets `write_lock` if it leaves that locked.
typedef int try_lock(struct connection *connection);

// Waits until `deadline` at most. Gives SQLite's result: RESULT_BUSY leaves neither a place nor a new turn.
int turn_take(struct connection *connection, enum purpose purpose, try_lock *lock, micros deadline);

// Why a read that is beginning should have the turn. False if it need not.
bool turn_is_wanted(struct connection *connection, bool for_any_write, enum purpose *purpose,
                    micros *deadline);

// Gives back the write lock, if there is one. The turn stays.
void turn_unlock(struct connection *connection);

// Gives back the lock, and the turn unless there is a hold on it.
void turn_end(struct connection *connection);

// Names the running statement as what the holder last ran.
void turn_note_statement(struct connection *connection);

// While the thread that runs an event loop is blocked on a file, the other threads leave its queue. NULL ends
// that.
void turn_block_loop(const char *database);

// Whether the snapshot that the connection reads from is no longer the newest.
bool snapshot_is_stale(const struct connection *connection);
