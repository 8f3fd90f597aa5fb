// Many sockets' reads or writes at a time. src/postgres/wire/batches.ts describes each function.
#pragma once
#include "call.h"

napi_value sockets_start(const struct call *call);
napi_value sockets_watch(const struct call *call);
napi_value sockets_unwatch(const struct call *call);
napi_value sockets_write(const struct call *call);
