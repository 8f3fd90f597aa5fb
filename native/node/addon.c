// The library as a Node addon. src/sqlite/native.ts describes these functions, and is their only caller.
// A "place" is a broker's membership of the queue. It sleeps on Node's thread pool, and does all else in
// place.
#include <stdlib.h>
#include <string.h>

#include "../extension/busy.h"
#include "../extension/extension.h"
#include "../extension/holder.h"
#include "../extension/report.h"
#include "../extension/settings.h"
#include "../queue/statistics.h"
#include "../run/summary.h"
#include "../run/unreached.h"
#include "node-api.h"

enum { MAX_ARGUMENTS = 6, TEXT_BYTES = 5000 };

struct place {
  struct member member;
  struct nap nap;
  // The nap that is being taken, while there is `work`.
  struct nap sleep;
  // One for JavaScript's handle, and one for a sleep that is under way.
  int references;
  napi_async_work work;
  napi_deferred woken;
};

struct call {
  napi_env env;
  napi_value arguments[MAX_ARGUMENTS];
  // The first argument, if it is one.
  struct place *place;
};

static double number_at(const struct call *call, int at) {
  double number = 0;
  napi_get_value_double(call->env, call->arguments[at], &number);
  return number;
}

static uint32_t word_at(const struct call *call, int at) { return (uint32_t)(int64_t)number_at(call, at); }
static micros duration_at(const struct call *call, int at) {
  return (micros)(int64_t)(number_at(call, at) * MS);
}

static const char *text_at(const struct call *call, int at, char text[TEXT_BYTES]) {
  *text = 0;
  napi_get_value_string_utf8(call->env, call->arguments[at], text, TEXT_BYTES, NULL);
  return text;
}

static napi_value number_of(const struct call *call, double number) {
  napi_value value = NULL;
  napi_create_double(call->env, number, &value);
  return value;
}

static napi_value text_of(const struct call *call, const char *text) {
  napi_value value = NULL;
  napi_create_string_utf8(call->env, text, strlen(text), &value);
  return value;
}

static napi_value expect(const struct call *call) {
  return number_of(call, fairgate_expect((int)word_at(call, 0), (int)word_at(call, 1), word_at(call, 2)));
}

static napi_value explain(const struct call *call) {
  char text[TEXT_BYTES];
  text[0] = last_refusal.patient && last_refusal.cause != READ_FIRST ? '+' : '-';
  return text_of(call, fairgate_explain(NULL, text + 1, sizeof text - 1) ? text : "");
}

static napi_value holding(const struct call *call) {
  char database[TEXT_BYTES];
  return number_of(call, fairgate_holding(text_at(call, 0, database)));
}

static napi_value status(const struct call *call) {
  char database[TEXT_BYTES];
  char text[TEXT_BYTES];
  report_status(text_at(call, 0, database), text, sizeof text);
  return text_of(call, text);
}

static napi_value covers(const struct call *call) {
  char database[TEXT_BYTES];
  return number_of(call, fairgate_covers(text_at(call, 0, database)));
}

static napi_value check_program(const struct call *call) {
  char path[TEXT_BYTES];
  fairgate_check_program(text_at(call, 0, path));
  return NULL;
}

static napi_value check_descendants(const struct call *call) {
  (void)call;
  fairgate_check_descendants();
  return NULL;
}

static napi_value begin_summary(const struct call *call) { return number_of(call, fairgate_begin_summary()); }

static napi_value print_summary(const struct call *call) {
  (void)call;
  fairgate_print_summary();
  return NULL;
}

static void drop_place(napi_env env, void *context, void *hint) {
  (void)env, (void)hint;
  struct place *place = context;
  if (--place->references > 0) return;
  member_free(&place->member);
  free(place);
}

static napi_value join(const struct call *call) {
  char database[TEXT_BYTES];
  napi_value handle = NULL;
  struct place *place = calloc(1, sizeof *place);
  if (!place || !member_init(&place->member, text_at(call, 0, database))) {
    free(place);
    return NULL;
  }
  place->references = 1;
  queue_refresh(&place->member, clock_now(), true);
  if (napi_create_external(call->env, place, drop_place, NULL, &handle) != 0)
    drop_place(call->env, place, NULL);
  return handle;
}

static napi_value ticket(const struct call *call) {
  return number_of(call, queue_ticket(&call->place->member, false));
}

static napi_value next_ticket(const struct call *call) {
  return number_of(call, queue_next_ticket(&call->place->member, clock_now()));
}

