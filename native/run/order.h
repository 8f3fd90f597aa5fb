// The `order` level: turns for a SQLite that no extension can get into. See order.c.
#pragma once
#include "../preload/calls.h"

// In place of the call that takes SQLite's write lock. `refused` is set if a sleep may wait for that lock.
int order_lock(int descriptor, struct flock *range, fcntl_function *real, bool *refused);

// After a try of PENDING_BYTE by a reader. True if a sleep may wait for it.
bool order_read_tried(int descriptor, bool got_in);

// After any call that has unlocked something.
void order_unlocked(int descriptor, const struct flock *range);

// In place of a sleep by a thread that has been refused. False if the caller is to sleep by itself.
bool order_sleep(uint64_t duration, bool after_refusal);
