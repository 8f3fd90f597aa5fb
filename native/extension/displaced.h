// What a connection does when its files are moved, deleted or replaced under it. See displaced.c.
#pragma once
#include "../preload/calls.h"
#include "connection.h"

// For Python, which has no way to ask for that alone.
EXPORTED uint64_t fairgate_inode(const char *path);

// Call before the first lock. It may leave the file with a shared lock.
int displaced_inspect(struct connection *connection);

// Call when the WAL has been opened, and when SQLite is about to let go of it or of the file.
void displaced_note_files(struct connection *connection);
void displaced_save_wal(struct connection *connection);
void displaced_unmap(struct connection *connection);

// It has a WAL, and all three files were in place within the last millisecond.
bool displaced_is_ruled_out(struct connection *connection);

// Each gives SQLite's result.
int displaced_check_read(struct connection *connection, micros now);
int displaced_check_write(struct connection *connection, int64_t offset, bool commits);

// Says that the WAL lacks a frame that the index tells of.
void displaced_miss_frame(struct connection *connection);

// False if SQLite, as the last to close, would harm a WAL that is not this connection's.
bool displaced_may_tidy(struct connection *connection);

// Whether anybody has committed to the WAL that is now beside the database.
EXPORTED int fairgate_wal_was_used(const char *database);
