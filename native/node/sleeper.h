// A thread that takes a place's naps, so that neither the event loop nor Node's few pool threads have to.
#pragma once
#include "../queue/queue.h"
#include "node-api.h"

struct sleeper;

// Takes a first nap. `on_wake` is called after each. NULL if no thread can be had.
struct sleeper *sleeper_start(napi_env env, napi_value on_wake, struct nap nap);

// Takes another, unless one is under way. False if the thread has ended for lack of work.
bool sleeper_nap(struct sleeper *sleeper, struct nap nap);

// Cuts a nap short, unless it will do for `wanted`.
void sleeper_wake_unless(struct sleeper *sleeper, const struct nap *wanted);

// Once this returns, the thread touches the queue no more.
void sleeper_dismiss(struct sleeper *sleeper);
