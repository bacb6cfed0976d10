#pragma once

#include "device/cuda/kernels/common.cuh"

/* The cosine and the sine of a pair's angle. */
DEVICE float2 turn_of(const RopeOp &rope, const Position &position, uint32_t pair) {
    float2 turn;
    sincosf((float)position.axis[rope.axis[pair]] * rope.frequency[pair], &turn.y, &turn.x);
    return turn;
}

/* The value that turns with value i, and their pair. One that does not turn is its own partner. */
struct Partner {
    uint32_t value, pair;
};

DEVICE Partner partner_of(const RopeOp &rope, uint32_t i) {
    if (i >= 2 * rope.pairs) return {i, 0};
    return rope.adjacent    ? Partner{i ^ 1, i / 2}
           : i < rope.pairs ? Partner{i + rope.pairs, i}
                            : Partner{i - rope.pairs, i - rope.pairs};
}

/* Value i of a head after OP_ROPE, given `head(i)` before it and `turns(pair)`. */
template <typename Turns, typename Head>
DEVICE float rotated_by(const RopeOp &rope, Turns turns, uint32_t i, Head head) {
    Partner partner = partner_of(rope, i);
    if (partner.value == i) return head(i);
    float own = head(i), other = head(partner.value);
    float2 turn = turns(partner.pair);
    return rope.magnitude *
           (partner.value < i ? fmaf(other, turn.y, own * turn.x) : fmaf(own, turn.x, -other * turn.y));
}

template <typename Head>
DEVICE float rotated(const RopeOp &rope, const Position &position, uint32_t i, Head head) {
    return rotated_by(
        rope, [&](uint32_t pair) { return turn_of(rope, position, pair); }, i, head);
}
