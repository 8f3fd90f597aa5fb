// The library as a Node addon. src/sqlite/native.ts and src/core/native-library.ts describe these functions.
#include <string.h>
#include <sys/resource.h>

#include "../extension/busy.h"
#include "../extension/extension.h"
#include "../extension/report.h"
#include "../extension/settings.h"
#include "../run/summary.h"
#include "../run/unreached.h"
#include "os.h"
#include "place.h"
#include "sockets.h"
#include "watch.h"

static napi_value expect(const struct call *call) {
  return number_of(call, fairgate_expect((int)word_at(call, 0), (int)word_at(call, 1), word_at(call, 2)));
}

static napi_value explain(const struct call *call) {
  char text[TEXT_BYTES];
  text[0] = last_refusal.will_wait && last_refusal.cause != READ_FIRST ? '+' : '-';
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

static napi_value stop_statements(const struct call *call) {
  (void)call;
  watch_stop_all();
  return NULL;
}

static napi_value raise_limits(const struct call *call) {
  (void)call;
  static const int kinds[] = {RLIMIT_FSIZE, RLIMIT_CPU, RLIMIT_AS, RLIMIT_DATA};
  for (size_t at = 0; at < sizeof kinds / sizeof *kinds; at++) {
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    if (setrlimit(kinds[at], &limit) == 0 || getrlimit(kinds[at], &limit) != 0) continue;
    limit.rlim_cur = limit.rlim_max;
    setrlimit(kinds[at], &limit);
  }
  return NULL;
}

static const struct function {
  const char *name;
  napi_value (*run)(const struct call *);
  bool takes_place;
} functions[] = {
    {"expect", expect, false},
    {"explain", explain, false},
    {"status", status, false},
    {"join", place_join, false},
    {"adopt", place_adopt, false},
    {"leave", place_leave, true},
    {"ticket", place_ticket, true},
    {"take", place_take, true},
    {"stepBack", place_step_back, true},
    {"keep", place_keep, true},
    {"nextTicket", place_next_ticket, true},
    {"release", place_release, true},
    {"sleep", place_sleep, true},
    {"name", place_name, true},
    {"blocksLoop", place_blocks_loop, true},
    {"count", place_count, true},
    {"watch", place_watch, true},
    {"unwatch", place_unwatch, true},
    {"unsavedFrames", place_unsaved_frames, true},
    {"hasFilesInPlace", place_has_files_in_place, true},
    {"lend", place_lend, true},
    {"stopStatements", stop_statements, false},
    {"raiseLimits", raise_limits, false},
    {"holding", holding, false},
    {"covers", covers, false},
    {"checkProgram", check_program, false},
    {"checkDescendants", check_descendants, false},
    {"beginSummary", begin_summary, false},
    {"printSummary", print_summary, false},
    {"peerUid", os_peer_uid, false},
    {"userName", os_user_name, false},
    {"bindReused", os_bind_reused, false},
    {"setMinTtl", os_set_min_ttl, false},
    {"isReadable", os_is_readable, false},
    {"lockByte", os_lock_byte, false},
    {"startReads", sockets_start, false},
    {"watchSocket", sockets_watch, false},
    {"unwatchSocket", sockets_unwatch, false},
    {"writeSockets", sockets_write, false},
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
