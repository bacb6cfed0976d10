/* The constants of Engram's hash, which a folder leaves to be derived from its settings. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* The first `count` primes from `least` on. */
void engram_primes(int64_t least, size_t count, int64_t *primes);

/* A layer's `count` odd multipliers, by which none of `classes` words overflows. */
void engram_multipliers(uint32_t layer, uint32_t classes, size_t count, int64_t *multipliers);
