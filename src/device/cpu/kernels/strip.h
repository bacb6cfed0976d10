/* How a product walks its panels. One core reads memory faster in several streams than in one, so the panels
 * are cut into quarters, and a strip takes the next panel of each. */
#pragma once

#include "device/cpu/fetch.h"
#include "device/cpu/kernels.h"

enum { FETCH_AHEAD = 192 * LANES };

typedef struct Strip {
    const uint8_t *weights[STRIP_PANELS];
    float *out[STRIP_PANELS]; /* NULL for a repeated panel */
} Strip;

INLINE size_t strip_count(const Product *product) {
    return ceil_div(product->panels, STRIP_PANELS);
}

/* A short strip is filled up with repeats of its first panel. */
INLINE Strip strip_at(const Product *product, size_t index) {
    Strip strip;
    UNROLL for (size_t p = 0; p < STRIP_PANELS; p++) {
        size_t panel = index + p * strip_count(product);
        bool real = panel < product->panels;
        strip.weights[p] = product->weights + (real ? panel : index) * product->panel_bytes;
        strip.out[p] = real ? product->out + panel * LANES : NULL;
    }
    return strip;
}
