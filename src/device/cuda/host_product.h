/* Products on the CPU, of weights that are packed for the card. */
#pragma once

#include "device/cuda/kernels/kernels.h"
#include "device/cuda/kernels/layout.h"

enum { SPAN_GROUPS = SPAN_WIDTH / GROUP_WIDTH, GROUP_HALVES = GROUP_WIDTH / TILE_ROWS };

/* A span of one row of inputs, with its groups side by side. Each half of a group has a scale of its own. */
typedef struct HostSpan {
    int16_t pairs[GROUP_WIDTH / 2][SPAN_GROUPS][2];
    float scales[GROUP_HALVES][SPAN_GROUPS], sums[GROUP_HALVES][SPAN_GROUPS];
} HostSpan;

/* Sets TILE_ROWS inputs, from `first` on. */
void host_spans_set(HostSpan *spans, uint32_t first, const float values[TILE_ROWS]);

/* One tile's outputs. `x` has both spans of each of its units. */
typedef void HostProduct(const uint8_t *tile, uint32_t units, const HostSpan *x, float out[TILE_ROWS]);

/* NULL if this CPU has none for the format. */
HostProduct *host_product_for(Format format);
