// Format 1 of the queue's file. Processes of different releases map one file, so a change to any of these
// numbers needs a new QUEUE_MAGIC.
#include <stddef.h>

#include "../../native/queue/layout.h"

#define SIZE(type, bytes) _Static_assert(sizeof(struct type) == (bytes), "the size of " #type)
#define FIELD(type, name, offset, bytes)                                                                 \
  _Static_assert(offsetof(struct type, name) == (offset) && sizeof(((struct type *)0)->name) == (bytes), \
                 #type "." #name)

SIZE(shared, 416408);
FIELD(shared, magic, 0, 16);
FIELD(shared, created_at, 16, 8);
FIELD(shared, turn, 24, 8);
FIELD(shared, handed_over_at, 32, 8);
FIELD(shared, looked_at, 40, 8);
FIELD(shared, polled_at, 48, 8);
FIELD(shared, all_called_at, 56, 8);
FIELD(shared, last_ticket, 64, 4);
FIELD(shared, slots_used, 68, 4);
FIELD(shared, last_probed, 72, 4);
FIELD(shared, database, 76, 4);
FIELD(shared, rest_until, 80, 8);
FIELD(shared, advised_at, 88, 8);
FIELD(shared, sync, 96, 56);
FIELD(shared, holder, 152, 328);
FIELD(shared, statistics, 480, 22712);
FIELD(shared, tickets, 23192, 65536);
FIELD(shared, slots, 88728, 327680);

SIZE(sync_state, 56);
FIELD(sync_state, committed, 0, 8);
FIELD(sync_state, synced, 8, 8);
FIELD(sync_state, began, 16, 8);
FIELD(sync_state, leader, 24, 8);
FIELD(sync_state, failed, 32, 8);
FIELD(sync_state, repaired, 40, 8);
FIELD(sync_state, futexes, 48, 8);

SIZE(holder, 328);
FIELD(holder, since, 0, 8);
FIELD(holder, pid, 8, 4);
FIELD(holder, loop, 12, 4);
FIELD(holder, command, 16, 104);
FIELD(holder, sql, 120, 208);

SIZE(statistics, 22712);
FIELD(statistics, acquired, 0, 8);
FIELD(statistics, timeouts, 8, 8);
FIELD(statistics, lifetime_sum, 16, 8);
FIELD(statistics, lifetime_counts, 24, 128);
FIELD(statistics, waits, 152, 11280);
FIELD(statistics, holds, 11432, 11280);

SIZE(slice, 1880);
FIELD(slice, number, 0, 8);
FIELD(slice, sum, 8, 8);
FIELD(slice, max, 16, 8);
FIELD(slice, counts, 24, 1856);

SIZE(slot, 20);
FIELD(slot, owner, 0, 4);
FIELD(slot, futex, 4, 4);
FIELD(slot, called_at, 8, 4);
FIELD(slot, sleeps_long, 12, 4);
FIELD(slot, loop, 16, 4);