static napi_value take(const struct call *call) {
  struct place *place = call->place;
  struct member *member = &place->member;
  micros now = clock_now();
  uint32_t given = word_at(call, 1);
  // A holder keeps the file that it has, so it first becomes a waiter.
  if (member->state == HOLDING) queue_enter(member, given ? given : queue_ticket(member, false), now);
  queue_refresh(member, now, true);
  queue_enter(member, given ? given : queue_ticket(member, false), now);
  bool taken = queue_take(member, now, false, &place->nap);
  if (taken) queue_served(member, now);
  bool oversleeps = place->nap.bell != place->sleep.bell || place->nap.until < place->sleep.until;
  if (place->work && (taken || oversleeps)) bell_ring(place->sleep.bell, false);
  return number_of(call, taken);
}

static napi_value release(const struct call *call) {
  struct member *member = &call->place->member;
  queue_leave(member, clock_now());
  queue_release(member, clock_now());
  if (call->place->work) bell_ring(call->place->sleep.bell, false);
  return NULL;
}

static void sleep_in_pool(napi_env env, void *context) {
  (void)env;
  const struct nap *sleep = &((struct place *)context)->sleep;
  bell_sleep(sleep->bell, sleep->seen, sleep->until);
}

static void wake(napi_env env, int outcome, void *context) {
  (void)outcome;
  struct place *place = context;
  napi_delete_async_work(env, place->work);
  place->work = NULL;
  napi_resolve_deferred(env, place->woken, number_of(&(struct call){.env = env}, 0));
  drop_place(env, place, NULL);
}

static napi_value nap(const struct call *call) {
  struct place *place = call->place;
  napi_value promise = NULL;
  if (place->work || !place->nap.bell || napi_create_promise(call->env, &place->woken, &promise) != 0)
    return NULL;
  if (napi_create_async_work(call->env, NULL, text_of(call, "fairgate"), sleep_in_pool, wake, place,
                             &place->work) != 0) {
    return NULL;
  }
  place->sleep = place->nap;
  place->references++;
  napi_queue_async_work(call->env, place->work);
  return promise;
}

static napi_value name(const struct call *call) {
  char text[TEXT_BYTES];
  struct member *member = &call->place->member;
  if (member->state != HOLDING) return NULL;
  holder_set(member->shared, word_at(call, 1), text_at(call, 2, text), word_at(call, 4), member->held_since);
  holder_set_sql(member->shared, text_at(call, 3, text));
  return NULL;
}

static napi_value count(const struct call *call) {
  struct shared *shared = call->place->member.shared;
  bool acquired = number_at(call, 2) >= 0;
  micros now = clock_now();
  if (shared) count_wait(shared, duration_at(call, 1), acquired, now);
  if (shared && acquired) count_hold(shared, duration_at(call, 2), now);
  return NULL;
}

static napi_value blocks_loop(const struct call *call) {
  return number_of(call, queue_blocks_loop(&call->place->member, word_at(call, 1)));
}

static const struct function {
  const char *name;
  napi_value (*run)(const struct call *);
  bool takes_place;
} functions[] = {
    {"expect", expect, false},
    {"explain", explain, false},
    {"status", status, false},
    {"join", join, false},
    {"ticket", ticket, true},
    {"take", take, true},
    {"nextTicket", next_ticket, true},
    {"release", release, true},
    {"nap", nap, true},
    {"name", name, true},
    {"blocksLoop", blocks_loop, true},
    {"count", count, true},
    {"holding", holding, false},
    {"covers", covers, false},
    {"checkProgram", check_program, false},
    {"checkDescendants", check_descendants, false},
    {"beginSummary", begin_summary, false},
    {"printSummary", print_summary, false},
};

static napi_value dispatch(napi_env env, napi_callback_info info) {
  struct call call = {.env = env};
  size_t length = MAX_ARGUMENTS;
  void *data = NULL;
  void *place = NULL;
  if (napi_get_cb_info(env, info, &length, call.arguments, NULL, &data) != 0) return NULL;
  const struct function *function = data;
  if (function->takes_place && napi_get_value_external(env, call.arguments[0], &place) != 0) return NULL;
  call.place = place;
  return function->run(&call);
}

EXPORTED napi_value napi_register_module_v1(napi_env env, napi_value exports);

napi_value napi_register_module_v1(napi_env env, napi_value exports) {
  for (const struct function *each = functions; each < functions + sizeof functions / sizeof *functions;
       each++) {
    napi_value value = NULL;
    if (napi_create_function(env, each->name, strlen(each->name), dispatch, (void *)each, &value) == 0) {
      napi_set_named_property(env, exports, each->name, value);
    }
  }
  return exports;
}
