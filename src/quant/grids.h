/* The grids of the IQ formats: constants that their definition fixes. A point has a nibble for each of its
 * weights, which chooses among the format's levels. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Set in a weight's nibble by its sign bit. */
enum { GRID_SIGN = 8 };

/* Where a point keeps its weight j: the first four in the low nibbles of its bytes, the rest in the high. */
static inline unsigned grid_nibble(size_t j) {
    return (unsigned)(8 * (j % 4) + 4 * (j / 4));
}

extern const uint32_t grid_iq1[2048];
extern const uint32_t grid_iq2_xxs[256], grid_iq2_xs[512], grid_iq2_s[1024];
extern const uint32_t grid_iq3_xxs[256], grid_iq3_s[512];
