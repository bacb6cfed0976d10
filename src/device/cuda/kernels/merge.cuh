/* Joins the parts that a decode row's context was cut into. */
#pragma once

#include "device/cuda/kernels/common.cuh"

enum { MERGE_WARPS = 16, MERGE_THREADS = MERGE_WARPS * WARP, MOST_SPLITS = 128 };

/* A part is its own softmax's values, then the largest score and the sum of weights. */
SHARED_WITH_HOST uint32_t part_floats(uint32_t width) {
    return width + 2;
}

/* The block makes run blockIdx.y of one head's values. Its warps take the parts in turn. */
DEVICE void merge_head(const float *parts, uint32_t count, uint32_t width, float *out) {
    enum { OWN = MOST_SPLITS / MERGE_WARPS };
    __shared__ float tops[MERGE_WARPS], totals[MERGE_WARPS], sums[MERGE_WARPS][WARP];
    uint32_t warp = warp_id(), lane = lane_id(), column = blockIdx.y * WARP + lane;
    await_inputs();
    float2 weights[OWN];
    float values[OWN], top = -INFINITY, total = 0, sum = 0;
#pragma unroll
    for (uint32_t i = 0, part = warp; i < OWN; i++, part += MERGE_WARPS) {
        const float *from = parts + part * part_floats(width);
        weights[i] = part < count ? load_as<float2>(from + width) : float2{-INFINITY, 0};
        values[i] = part < count && column < width ? from[column] : 0;
        top = fmaxf(top, weights[i].x);
    }
    if (lane == 0) tops[warp] = top;
    __syncthreads();
    top = lanes_max(tops[lane % MERGE_WARPS], MERGE_WARPS);
#pragma unroll
    for (int i = 0; i < OWN; i++) {
        float weight = exp2f(weights[i].x - top) * weights[i].y;
        total += weight, sum = fmaf(weight, values[i], sum);
    }
    if (lane == 0) totals[warp] = total;
    sums[warp][lane] = sum;
    __syncthreads();
    if (warp != 0 || column >= width) return;
#pragma unroll
    for (int w = 1; w < MERGE_WARPS; w++) total += totals[w], sum += sums[w][lane];
    out[column] = sum / total;
}
