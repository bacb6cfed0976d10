/* Reading a product's Source.
 *
 * Inputs reach the tensor cores as halves. Real activations have outliers beyond a half's range, so each run
 * of them is first scaled by the power of two that brings its largest just under it. A row in that form is an
 * operand: whole units of halves, then a UnitScale for each. Where decode meets float weights, a second run
 * of units holds what rounding took from the first, so that the product is as good as one in single
 * precision. */
#pragma once

#include "device/cuda/kernels/sink.cuh"
#include "device/cuda/kernels/span.cuh"

enum { LANE_INPUTS = UNIT_WIDTH / WARP, UNIT_OPERAND_BYTES = 2 * UNIT_WIDTH };

struct UnitScale {
    float scale;   /* undoes the scaling */
    float squares; /* of the unit's x, for a norm over the whole row */
};

/* Such a norm's factor is applied to the products instead, so that no input waits for the whole row. */
DEVICE bool norms_whole_row(const Source &source) {
    return source.norm.weight && source.norm.group == source.width;
}

/* LANE_INPUTS floats from `column` on, with zeros from `width` on. */
DEVICE void load_inputs(const float *row, uint32_t column, uint32_t width, float v[LANE_INPUTS]) {
    if (width % LANE_INPUTS == 0) {
        float4 low = {}, high = {};
        if (column < width) low = load_as<float4>(row + column), high = load_as<float4>(row + column + 4);
        v[0] = low.x, v[1] = low.y, v[2] = low.z, v[3] = low.w;
        v[4] = high.x, v[5] = high.y, v[6] = high.z, v[7] = high.w;
    } else {
#pragma unroll
        for (int i = 0; i < LANE_INPUTS; i++) v[i] = column + i < width ? row[column + i] : 0;
    }
}

/* A warp reads one unit of a row's x. */
DEVICE void load_unit(const Source &source, size_t row, uint32_t unit, float v[LANE_INPUTS]) {
    load_inputs(source.x + row * source.width, unit * UNIT_WIDTH + lane_id() * LANE_INPUTS, source.width, v);
}

/* Reads, norms and gates one unit of a row. Returns the sum of the squares of the lane's x. */
DEVICE float read_unit(const Source &source, size_t row, uint32_t unit, float v[LANE_INPUTS]) {
    uint32_t column = unit * UNIT_WIDTH + lane_id() * LANE_INPUTS, group = source.norm.group;
    bool whole = norms_whole_row(source);
    float weight[LANE_INPUTS], gate[LANE_INPUTS], squares = 0;
    load_unit(source, row, unit, v);
    if (source.norm.weight)
        load_inputs(source.norm.weight, whole ? column : column & (group - 1), group, weight);
    if (source.gate) load_inputs(source.gate + row * source.width, column, source.width, gate);
    if (source.norm.weight) {
#pragma unroll
        for (int i = 0; i < LANE_INPUTS; i++) squares = fmaf(v[i], v[i], squares);
        float factor = whole ? 1 : norm_factor(lanes_sum(squares, group / LANE_INPUTS), source.norm);
        if (column >= source.width) factor = 0; /* padding has no norm, if epsilon is 0 */
#pragma unroll
        for (int i = 0; i < LANE_INPUTS; i++) v[i] = v[i] * factor * weight[i];
    }
    if (source.gate) {
#pragma unroll
        for (int i = 0; i < LANE_INPUTS; i++) v[i] *= activate_usual(gate[i], source.activation);
    }
    return squares;
}

/* The bits of the warp's largest magnitude. */
DEVICE uint32_t largest_bits(const float v[LANE_INPUTS]) {
    float largest = 0;
#pragma unroll
    for (int i = 0; i < LANE_INPUTS; i++) largest = fmaxf(largest, fabsf(v[i]));
    return __reduce_max_sync(ALL_LANES, __float_as_uint(largest));
}

struct Scaling {
    float apply, undo;
};

/* Brings `largest` to between 2^14 and 2^15. */
DEVICE Scaling scaling_for(uint32_t largest) {
    uint32_t exponent = max(largest >> 23, 32u);
    return {__uint_as_float((254 + 14 - exponent) << 23), __uint_as_float((exponent - 14) << 23)};
}

DEVICE uint4 to_halves(const float v[LANE_INPUTS], float scale) {
    return {pack_halves(v[0] * scale, v[1] * scale), pack_halves(v[2] * scale, v[3] * scale),
            pack_halves(v[4] * scale, v[5] * scale), pack_halves(v[6] * scale, v[7] * scale)};
}

DEVICE uint4 to_remainders(const float v[LANE_INPUTS], float scale) {
    float rest[LANE_INPUTS];
#pragma unroll
    for (int i = 0; i < LANE_INPUTS; i++)
        rest[i] = v[i] * scale - __half2float(__float2half_rn(v[i] * scale));
    return to_halves(rest, 1);
}
