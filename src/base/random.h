/* A seeded generator (SplitMix64) that gives the same numbers on every platform. */
#pragma once

#include <stdint.h>

#include "base/size.h"

typedef struct Random {
    uint64_t state;
} Random;

SHARED_INLINE uint64_t random_bits(Random *random) {
    uint64_t z = random->state += 0x9E3779B97F4A7C15u;
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9u;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBu;
    return z ^ (z >> 31);
}

/* In [0, 1). */
SHARED_INLINE double random_unit(Random *random) {
    return (double)(random_bits(random) >> 11) / 9007199254740992.0;
}

/* In [0, limit). */
static inline uint32_t random_below(Random *random, uint32_t limit) {
    return (uint32_t)(((random_bits(random) >> 32) * limit) >> 32);
}
