#include "report.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "../queue/statistics.h"
#include "../run/processes.h"
#include "busy.h"
#include "holder.h"

enum { MAX_PATH_BYTES = 4096, CLAUSE_BYTES = 512 };

struct reading {
  unsigned waiting;
  // A writer that is alone has no queue, and so no turn. src/sqlite/control/queue-status.ts knows these by
  // number.
  enum { NO_HOLDER, IN_GATE, OUTSIDE_GATE, BEFORE_QUEUE } held;
  struct holder holder;
};

static struct reading read_queue(struct member *observer) {
  struct reading reading = {0};
  struct shared *shared = observer->shared;
  for (uint32_t slot = 0, used = shared ? slots_in_use(shared) : 0; slot < used; slot++) {
    reading.waiting += LOAD(shared->tickets[slot]) && member_is_alive(observer, slot);
  }
  // A waiter has the turn for a moment each time that it tries an outsider's lock, and keeps its ticket.
  uint64_t turn = shared ? LOAD(shared->turn) : 0;
  // A broker that is kept out by one has it too, and names nobody.
  if (turn && shared->holder.pid && queue_is_held(observer) &&
      !LOAD(shared->tickets[(uint32_t)turn % MAX_SLOTS])) {
    reading.held = IN_GATE;
    reading.holder = shared->holder;
  } else if (find_lock_holder(observer->database, &reading.holder)) {
    // A process that has the library may have stock connections too. No lock outlasts another's turn.
    bool may_be_older = !shared || !LOAD(shared->statistics.acquired);
    reading.held =
        may_be_older && has_mapped((pid_t)reading.holder.pid, "/fairgate.so") ? BEFORE_QUEUE : OUTSIDE_GATE;
  }
  reading.holder.command[COMMAND_BYTES - 1] = reading.holder.sql[SQL_BYTES - 1] = 0;
  make_printable(reading.holder.command);
  make_printable(reading.holder.sql);
  return reading;
}

static micros held_for(const struct reading *reading) {
  micros now = clock_now();
  return reading->held == IN_GATE ? now - earlier(reading->holder.since, now) : 0;
}

void report_status(const char *database, char *text, int size) {
  static const struct statistics none;
  struct member observer;
  *text = 0;
  if (!member_init(&observer, database)) return;
  const struct statistics *statistics = member_observe(&observer) ? &observer.shared->statistics : &none;
  struct reading reading = read_queue(&observer);
  struct summary waits = summarize(statistics->waits, clock_now());
  struct summary holds = summarize(statistics->holds, clock_now());
  char counts[LIFETIME_BUCKETS * 22] = "";
  for (int at = 0; at < LIFETIME_BUCKETS; at++) {
    size_t used = strlen(counts);
    (void)snprintf(counts + used, sizeof counts - used, "%s%" PRIu64, at ? "," : "",
                   statistics->lifetime_counts[at]);
  }
  (void)snprintf(
      text, (size_t)size,
      "{\"exists\":%d,\"waiting\":%u,\"held\":%d,\"pid\":%u,\"heldFor\":%" PRIu64 ",\"acquired\":%" PRIu64
      ",\"timeouts\":%" PRIu64 ",\"waits\":[%" PRIu64 ",%" PRIu64 ",%" PRIu64 "],\"holds\":[%" PRIu64
      ",%" PRIu64 "],\"waitSum\":%" PRIu64 ",\"waitCounts\":[%s]}\n%s\n%s",
      observer.shared != NULL, reading.waiting, reading.held, reading.holder.pid, held_for(&reading),
      statistics->acquired, statistics->timeouts, waits.p50, waits.p99, waits.max, holds.mean, holds.p99,
      statistics->lifetime_sum, counts, reading.holder.command, reading.holder.sql);
  member_free(&observer);
}

const char *duration_of(micros duration, char text[32]) {
  uint64_t ms = (duration + 500) / MS;
  uint64_t tenths = (ms + 50) / 100;
  (void)(ms < 1000 ? snprintf(text, 32, "%" PRIu64 " ms", ms)
                   : snprintf(text, 32, "%" PRIu64 ".%" PRIu64 " s", tenths / 10, tenths % 10));
  return text;
}

// Gives the advice that goes with the clause.
static const char *describe(const char *database, char *clause, size_t size) {
  struct member observer;
  struct reading reading = {0};
  if (member_init(&observer, database)) {
    member_observe(&observer);
    reading = read_queue(&observer);
    member_free(&observer);
  }
  const struct holder *holder = &reading.holder;
  char held[32];
  if (reading.held == IN_GATE) {
    (void)snprintf(clause, size, "%u waiting, and pid %u (%s) has held it for %s%s%s", reading.waiting,
                   holder->pid, holder->command, duration_of(held_for(&reading), held),
                   *holder->sql ? ", last running: " : "", holder->sql);
    return "Shorten that work";
  }
  if (reading.held != NO_HOLDER) {
    (void)snprintf(
        clause, size, "pid %u (%s) holds the lock%s", holder->pid, holder->command,
        reading.held == OUTSIDE_GATE ? " outside the gate" : ", which it took before anyone queued");
    return "End its transaction";
  }
  (void)snprintf(clause, size, "%u waiting, and another program had the lock", reading.waiting);
  return "Shorten its transactions";
}

int fairgate_explain(const char *database, char *text, int size) {
  char clause[CLAUSE_BYTES];
  char path[MAX_PATH_BYTES] = "";
  char waited[32];
  if (size <= 0) return NO_CAUSE;
  if (database) {
    describe(database, text, (size_t)size);
    return TIMED_OUT;
  }
  struct refusal refusal = last_refusal;
  last_refusal = (struct refusal){0};
  connections_lock();
  for (const struct connection *each = connections; each; each = each->next) {
    if (each == refusal.connection) (void)snprintf(path, sizeof path, "%s", each->member.database);
  }
  connections_unlock();
  *text = 0;
  if (!*path) return NO_CAUSE;
  if (refusal.own_loop) {
    (void)snprintf(
        text, (size_t)size,
        "This thread has a transaction on %s from open(), which could never finish while a synchronous "
        "write waited for it. Write on that transaction, or after it.",
        path);
  } else if (refusal.cause == HELD_BY_SELF) {
    (void)snprintf(text, (size_t)size,
                   "Another connection of this thread is writing to %s, so the thread would wait for itself. "
                   "End that transaction first, or use one connection.",
                   path);
  } else if (refusal.cause == READ_FIRST) {
    (void)snprintf(text, (size_t)size,
                   "This connection began to read %s before it wrote, and another writer came between. "
                   "Fetch all rows before writing, or run BEGIN before reading.",
                   path);
  } else {
    const char *advice = describe(path, clause, sizeof clause);
    (void)snprintf(text, (size_t)size,
                   "Waited %s to write to %s: %s. %s, or raise the timeout, as with FAIRGATE_TIMEOUT_MS.",
                   duration_of(refusal.waited, waited), path, clause, advice);
  }
  make_printable(text);
  return (int)refusal.cause;
}
