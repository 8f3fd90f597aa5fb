// SQLite holds a mutex for the whole process while it asks for its write lock, so nothing may wait there. The
// call is refused, and the thread waits in the queue in place of the sleep that its busy handler takes next.
//
// Invariants:
//  OL1. A free lock is refused only for a living holder's sake, or to a thread that slept after its last
//      refusal. So a program with no busy handler fails no more often than it would have.
//  OL2. A sleep ends early only when the lock is this thread's to take, and what is left of it is added to
//      the next. So a busy handler that counts its sleeps does not give up early.
//  OL3. A thread shows its ticket only from a sleep to its next try. One that never tries is passed over.
//  OL4. The turn is taken with the lock, and given back with it, by whichever thread unlocks.
#include "order.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../extension/busy.h"
#include "../extension/holder.h"
#include "../extension/settings.h"
#include "../extension/siblings.h"
#include "../queue/statistics.h"
#include "summary.h"

// Threads and files that have written, and are remembered. Each has a descriptor while there is a queue.
enum { MAX_IDLE_PLACES = 64 };

// One thread's dealings with one file.
struct place {
  struct place *next;
  struct member member;
  uintptr_t thread;
  bool covered;
  struct tally *tally;
  // The lock that it has, or last asked for.
  int descriptor;
  off_t byte;
  enum { IDLE_PLACE, WAS_REFUSED, SLEEPING, HAS_SLEPT, HAS_LOCK } state;
  bool will_wait;

  micros began;
  micros refused_at;
  micros owed_sleep;
  uint32_t ticket;
  bool was_overtaken;
  // It has asked for the write lock in this wait.
  bool writes;
};

// The last to be used comes first.
static struct place *places;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static unsigned locks_held;

// A child has none of its parent's locks or threads, and the list may have been half changed.
static void in_child(void) {
  places = NULL;
  locks_held = 0;
  pthread_mutex_init(&mutex, NULL);
}

static void watch_forks(void) { pthread_atfork(NULL, NULL, in_child); }

static bool find_database(int descriptor, off_t byte, char database[PATH_MAX]) {
  char path[32];
  (void)snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
  ssize_t length = readlink(path, database, PATH_MAX - 1);
  if (length <= 0 || *database != '/') return false;
  database[length] = 0;
  if (byte != WAL_WRITE_BYTE) return !strstr(database, " (deleted)");
  if (length < 5 || strcmp(database + length - 4, "-shm") != 0) return false;
  database[length - 4] = 0;
  return true;
}

static void forget_oldest(micros now) {
  unsigned idle = 0;
  for (struct place **link = &places; *link;) {
    struct place *place = *link;
    if (place->state == SLEEPING || place->state == HAS_LOCK || ++idle <= MAX_IDLE_PLACES) {
      link = &place->next;
      continue;
    }
    *link = place->next;
    queue_leave(&place->member, now);
    member_free(&place->member);
    free(place);
  }
}

static struct place *place_for(const char *database, micros now) {
  struct place **link = &places;
  while (*link && ((*link)->thread != this_thread() || strcmp((*link)->member.database, database) != 0)) {
    link = &(*link)->next;
  }
  struct place *place = *link;
  if (place) {
    *link = place->next;
  } else {
    forget_oldest(now);
    place = calloc(1, sizeof *place);
    if (!place || !member_init(&place->member, database)) {
      free(place);
      return NULL;
    }
    place->thread = this_thread();
    place->covered = fairgate_covers(database);
    place->tally = place->covered ? tally_of(database, own_command(), ORDER_LEVEL) : NULL;
  }
  place->next = places;
  return places = place;
}

static void note_locked(struct place *place, micros now) {
  struct member *member = &place->member;
  place->state = HAS_LOCK;
  ADD(locks_held, 1);
  tally_turn(place->tally, now - place->began, place->byte == WAL_WRITE_BYTE);
  if (!queue_seize(member, now)) return;
  holder_set_self(member, now, "");
  count_wait(member->shared, now - place->began, true, now);
}

