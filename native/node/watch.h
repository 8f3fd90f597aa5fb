// Stops a statement that has run too long. better-sqlite3 has no way to, and its SQLite no progress handler.
#pragma once
#include "../extension/sqlite.h"
#include "../queue/system.h"

struct watch {
  struct sqlite3 *db;
  const struct api *api;
  // 0 while it is not in the list.
  micros deadline;
  struct watch *next;
};

// A `limit` of 0 is none. Once `watch_end` has returned, no interrupt can follow.
void watch_begin(struct watch *watch, micros limit);
void watch_end(struct watch *watch);

// Stops every statement that is being watched now. Any thread may call it.
void watch_stop_all(void);
