// What waiters do while the queue stands still.
#include <fcntl.h>
#include <signal.h>
#include <stddef.h>
#include <unistd.h>

#include "../../../native/queue/layout.h"
#include "cases.h"

enum { WAITERS = 10 };

// How often either of the last two has been woken: whoever calls all leaves itself out. Slots are claimed in
// order.
static uint32_t rings_of_last(void) {
  struct slot slots[2];
  int descriptor = open(QUEUE, O_RDONLY | O_CLOEXEC);
  off_t offset = offsetof(struct shared, slots) + (WAITERS - 2) * sizeof *slots;
  EQUAL(pread(descriptor, slots, sizeof slots, offset), sizeof slots);
  close(descriptor);
  return (uint32_t)later(slots[0].futex, slots[1].futex);
}

// In a crowd on a busy machine, each such call makes some answer late, and so would bring on the next.
CASE(ONCE, "a waiter that falls silent behind an outsider has the rest woken once, and not again and again") {
  struct worker *waiters[WAITERS];
  for (int each = 0; each < WAITERS; each++) waiters[each] = prepare(PROCESS, insert, each);
  sqlite3 *outsider = open_stock(DATABASE, 0, 0);
  run(outsider, "BEGIN IMMEDIATE");
  for (unsigned each = 0; each < WAITERS; each++) {
    start(waiters[each]);
    await_waiters(each + 1);
  }
  uint32_t before = rings_of_last();
  int64_t began = milliseconds();
  EQUAL(kill(waiters[0]->pid, SIGSTOP), 0);
  while (rings_of_last() == before) usleep(1000);
  // The silence stays news for a quarter of a second.
  usleep(300 * 1000);
  CHECK(rings_of_last() - before <= 2 + (milliseconds() - began) / 1000);
  EQUAL(kill(waiters[0]->pid, SIGCONT), 0);
  run(outsider, "COMMIT");
  for (int each = 0; each < WAITERS; each++) join(waiters[each]);
  finish(outsider, WAITERS);
}
