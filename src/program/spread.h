/* The arithmetic of a draw from a whole vocabulary, which the host and a GPU must round alike.
 *
 * Weights are added up in runs, each as SPREAD_LANES interleaved sums of floats. Runs are then added in
 * groups, and the groups together, as doubles. */
#pragma once

#include "program/draw.h"

enum { SPREAD_RUN = 256, SPREAD_LANES = 4, SPREAD_GROUP = 32 };

/* A weight is 2^x for x = (score - highest) * factor, and 0 unless x is above SPREAD_LOWEST. With n the
 * nearest whole number, which adding SPREAD_ROUNDER finds, it is SPREAD_POWER(x - n) * 2^n, to two parts in
 * ten million. */
#define SPREAD_LOWEST (-125.0f)
#define SPREAD_ROUNDER 0x1.8p23f
#define SPREAD_POWER(f)                                                                                      \
    (1 + (f) * (0.693147f + (f) * (0.2402224f + (f) * (0.05550733f + (f) * (0.00967151f + (f)*0.00132647f)))))

SHARED_INLINE float spread_factor(float temperature) {
    return (float)fmin(M_LOG2E / temperature, 0x1p100);
}

SHARED_INLINE double spread_sum(const double *items, uint32_t count) {
    double sum = 0;
    for (uint32_t i = 0; i < count; i++) sum += items[i];
    return sum;
}

/* The item that `target` falls in, which is left with how far in. Where rounding has it beyond the end, it
 * gives the last that has any weight. */
SHARED_INLINE uint32_t spread_find(const double *items, uint32_t count, double *target) {
    uint32_t found = 0;
    double left = *target;
    for (uint32_t i = 0; i < count && left >= 0; left -= items[i++])
        if (items[i] > 0) found = i, *target = left;
    return found;
}
