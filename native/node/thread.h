// The addon's own threads, which take none of the program's signals.
#pragma once
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>

static inline bool thread_start(void *(*run)(void *), void *context) {
  sigset_t all;
  sigset_t before;
  pthread_t thread;
  sigfillset(&all);
  // mapping.c has to catch this one.
  sigdelset(&all, SIGBUS);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  bool started = pthread_create(&thread, NULL, run, context) == 0;
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (started) pthread_detach(thread);
  return started;
}
