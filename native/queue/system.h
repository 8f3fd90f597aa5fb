// What the queue needs of the system: atomic words, a clock, and sleeping on a word.
#pragma once
#include <stdbool.h>
#include <stdint.h>

#define EXPORTED __attribute__((visibility("default")))

// The simulator defines this, to switch between members before any access to shared memory.
#ifndef INTERLEAVE
#define INTERLEAVE() ((void)0)
#endif
#define LOAD(word) (INTERLEAVE(), __atomic_load_n(&(word), __ATOMIC_SEQ_CST))
#define STORE(word, value) (INTERLEAVE(), __atomic_store_n(&(word), value, __ATOMIC_SEQ_CST))
#define ADD(word, value) (INTERLEAVE(), __atomic_add_fetch(&(word), value, __ATOMIC_SEQ_CST))
#define SWAP(word, from, to) (INTERLEAVE(), __sync_bool_compare_and_swap(&(word), from, to))

// A time or a duration, in microseconds.
typedef uint64_t micros;
#define MS ((micros)1000)

static inline micros earlier(micros a, micros b) { return a < b ? a : b; }
static inline micros later(micros a, micros b) { return a > b ? a : b; }

// Spreads the bits of a number, so that numbers that are alike give results that are not.
static inline uint32_t scramble(uint64_t number) {
  number = (number ^ (number >> 31) ^ 0x5851f42d4c957f2dU) * 0x9e3779b97f4a7c15U;
  return (uint32_t)(((number ^ (number >> 29)) * 0xd6e8feb86659fd93U) >> 32);
}

// Never 0.
static inline uint32_t hash_of(const char *text) {
  uint64_t hash = 0;
  for (; *text; text++) hash = hash * 1000003 + (unsigned char)*text;
  uint32_t spread = scramble(hash);
  return spread ? spread : 1;
}

micros clock_now(void);

// Never 0, and unlikely to be what any other call gave, in any process.
uint32_t unique_number(void);

// Sleeps until `futex` is woken, unless it has been since it read `seen`, or until `until`.
// False if a signal cut the sleep short.
bool futex_wait(uint32_t *futex, uint32_t seen, micros until);
void futex_wake(uint32_t *futex, bool everyone);

// False if a signal cut the sleep short.
bool pause_for(micros duration);

// Writes a line to stderr, the first time that it is called with this flag.
void warn_once(bool *warned, const char *before, const char *path, const char *after);

// Replaces control characters, so that users' text is safe in a terminal.
void make_printable(char *text);
