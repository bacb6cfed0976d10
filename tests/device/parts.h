/* What the cases are made of. */
#pragma once

#include <math.h>

#include "base/size.h"
#include "device/harness.h"
#include "program/window.h"

/* An exactly known input. */
static inline ValueId input(Fixture *f, uint32_t width, float rms) {
    return op_embed(&f->builder, random_matrix(f, FORMAT_F32, width, TABLE_ROWS, rms));
}

static inline ValueId tap(Fixture *f, ValueId value) {
    return builder_tap(&f->builder, value);
}

static inline Matrix weights(Fixture *f, Format format, uint32_t inputs, uint32_t outputs) {
    return random_matrix(f, format, inputs, outputs, 1 / sqrtf((float)inputs));
}

static inline ValueId project(Fixture *f, Format format, ValueId x, uint32_t outputs) {
    return op_project(&f->builder, x, weights(f, format, value_width(&f->builder.program, x), outputs), NULL);
}

static inline ValueId norm(Fixture *f, ValueId x, uint32_t group) {
    return op_norm(&f->builder, x, (NormOp){group, 1e-6f, random_vector(f, group, 0.5f, 1.5f)});
}

static inline RopeOp rotation(Fixture *f, uint32_t head_width, uint32_t pairs, bool adjacent) {
    float *frequency = random_vector(f, pairs, 0, 0);
    uint8_t *axis = ARENA_NEW(&f->weights, uint8_t, pairs);
    for (uint32_t i = 0; i < pairs; i++) {
        frequency[i] = powf(1e6f, -(float)i / (float)pairs);
        axis[i] = i % 3;
    }
    return (RopeOp){head_width, pairs, adjacent, adjacent ? 1.125f : 1, frequency, axis};
}

/* Float arithmetic is good to 1e-5 with approximate exponentials. Halves in the KV cache cost up to 2e-3, and
 * bfloat16 operands on tensor cores up to 5e-3 for each product in a chain. */
// clang-format off
#define FLOAT {1e-5, 1e-5}
#define PRODUCT {2e-5, 5e-3}
#define CACHED {2e-3, 5e-3}
#define CHAIN {1e-4, 1.5e-2}
#define CACHED_CHAIN {3e-3, 1.5e-2}
/* Rounding moves a cached value by this share. Scores of about 2 double a key's, and rows differ. */
#define ROUNDED(share) {5 * (share), 5 * (share)}
// clang-format on
