#pragma once

#include "device/cuda/kernels/common.cuh"

/* The cosine and the sine of a pair's angle. */
DEVICE float2 turn_of(const RopeOp &rope, const Position &position, uint32_t pair) {
    float2 turn;
    sincosf((float)position.axis[rope.axis[pair]] * rope.frequency[pair], &turn.y, &turn.x);
    return turn;
}

/* Value i of a head after OP_ROPE, given `head(i)` before it and `turns(pair)`. */
template <typename Turns, typename Head>
DEVICE float rotated_by(const RopeOp &rope, Turns turns, uint32_t i, Head head) {
    if (i >= 2 * rope.pairs) return head(i);
    bool second = rope.adjacent ? i % 2 : i >= rope.pairs;
    uint32_t distance = rope.adjacent ? 1 : rope.pairs, first = second ? i - distance : i;
    float a = head(first), b = head(first + distance);
    float2 turn = turns(rope.adjacent ? i / 2 : first);
    return rope.magnitude * (second ? fmaf(a, turn.y, b * turn.x) : fmaf(a, turn.x, -b * turn.y));
}

template <typename Head>
DEVICE float rotated(const RopeOp &rope, const Position &position, uint32_t i, Head head) {
    return rotated_by(
        rope, [&](uint32_t pair) { return turn_of(rope, position, pair); }, i, head);
}
