// The system calls that Node 20 lacks. src/core/native-library.ts describes each function.
#pragma once
#include "call.h"

napi_value os_peer_uid(const struct call *call);
napi_value os_user_name(const struct call *call);
napi_value os_bind_reused(const struct call *call);
napi_value os_set_min_ttl(const struct call *call);
napi_value os_is_readable(const struct call *call);
napi_value os_lock_byte(const struct call *call);
