// What the preloaded library asks of the main one, which it loads only once a program turns to SQLite.
#pragma once
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>

// The bytes that a writer locks, by SQLite's file format: in the WAL's index, or else in the database.
enum { WAL_WRITE_BYTE = 120, RESERVED_BYTE = 0x40000001 };
// With a rollback journal, a commit keeps readers out by this one, and a writer must first get in as a
// reader.
enum { PENDING_BYTE = 0x40000000 };

typedef int fcntl_function(int descriptor, int command, ...);

struct preload_calls {
  // For sqlite3_auto_extension.
  void (*gate)(void);
  // The extension is taking this lock, and has seen to the turn.
  bool (*is_in_gated_call)(void);
  // The rest are in order.h.
  int (*lock)(int descriptor, struct flock *range, fcntl_function *real, bool *refused);
  bool (*read_tried)(int descriptor, bool got_in);
  void (*unlocked)(int descriptor, const struct flock *range);
  bool (*sleep)(uint64_t duration, bool after_refusal);
};

// `variables` are fairgate's, as they were when the program began. A NUL ends each, and another the list.
typedef const struct preload_calls *preload_entry(const char *variables);
#define PRELOAD_ENTRY "fairgate_preloaded_1"
