#include "sleeper.h"

#include <stdlib.h>
#include <time.h>

#include "thread.h"

enum { IDLE_SECONDS = 2 };

struct sleeper {
  pthread_mutex_t mutex;
  pthread_cond_t changed;
  struct sleep_plan plan;
  bool is_sleeping;
  bool is_over;
  // NULL once Node has ended it, as it does with a worker.
  napi_threadsafe_function wake;
  // One each for the place, the thread and `wake`.
  int references;
};

static void unlock_and_drop(struct sleeper *sleeper) {
  bool last = --sleeper->references == 0;
  pthread_mutex_unlock(&sleeper->mutex);
  if (!last) return;
  pthread_cond_destroy(&sleeper->changed);
  pthread_mutex_destroy(&sleeper->mutex);
  free(sleeper);
}

static void on_wake_ended(napi_env env, void *context, void *hint) {
  (void)env, (void)hint;
  struct sleeper *sleeper = context;
  pthread_mutex_lock(&sleeper->mutex);
  sleeper->wake = NULL;
  unlock_and_drop(sleeper);
}

static bool await_work(struct sleeper *sleeper) {
  struct timespec until = {0};
  clock_gettime(CLOCK_REALTIME, &until);
  until.tv_sec += IDLE_SECONDS;
  while (!sleeper->is_sleeping && !sleeper->is_over) {
    if (pthread_cond_timedwait(&sleeper->changed, &sleeper->mutex, &until) != 0) break;
  }
  return sleeper->is_sleeping;
}

static void *run(void *context) {
  struct sleeper *sleeper = context;
  pthread_mutex_lock(&sleeper->mutex);
  while (await_work(sleeper)) {
    struct sleep_plan plan = sleeper->plan;
    pthread_mutex_unlock(&sleeper->mutex);
    futex_wait(plan.futex, plan.seen, plan.until);
    pthread_mutex_lock(&sleeper->mutex);
    sleeper->is_sleeping = false;
    pthread_cond_broadcast(&sleeper->changed);
    // A call that is refused gives up this thread's share of the function.
    if (sleeper->wake && !sleeper->is_over && napi_call_threadsafe_function(sleeper->wake, NULL, 0) != 0)
      sleeper->wake = NULL;
  }
  sleeper->is_over = true;
  if (sleeper->wake) napi_release_threadsafe_function(sleeper->wake, 0);
  unlock_and_drop(sleeper);
  return NULL;
}

struct sleeper *sleeper_start(napi_env env, napi_value on_wake, struct sleep_plan plan) {
  napi_value name = NULL;
  struct sleeper *sleeper = plan.futex ? malloc(sizeof *sleeper) : NULL;
  if (!sleeper) return NULL;
  *sleeper =
      (struct sleeper){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, plan, true, false, NULL, 3};
  napi_create_string_utf8(env, "fairgate", sizeof "fairgate" - 1, &name);
  if (napi_create_threadsafe_function(env, on_wake, NULL, name, 0, 1, sleeper, on_wake_ended, NULL, NULL,
                                      &sleeper->wake) != 0) {
    free(sleeper);
    return NULL;
  }
  napi_unref_threadsafe_function(env, sleeper->wake);
  if (thread_start(run, sleeper)) return sleeper;
  sleeper->references = 1;
  napi_release_threadsafe_function(sleeper->wake, 0);
  return NULL;
}

bool sleeper_sleep(struct sleeper *sleeper, struct sleep_plan plan) {
  pthread_mutex_lock(&sleeper->mutex);
  bool lives = !sleeper->is_over;
  if (lives && !sleeper->is_sleeping) {
    sleeper->plan = plan;
    sleeper->is_sleeping = true;
  }
  pthread_mutex_unlock(&sleeper->mutex);
  pthread_cond_broadcast(&sleeper->changed);
  return lives;
}

void sleeper_wake_unless(struct sleeper *sleeper, const struct sleep_plan *wanted) {
  pthread_mutex_lock(&sleeper->mutex);
  bool will_do = wanted && wanted->futex == sleeper->plan.futex && wanted->until >= sleeper->plan.until;
  if (sleeper->is_sleeping && !will_do) futex_wake(sleeper->plan.futex, false);
  pthread_mutex_unlock(&sleeper->mutex);
}

void sleeper_stop(struct sleeper *sleeper) {
  pthread_mutex_lock(&sleeper->mutex);
  sleeper->is_over = true;
  pthread_cond_broadcast(&sleeper->changed);
  while (sleeper->is_sleeping) pthread_cond_wait(&sleeper->changed, &sleeper->mutex);
  unlock_and_drop(sleeper);
}
