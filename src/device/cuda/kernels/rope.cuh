#pragma once

#include "device/cuda/kernels/common.cuh"

/* Value i of a head after OP_ROPE, given `head(i)` before it. */
template <typename Head>
DEVICE float rotated(const RopeOp &rope, const Position &position, uint32_t i, Head head) {
    if (i >= 2 * rope.pairs) return head(i);
    bool second = rope.adjacent ? i % 2 : i >= rope.pairs;
    uint32_t distance = rope.adjacent ? 1 : rope.pairs, first = second ? i - distance : i;
    uint32_t pair = rope.adjacent ? i / 2 : first;
    float a = head(first), b = head(first + distance), sine, cosine;
    sincosf((float)position.axis[rope.axis[pair]] * rope.frequency[pair], &sine, &cosine);
    return rope.magnitude * (second ? a * sine + b * cosine : a * cosine - b * sine);
}
