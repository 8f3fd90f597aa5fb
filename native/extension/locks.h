// The methods that stand in for those of the main file and the WAL.
#pragma once
#include "connection.h"

// journal-locks.c
int on_lock(struct file *file, int level);
int on_unlock(struct file *file, int level);
int try_journal_lock(struct connection *connection);
bool file_is_in_wal(struct file *file);

// wal-locks.c
int on_shm_map(struct file *file, int region, int size, int extend, volatile void **address);
int on_shm_lock(struct file *file, int slot, int count, int flags);
int on_shm_unmap(struct file *file, int remove);
int try_wal_lock(struct connection *connection);

// checkpoint.c
#define MAX_WAL_BYTES (16 << 20)
int checkpoint_begin(struct connection *connection);
void checkpoint_end(struct connection *connection);

// wal-file.c
void wal_wrap(struct connection *connection);
// Waits until the commits in `pending` are on the disk, and clears it.
int wal_settle(struct connection *connection, struct pending_sync *pending);
// The same for commits that the connection has only seen. It saves them itself if their fsync has failed.
int wal_settle_read(struct connection *connection, struct pending_sync *pending);
struct pending_sync wal_unsynced(struct connection *connection);
// The transaction is writing to another file too. If asked, it tells whether one of those is in WAL mode.
bool writes_attached_file(struct connection *connection, bool *in_wal);
