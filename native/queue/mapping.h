// A queue's file in memory, made safe against the file's truncation and the process's forks.
#pragma once
#include "layout.h"

struct mapping {
  struct mapping *next;
  // The address stays the same, and stays readable, from `mapping_new` to `mapping_free`.
  struct shared *address;
  // -1 when no file is mapped.
  int descriptor;
  uint64_t inode;
  // The memory is no longer the file's.
  bool lost;
};

struct mapping *mapping_new(void);
void mapping_free(struct mapping *mapping);

// Opens `path` as the mapping's descriptor. False, with `errno` set, if it cannot.
bool mapping_open(struct mapping *mapping, const char *path, int flags, unsigned mode);
bool mapping_map(struct mapping *mapping, bool writable);
void mapping_close(struct mapping *mapping);
