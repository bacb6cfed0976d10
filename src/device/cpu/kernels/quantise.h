/* Activations to QuantGroups. */
#pragma once

#include <math.h>
#include <string.h>

#include "device/cpu/kernels.h"

/* An outlier is this many times its group's mean magnitude. Normal values reach about 3. */
enum { OUTLIER_RATIO = 12 };

INLINE float total_magnitude(const float *x) {
    Floats total = vf_set(0);
    UNROLL for (size_t i = 0; i < GROUP_WEIGHTS; i += LANES) {
        total = vf_add(total, vf_from_bits(vi_and(vf_to_bits(vf_load(x + i)), vi_set(INT32_MAX))));
    }
    return vf_sum(total);
}

static void quantise_around_outlier(const float *x, float magnitude, QuantGroup *out) {
    int32_t at = 0;
    while (fabsf(x[at]) < magnitude) at++;
    float rest[GROUP_WEIGHTS];
    memcpy(rest, x, sizeof rest);
    rest[at] = 0;
    quantise_group(rest, largest_magnitude(rest), out);
    out->outlier = x[at];
    out->outlier_at = at;
}

static void quantise(const float *x, size_t count, QuantGroup *out, size_t stride) {
    for (size_t i = 0; i < count; i++, x += GROUP_WEIGHTS) {
        float magnitude = largest_magnitude(x);
        QuantGroup *group = &out[i * stride];
        if (magnitude > total_magnitude(x) * ((float)OUTLIER_RATIO / GROUP_WEIGHTS)) {
            quantise_around_outlier(x, magnitude, group);
        } else {
            quantise_group(x, magnitude, group);
            group->outlier_at = NO_OUTLIER;
        }
    }
}
