#include "statistics.h"

#include <string.h>

#define SLICE_LENGTH (10000 * MS)

// The upper bounds of the Prometheus histogram, as in src/queue/lifetime-histogram.ts. The last bucket has
// none.
static const micros lifetime_bounds[LIFETIME_BUCKETS - 1] = {
    1000,   2500,    5000,    10000,   25000,    50000,    100000,   250000,
    500000, 1000000, 2500000, 5000000, 10000000, 30000000, 60000000,
};

static unsigned bucket_of(micros duration) {
  uint32_t capped = (uint32_t)earlier(duration, UINT32_MAX);
  if (capped < 16) return capped;
  unsigned shift = 27 - (unsigned)__builtin_clz(capped);
  return shift * 16 + (capped >> shift);
}

static micros top_of(unsigned bucket) {
  return bucket < 16 ? bucket : ((micros)(bucket % 16 + 17) << (bucket / 16 - 1)) - 1;
}

static void record(struct slice slices[SLICES], micros duration, micros now) {
  uint64_t number = now / SLICE_LENGTH + 1;
  struct slice *slice = &slices[number % SLICES];
  uint64_t found = LOAD(slice->number);
  if (found != number && SWAP(slice->number, found, number)) {
    slice->sum = slice->max = 0;
    memset(slice->counts, 0, sizeof slice->counts);
  }
  ADD(slice->counts[bucket_of(duration)], 1);
  ADD(slice->sum, duration);
  if (duration > LOAD(slice->max)) STORE(slice->max, duration);
}

void count_wait(struct shared *shared, micros waited, bool acquired, micros now) {
  struct statistics *statistics = &shared->statistics;
  unsigned bucket = 0;
  while (bucket < LIFETIME_BUCKETS - 1 && waited > lifetime_bounds[bucket]) bucket++;
  ADD(*(acquired ? &statistics->acquired : &statistics->timeouts), 1);
  ADD(statistics->lifetime_counts[bucket], 1);
  ADD(statistics->lifetime_sum, waited);
  record(statistics->waits, waited, now);
}

void count_hold(struct shared *shared, micros held, micros now) {
  record(shared->statistics.holds, held, now);
}

struct summary summarize(const struct slice slices[SLICES], micros now) {
  uint64_t counts[BUCKETS] = {0};
  uint64_t total = 0;
  micros sum = 0;
  struct summary summary = {0};
  for (const struct slice *slice = slices; slice < slices + SLICES; slice++) {
    if (now / SLICE_LENGTH + 1 - slice->number >= SLICES) continue;
    for (unsigned bucket = 0; bucket < BUCKETS; bucket++) counts[bucket] += slice->counts[bucket];
    sum += slice->sum;
    summary.max = later(summary.max, slice->max);
  }
  for (unsigned bucket = 0; bucket < BUCKETS; bucket++) total += counts[bucket];
  if (total == 0) return summary;
  summary.mean = sum / total;
  uint64_t seen = 0;
  for (unsigned bucket = 0; seen * 100 < total * 99; bucket++) {
    summary.p99 = earlier(top_of(bucket), summary.max);
    if (seen * 2 < total) summary.p50 = summary.p99;
    seen += counts[bucket];
  }
  return summary;
}
