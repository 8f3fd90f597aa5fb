#include "siblings.h"

#include <stdio.h>
#include <string.h>

#include "turn.h"

// Locks the connection if it is a sibling that has the turn or the lock. One that is in a call is not: it
// has gone to another thread.
static bool lock_sibling(struct connection *each, const char *database, struct connection *self) {
  uintptr_t thread = LOAD(each->thread);
  bool near = thread == this_thread() || (thread && self && (self->options & GLOBAL_LOCK));
  if (!near || each == self || strcmp(each->member.database, database) != 0 ||
      pthread_mutex_trylock(&each->mutex) != 0) {
    return false;
  }
  // The name may have gone to a new database since one of them opened it.
  if (each->member.has_moved(&each->member) == (self && self->member.has_moved(&self->member))) return true;
  pthread_mutex_unlock(&each->mutex);
  return false;
}

static bool has_other_threads(void) {
  FILE *status = fopen("/proc/self/status", "re");
  char line[256];
  bool alone = false;
  while (status && !alone && fgets(line, sizeof line, status)) alone = strcmp(line, "Threads:\t1\n") == 0;
  if (status) (void)fclose(status);
  return !alone;
}

enum siblings_have siblings_have(const char *database, struct connection *self) {
  enum siblings_have most = NOTHING;
  connections_lock();
  for (struct connection *each = connections; each; each = each->next) {
    if (!lock_sibling(each, database, self)) continue;
    enum siblings_have has = each->write_lock == LOCKED_EARLY ? EARLY_LOCK : TURN;
    if (each->write_lock == LOCKED) has = each->options & MOVABLE ? MOVABLE_WRITE_LOCK : WRITE_LOCK;
    if (has > most) most = has;
    pthread_mutex_unlock(&each->mutex);
  }
  connections_unlock();
  return most == MOVABLE_WRITE_LOCK && !has_other_threads() ? WRITE_LOCK : most;
}

bool siblings_read(const struct connection *self) {
  bool found = false;
  connections_lock();
  for (struct connection *each = connections; each && !found; each = each->next) {
    uintptr_t reader = LOAD(each->reader);
    found = (reader == this_thread() || (reader && (self->options & GLOBAL_LOCK))) && each != self &&
            strcmp(each->member.database, self->member.database) == 0;
  }
  connections_unlock();
  return found;
}

void siblings_unlock(struct connection *self) {
  connections_lock();
  for (struct connection *each = connections; each; each = each->next) {
    if (!lock_sibling(each, self->member.database, self)) continue;
    if (each->write_lock == LOCKED_EARLY) turn_unlock(each);
    pthread_mutex_unlock(&each->mutex);
  }
  connections_unlock();
}

bool siblings_inherit(struct connection *self, micros now) {
  bool inherited = false;
  connections_lock();
  for (struct connection *each = connections; each && !inherited; each = each->next) {
    if (!lock_sibling(each, self->member.database, self)) continue;
    if (each->member.state == HOLDING) inherited = each->shares_turn = queue_seize(&each->member, now);
    pthread_mutex_unlock(&each->mutex);
  }
  connections_unlock();
  return inherited;
}