// A try goes on with the wait of the sleep that came just before it.
static void begin_try(struct place *place, int descriptor, off_t byte, micros now) {
  place->descriptor = descriptor;
  place->byte = byte;
  if (place->state == WAS_REFUSED) place->will_wait = false;
  if (place->state == HAS_SLEPT && now - place->refused_at < HANDLER_RETRIES_WITHIN) return;
  queue_leave(&place->member, now);
  place->began = now;
  place->owed_sleep = place->ticket = 0;
  place->was_overtaken = place->writes = false;
}

static void note_refused(struct place *place, micros now) {
  queue_leave(&place->member, now);
  place->state = WAS_REFUSED;
  place->refused_at = now;
  tally_refusal(place->tally, now - place->began);
}

// Gives 0, or the error.
static int try_lock_in_turn(struct place *place, struct flock *range, fcntl_function *real, micros now) {
  struct member *member = &place->member;
  queue_refresh(member, now, false);
  if (member->state == IDLE) queue_enter(member, place->ticket, now);
  struct sleep_plan plan;
  bool may =
      queue_take(member, now, !place->will_wait, &plan) || (!place->will_wait && !queue_is_held(member));
  if (may && real(place->descriptor, F_SETLK, range) == 0) {
    note_locked(place, now);
    return 0;
  }
  int error = may ? errno : EAGAIN;
  if (may) queue_step_back(member, now);
  note_refused(place, now);
  return error;
}

// This thread's place for the file, with the mutex locked. NULL if the call is to be left alone, as when the
// extension has the turn for another connection of the thread.
static struct place *lock_place(int descriptor, off_t byte) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  char database[PATH_MAX];
  if (!find_database(descriptor, byte, database) || siblings_have(database, NULL) != NOTHING) {
    return NULL;
  }
  pthread_once(&once, watch_forks);
  pthread_mutex_lock(&mutex);
  struct place *place = place_for(database, clock_now());
  if (place && place->covered && place->state != HAS_LOCK) return place;
  pthread_mutex_unlock(&mutex);
  return NULL;
}

// Whoever finds the WAL's index unbuilt asks for the write lock, to build it. Those who lose never ask again,
// so a ticket of theirs would be left showing.
static bool is_for_recovery(int descriptor, off_t byte) {
  enum { IS_BUILT_OFFSET = 12 };
  char is_built = 0;
  return byte == WAL_WRITE_BYTE && pread(descriptor, &is_built, 1, IS_BUILT_OFFSET) >= 0 && !is_built;
}

int order_lock(int descriptor, struct flock *range, fcntl_function *real, bool *refused) {
  struct place *place =
      is_for_recovery(descriptor, range->l_start) ? NULL : lock_place(descriptor, range->l_start);
  if (!place) return real(descriptor, F_SETLK, range);
  micros now = clock_now();
  begin_try(place, descriptor, range->l_start, now);
  place->writes = true;
  int error = try_lock_in_turn(place, range, real, now);
  pthread_mutex_unlock(&mutex);
  *refused = error == EAGAIN || error == EACCES;
  if (error) errno = error;
  return error ? -1 : 0;
}

// In a crowd some commit is nearly always keeping readers out, so they wait in the queue too. One that has
// got in leaves at once, unless it is known to be a writer. If it does write, its ticket is still the oldest.
bool order_read_tried(int descriptor, bool got_in) {
  struct place *place = lock_place(descriptor, PENDING_BYTE);
  if (!place) return false;
  micros now = clock_now();
  if (!got_in) {
    begin_try(place, descriptor, PENDING_BYTE, now);
    note_refused(place, now);
  } else if (place->byte == PENDING_BYTE && !place->writes) {
    queue_leave(&place->member, now);
  }
  pthread_mutex_unlock(&mutex);
  return !got_in;
}

