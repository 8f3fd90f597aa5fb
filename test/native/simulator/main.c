// simulator SCENARIO FIRST_SEED SEEDS: prints what happened as JSON, or the seed that broke an invariant.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "world.h"

enum { MAX_FIGURES = 32 };

static const struct scenario {
  const char *name;
  const struct play *play;
  unsigned troubles;
  int fewest;
  int most;
} scenarios[] = {
    {"turns", &turns, 0, 2, 8},
    {"turns-outsiders", &turns, OUTSIDERS, 3, 8},
    {"turns-deaths", &turns, DEATHS | OUTSIDERS, 3, 12},
    {"turns-freezes", &turns, FREEZES | DEATHS, 2, 12},
    {"turns-crowd", &turns, DEATHS, 20, MAX_ACTORS},
    {"turns-mass-deaths", &turns, MASS_DEATHS, 20, MAX_ACTORS},
    {"turns-garbage", &turns, GARBAGE | DEATHS, 2, 8},
    {"commits", &commits, 0, 2, 12},
    {"commits-deaths", &commits, DEATHS | FREEZES, 2, 12},
    {"commits-garbage", &commits, GARBAGE | DEATHS | FREEZES, 2, 12},
    {"commits-failures", &commits, FAILED_FSYNCS | FREEZES, 2, 12},
    {"commits-two-logs", &commits, TWO_LOGS | FREEZES, 2, 12},
};

static struct figure {
  const char *name;
  uint64_t value;
} figures[MAX_FIGURES];

static uint64_t *figure(const char *name) {
  struct figure *found = figures;
  while (found->name && strcmp(found->name, name) != 0) found++;
  found->name = name;
  return &found->value;
}

void note(const char *event) { ++*figure(event); }
void note_most(const char *measure, uint64_t value) { *figure(measure) = later(*figure(measure), value); }

void require(bool condition, const char *invariant) {
  if (condition) return;
  (void)fprintf(stderr, "Seed %" PRIu64 " breaks this: %s\n", world.seed, invariant);
  _Exit(1);
}

int main(int count, char **words) {
  for (size_t at = 0; count == 4 && at < sizeof scenarios / sizeof *scenarios; at++) {
    const struct scenario *scenario = &scenarios[at];
    if (strcmp(scenario->name, words[1]) != 0) continue;
    uint64_t first = strtoull(words[2], NULL, 10);
    for (uint64_t seed = first; seed < first + strtoull(words[3], NULL, 10); seed++) {
      simulate(scenario->play, seed, scenario->troubles, scenario->fewest, scenario->most);
      note("seeds");
    }
    for (struct figure *each = figures; each->name; each++) {
      printf("%c\"%s\":%" PRIu64, each == figures ? '{' : ',', each->name, each->value);
    }
    puts("}");
    return 0;
  }
  (void)fputs("Usage: simulator SCENARIO FIRST_SEED SEEDS\n", stderr);
  return 2;
}
