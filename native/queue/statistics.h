// The counts and durations behind `fairgate status`.
#pragma once
#include "layout.h"

struct summary {
  micros p50;
  micros p99;
  micros max;
  micros mean;
};

void count_wait(struct shared *shared, micros waited, bool acquired, micros now);
void count_hold(struct shared *shared, micros held, micros now);

// Of the last minute. A percentile is at most 6.25% too high.
struct summary summarize(const struct slice slices[SLICES], micros now);