void order_unlocked(int descriptor, const struct flock *range) {
  bool wal = range->l_start == WAL_WRITE_BYTE;
  bool journal =
      range->l_start <= RESERVED_BYTE && (!range->l_len || range->l_start + range->l_len > RESERVED_BYTE);
  if (!LOAD(locks_held) || !(wal || journal)) return;
  pthread_mutex_lock(&mutex);
  for (struct place *place = places; place; place = place->next) {
    struct member *member = &place->member;
    if (place->state != HAS_LOCK || place->descriptor != descriptor) continue;
    micros now = clock_now();
    if (member->state == HOLDING) count_hold(member->shared, now - member->held_since, now);
    queue_release(member, now);
    place->state = IDLE_PLACE;
    ADD(locks_held, -1U);
    break;
  }
  pthread_mutex_unlock(&mutex);
}

static bool lock_is_free(const struct place *place) {
  struct flock range = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = place->byte, .l_len = 1};
  return fcntl(place->descriptor, F_GETLK, &range) != 0 || range.l_type == F_UNLCK;
}

// Each early end costs the busy handler one of its tries. So once a running writer has slipped in first, the
// thread lets the barging window close before it tries again.
static void wait_to_be_next(struct place *place, micros until) {
  struct member *member = &place->member;
  for (micros now = clock_now(); now < until; now = clock_now()) {
    queue_refresh(member, now, true);
    if (!place->ticket) place->ticket = queue_ticket(member, false);
    if (member->state == IDLE) queue_enter(member, place->ticket, now);
    micros open_for = member->shared ? now - LOAD(member->shared->handed_over_at) : BARGING_WINDOW;
    struct sleep_plan plan = {0};
    bool whole = true;
    if (place->was_overtaken && open_for < BARGING_WINDOW && queue_is_next(member, now)) {
      whole = pause_for(BARGING_WINDOW - open_for);
    } else if (queue_is_next(member, now) || queue_take(member, now, false, &plan)) {
      queue_step_back(member, now);
      place->was_overtaken = true;
      if (lock_is_free(place)) return;
      whole = pause_for(earlier(poll_pause(now - place->began), until - now));
    } else {
      whole = futex_wait(plan.futex, plan.seen, earlier(plan.until, until));
    }
    if (!whole) return;
  }
}

// The place that this thread last used, if it is to wait now. Otherwise it leaves the queue, with its ticket.
static struct place *begin_sleep(micros duration, bool after_refusal, micros now) {
  struct place *place = places;
  while (place && place->thread != this_thread()) place = place->next;
  if (!place || (place->state != WAS_REFUSED && place->state != HAS_SLEPT)) return NULL;
  if (!after_refusal || duration > LONGEST_HANDLER_SLEEP ||
      now - place->refused_at > HANDLER_RETRIES_WITHIN) {
    queue_leave(&place->member, now);
    return NULL;
  }
  if (place->state == WAS_REFUSED) tally_retry(place->tally);
  place->state = SLEEPING;
  place->will_wait = true;
  return place;
}

bool order_sleep(uint64_t duration, bool after_refusal) {
  micros now = clock_now();
  pthread_mutex_lock(&mutex);
  struct place *place = begin_sleep(duration, after_refusal, now);
  pthread_mutex_unlock(&mutex);
  if (!place) return false;

  micros until = now + duration + place->owed_sleep;
  int forced_ms = forced_timeout_ms();
  // It keeps losing the lock to a program outside the gate.
  if (place->owed_sleep > 2 * LONGEST_HANDLER_SLEEP) {
    queue_leave(&place->member, now);
    pause_for(until - now);
  } else {
    micros end = later(until, end_of_first_sleep(place->member.shared, place->began, now));
    wait_to_be_next(place, later(end, forced_ms > 0 ? place->began + (micros)forced_ms * MS : 0));
  }
  now = clock_now();
  pthread_mutex_lock(&mutex);
  place->owed_sleep = until - earlier(now, until);
  place->refused_at = now;
  place->state = HAS_SLEPT;
  pthread_mutex_unlock(&mutex);
  return true;
}
