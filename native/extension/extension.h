// The ways into the extension: for SQLite, for Python and for the preloaded library.
#pragma once
#include "../preload/calls.h"
#include "connection.h"

// The entry point. It gates the main file of `db`.
EXPORTED int sqlite3_fairgate_init(struct sqlite3 *db, char **error, const struct api *api);

// For sqlite3_auto_extension. It gates only a connection that its thread expects.
EXPORTED int fairgate_auto_init(struct sqlite3 *db, char **error, const struct api *api);

// Gives the timeout, the `enum option`s and the event loop of the next connection that this thread gates.
// Negative options cancel that. It returns whether the last expectation was still unused.
EXPORTED int fairgate_expect(int timeout_ms, int options, unsigned loop);

// 1 if this thread has the file's turn or lock, 2 if another thread might end that, and otherwise 0.
EXPORTED int fairgate_holding(const char *database);

// See `turn_block_loop`.
EXPORTED void fairgate_blocking(const char *database);

// What this thread last loaded the extension into. `connection` is NULL if that has no file to gate.
struct loaded {
  struct sqlite3 *db;
  const struct api *api;
  struct connection *connection;
};
struct loaded last_loaded(void);

EXPORTED preload_entry fairgate_preloaded_1;
