#include "sleeper.h"

#include <stdlib.h>
#include <time.h>

#include "thread.h"

enum { IDLE_SECONDS = 2 };

struct sleeper {
  pthread_mutex_t mutex;
  pthread_cond_t changed;
  struct nap nap;
  bool is_napping;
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
  while (!sleeper->is_napping && !sleeper->is_over) {
    if (pthread_cond_timedwait(&sleeper->changed, &sleeper->mutex, &until) != 0) break;
  }
  return sleeper->is_napping;
}

static void *run(void *context) {
  struct sleeper *sleeper = context;
  pthread_mutex_lock(&sleeper->mutex);
  while (await_work(sleeper)) {
    struct nap nap = sleeper->nap;
    pthread_mutex_unlock(&sleeper->mutex);
    bell_sleep(nap.bell, nap.seen, nap.until);
    pthread_mutex_lock(&sleeper->mutex);
    sleeper->is_napping = false;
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

struct sleeper *sleeper_start(napi_env env, napi_value on_wake, struct nap nap) {
  napi_value name = NULL;
  struct sleeper *sleeper = nap.bell ? malloc(sizeof *sleeper) : NULL;
  if (!sleeper) return NULL;
  *sleeper = (struct sleeper){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, nap, true, false, NULL, 3};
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

bool sleeper_nap(struct sleeper *sleeper, struct nap nap) {
  pthread_mutex_lock(&sleeper->mutex);
  bool lives = !sleeper->is_over;
  if (lives && !sleeper->is_napping) {
    sleeper->nap = nap;
    sleeper->is_napping = true;
  }
  pthread_mutex_unlock(&sleeper->mutex);
  pthread_cond_broadcast(&sleeper->changed);
  return lives;
}

void sleeper_wake_unless(struct sleeper *sleeper, const struct nap *wanted) {
  pthread_mutex_lock(&sleeper->mutex);
  bool will_do = wanted && wanted->bell == sleeper->nap.bell && wanted->until >= sleeper->nap.until;
  if (sleeper->is_napping && !will_do) bell_ring(sleeper->nap.bell, false);
  pthread_mutex_unlock(&sleeper->mutex);
}

void sleeper_dismiss(struct sleeper *sleeper) {
  pthread_mutex_lock(&sleeper->mutex);
  sleeper->is_over = true;
  pthread_cond_broadcast(&sleeper->changed);
  while (sleeper->is_napping) pthread_cond_wait(&sleeper->changed, &sleeper->mutex);
  unlock_and_drop(sleeper);
}
