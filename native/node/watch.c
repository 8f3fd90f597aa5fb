// One thread serves the process. It is woken only for a deadline before the one that it knows, so a statement
// that ends in time costs no system call.
#include "watch.h"

#include <stddef.h>

#include "thread.h"

#define NEVER UINT64_MAX
// SQLite forgets an interrupt that comes between two statements of a script.
#define REPEAT_EVERY (5 * MS)

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct watch *watches;
// NEVER while there is no thread.
static micros wake_at = NEVER;
static uint32_t futex;

static micros interrupt_overdue(micros now) {
  micros next = NEVER;
  for (struct watch *each = watches; each; each = each->next) {
    if (each->deadline <= now) each->api->interrupt(each->db);
    next = earlier(next, each->deadline <= now ? now + REPEAT_EVERY : each->deadline);
  }
  return next;
}

static void *run(void *unused) {
  pthread_mutex_lock(&mutex);
  while (wake_at != NEVER) {
    uint32_t seen = LOAD(futex);
    micros until = wake_at;
    pthread_mutex_unlock(&mutex);
    futex_wait(&futex, seen, until);
    pthread_mutex_lock(&mutex);
    micros now = clock_now();
    if (now >= wake_at) wake_at = interrupt_overdue(now);
  }
  pthread_mutex_unlock(&mutex);
  return unused;
}

static void wake_by(micros deadline) {
  if (deadline >= wake_at || (wake_at == NEVER && !thread_start(run, NULL))) return;
  wake_at = deadline;
  futex_wake(&futex, false);
}

void watch_begin(struct watch *watch, micros limit) {
  if (watch->deadline) return;
  pthread_mutex_lock(&mutex);
  watch->deadline = limit ? clock_now() + limit : NEVER;
  watch->next = watches;
  watches = watch;
  wake_by(watch->deadline);
  pthread_mutex_unlock(&mutex);
}

void watch_end(struct watch *watch) {
  pthread_mutex_lock(&mutex);
  struct watch **link = &watches;
  while (*link && *link != watch) link = &(*link)->next;
  if (*link) *link = watch->next;
  watch->deadline = 0;
  pthread_mutex_unlock(&mutex);
}

void watch_stop_all(void) {
  pthread_mutex_lock(&mutex);
  micros now = clock_now();
  for (struct watch *each = watches; each; each = each->next) each->deadline = now;
  wake_by(interrupt_overdue(now));
  pthread_mutex_unlock(&mutex);
}
