/* Quantising activations in plain C. */
#pragma once

#include <math.h>

#include "device/cpu/isa/vector.h"
#include "quant/half.h"

/* Of a group. A NaN wins, and so reaches the product through the scale. */
static inline float largest_magnitude(const float *x) {
    uint32_t largest = 0;
    for (size_t i = 0; i < GROUP_WEIGHTS; i++) largest = MAX(largest, float_to_bits(x[i]) & INT32_MAX);
    return float_from_bits(largest);
}

/* Sets all but the outlier, given the group's largest magnitude. */
static inline void quantise_group(const float *x, float magnitude, QuantGroup *out) {
    float inverse = 127 / MAX(magnitude, SMALLEST_MAGNITUDE);
    int8_t bytes[GROUP_WEIGHTS];
    int16_t centring[2][2] = {{0}};
    int32_t sums[2] = {0};
    for (size_t i = 0; i < GROUP_WEIGHTS; i++) {
        bytes[i] = (int8_t)(isfinite(magnitude) ? lrintf(x[i] * inverse) : 0);
        centring[i / 16][i / 2 % 2] -= CODE_CENTRE * bytes[i];
        sums[i / 16] += bytes[i];
    }
    out->scale = magnitude / 127;
    out->sum = (float)(sums[0] + sums[1]);
    for (size_t half = 0; half < 2; half++) out->half_sums[half] = (float)sums[half];
    memcpy(out->words, bytes, sizeof bytes);
    memcpy(out->centring, centring, sizeof centring);
}
