// A thread that sleeps for a place, so that neither the event loop nor Node's few pool threads have to.
#pragma once
#include "../queue/queue.h"
#include "node-api.h"

struct sleeper;

// Sleeps for the first time. `on_wake` is called after each sleep. NULL if no thread can be had.
struct sleeper *sleeper_start(napi_env env, napi_value on_wake, struct sleep_plan plan);

// Sleeps again, unless it is asleep. False if the thread has ended for lack of work.
bool sleeper_sleep(struct sleeper *sleeper, struct sleep_plan plan);

// Cuts a sleep short, unless it will do for `wanted`.
void sleeper_wake_unless(struct sleeper *sleeper, const struct sleep_plan *wanted);

// Once this returns, the thread touches the queue no more.
void sleeper_stop(struct sleeper *sleeper);
