// A broker's place is a member of its own. With `broker: false` it is the member of the connection that
// writes, so that a commit can pass the turn on before its fsync. Neither ever blocks the event loop.
#include "place.h"

#include <stdlib.h>

#include "../extension/displaced.h"
#include "../extension/extension.h"
#include "../extension/holder.h"
#include "../extension/turn.h"
#include "../queue/statistics.h"
#include "sleeper.h"
#include "watch.h"

struct place {
  // `own`, the connection's, or `own` with no names if there is no queue to be had.
  struct member *member;
  struct member own;
  // The connection that was adopted, if it has a file, and the same if it takes turns.
  struct connection *adopted;
  struct connection *connection;
  // The ticket with which it last asked for the turn.
  uint32_t ticket;
  struct sleep_plan plan;
  struct sleeper *sleeper;
  struct watch watch;
};

static void leave(struct place *place) {
  if (place->sleeper) sleeper_stop(place->sleeper);
  watch_end(&place->watch);
  if (place->own.database) member_free(&place->own);
  *place = (struct place){.member = &place->own};
}

static void on_collected(napi_env env, void *place, void *hint) {
  (void)env, (void)hint;
  leave(place);
  free(place);
}

static napi_value handle_of(const struct call *call, struct place *place) {
  napi_value handle = NULL;
  if (napi_create_external(call->env, place, on_collected, NULL, &handle) != 0)
    on_collected(call->env, place, NULL);
  return handle;
}

napi_value place_join(const struct call *call) {
  char database[TEXT_BYTES];
  struct place *place = calloc(1, sizeof *place);
  if (!place || !member_init(&place->own, text_at(call, 0, database))) {
    free(place);
    return NULL;
  }
  place->member = &place->own;
  queue_refresh(place->member, clock_now(), true);
  return handle_of(call, place);
}

napi_value place_adopt(const struct call *call) {
  struct place *place = calloc(1, sizeof *place);
  if (!place) return NULL;
  struct loaded loaded = last_loaded();
  place->watch = (struct watch){.db = loaded.db, .api = loaded.api};
  place->adopted = loaded.connection;
  if (loaded.connection && !(loaded.connection->options & NO_TURNS)) place->connection = loaded.connection;
  place->member = place->connection ? &place->connection->member : &place->own;
  return handle_of(call, place);
}

napi_value place_leave(const struct call *call) {
  place_release(call);
  leave(call->place);
  return NULL;
}

napi_value place_ticket(const struct call *call) {
  return number_of(call, queue_ticket(call->place->member, false));
}

napi_value place_next_ticket(const struct call *call) {
  return number_of(call, queue_next_ticket(call->place->member, clock_now()));
}

// A holder keeps the file that it has, so it first becomes a waiter.
static void enter(struct place *place, micros now) {
  struct member *member = place->member;
  if (member->state == HOLDING) queue_enter(member, place->ticket ? place->ticket : UINT32_MAX, now);
  queue_refresh(member, now, true);
  if (!place->ticket) place->ticket = queue_ticket(member, false);
  queue_enter(member, place->ticket, now);
}

// A connection that has met nobody makes no queue, and one that is running may take a free turn.
static bool take_unqueued(struct place *place, micros now) {
  if (!place->connection || place->member->state != IDLE) return false;
  queue_refresh(place->member, now, false);
  return queue_take(place->member, now, false, &place->plan);
}

napi_value place_take(const struct call *call) {
  struct place *place = call->place;
  struct member *member = place->member;
  if (!member->database) return number_of(call, true);
  if (place->connection) place->connection->is_lent = false;
  micros now = clock_now();
  // A request that came before there was a queue has no ticket.
  if (word_at(call, 1))
    place->ticket = word_at(call, 1);
  else if (member->state != WAITING)
    place->ticket = queue_ticket(member, false);
  bool taken = take_unqueued(place, now);
  if (!taken) enter(place, now);
  taken = taken || queue_take(member, now, false, &place->plan);
  if (taken) queue_served(member, now);
  if (place->sleeper) sleeper_wake_unless(place->sleeper, taken ? NULL : &place->plan);
  return number_of(call, taken + (member->state == HOLDING));
}

napi_value place_step_back(const struct call *call) {
  if (call->place->member->database) enter(call->place, clock_now());
  return NULL;
}

napi_value place_keep(const struct call *call) {
  if (call->place->connection) call->place->connection->holds = word_at(call, 1);
  return NULL;
}

napi_value place_release(const struct call *call) {
  struct place *place = call->place;
  micros now = clock_now();
  queue_leave(place->member, now);
  if (place->connection) {
    turn_end(place->connection);
  } else {
    queue_release(place->member, now);
  }
  if (place->sleeper) sleeper_wake_unless(place->sleeper, NULL);
  return NULL;
}

napi_value place_sleep(const struct call *call) {
  struct place *place = call->place;
  if (place->sleeper && sleeper_sleep(place->sleeper, place->plan)) return number_of(call, true);
  if (place->sleeper) sleeper_stop(place->sleeper);
  place->sleeper = sleeper_start(call->env, call->arguments[1], place->plan);
  return number_of(call, place->sleeper != NULL);
}

napi_value place_name(const struct call *call) {
  char text[TEXT_BYTES];
  struct member *member = call->place->member;
  if (member->state != HOLDING) return NULL;
  holder_set(member->shared, word_at(call, 1), text_at(call, 2, text), word_at(call, 4), member->held_since);
  holder_set_sql(member->shared, text_at(call, 3, text));
  return NULL;
}

napi_value place_count(const struct call *call) {
  struct shared *shared = call->place->member->shared;
  bool acquired = number_at(call, 2) >= 0;
  micros now = clock_now();
  if (shared) count_wait(shared, duration_at(call, 1), acquired, now);
  if (shared && acquired) count_hold(shared, duration_at(call, 2), now);
  return NULL;
}

napi_value place_blocks_loop(const struct call *call) {
  return number_of(call, queue_blocks_loop(call->place->member, word_at(call, 1)));
}

napi_value place_watch(const struct call *call) {
  if (call->place->watch.db) watch_begin(&call->place->watch, duration_at(call, 1));
  return NULL;
}

napi_value place_unwatch(const struct call *call) {
  watch_end(&call->place->watch);
  return NULL;
}

napi_value place_unsaved_frames(const struct call *call) {
  volatile struct wal_index *index = call->place->adopted ? call->place->adopted->index : NULL;
  return number_of(call, index ? index->header->frames - index->backfilled : 0);
}

napi_value place_has_files_in_place(const struct call *call) {
  return number_of(call, call->place->adopted && displaced_is_ruled_out(call->place->adopted));
}

napi_value place_lend(const struct call *call) {
  struct connection *connection = call->place->connection;
  bool may = connection && connection->write_lock == NOT_LOCKED && displaced_is_ruled_out(connection);
  if (may) connection->is_lent = true;
  return number_of(call, may);
}
