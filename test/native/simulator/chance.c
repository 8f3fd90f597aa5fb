#include "world.h"

static uint64_t draws;

void seed_chance(uint64_t seed) { draws = seed << 32; }

uint32_t below(uint64_t limit) { return (uint32_t)(scramble(++draws) * limit >> 32); }

uint32_t unique_number(void) { return scramble(++draws) | 1; }

void scribble(void *start, size_t size) {
  size_t first = one_in(4) ? 0 : below(size);
  size_t end = first == 0 ? size : first + 1 + below(earlier(size - first, one_in(2) ? 4 : size));
  bool zeros = one_in(4);
  for (size_t at = first; at < end; at++) ((uint8_t *)start)[at] = zeros ? 0 : (uint8_t)below(256);
}
