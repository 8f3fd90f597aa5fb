// A scheduler's place in a file's queue. See place.c, and src/sqlite/native.ts for each function.
#pragma once
#include "call.h"

napi_value place_join(const struct call *call);
napi_value place_adopt(const struct call *call);
napi_value place_leave(const struct call *call);
napi_value place_ticket(const struct call *call);
napi_value place_next_ticket(const struct call *call);
napi_value place_take(const struct call *call);
napi_value place_step_back(const struct call *call);
napi_value place_keep(const struct call *call);
napi_value place_release(const struct call *call);
napi_value place_sleep(const struct call *call);
napi_value place_name(const struct call *call);
napi_value place_count(const struct call *call);
napi_value place_blocks_loop(const struct call *call);
napi_value place_watch(const struct call *call);
napi_value place_unwatch(const struct call *call);
napi_value place_unsaved_frames(const struct call *call);
napi_value place_has_files_in_place(const struct call *call);
napi_value place_lend(const struct call *call);
