/* Choosing the largest scores of a row. */
#pragma once

#include <float.h>

#include "device/cuda/kernels/common.cuh"

/* Keys order as the picks do: by score, then lower id first. They are distinct and never 0. NaN is lowest. */
typedef unsigned long long Key;

DEVICE uint32_t score_rank(float score) {
    uint32_t bits = __float_as_uint(score + 0.0f); /* -0 equals 0 */
    return isnan(score) ? 0 : bits >> 31 ? ~bits : bits | 0x80000000;
}

DEVICE Key make_key(uint32_t rank, uint32_t id) {
    return (Key)rank << 32 | ~id;
}

DEVICE uint32_t key_id(Key key) {
    return ~(uint32_t)key;
}

DEVICE Key warp_max_key(Key key) {
    uint32_t rank = __reduce_max_sync(ALL_LANES, (uint32_t)(key >> 32));
    return (Key)rank << 32 | __reduce_max_sync(ALL_LANES, key >> 32 == rank ? (uint32_t)key : 0);
}

/* An expert's share, short of the softmax's divisor. */
DEVICE float raw_share(const RouteOp &op, float score, float top) {
    if (op.root_softplus) return sqrtf(softplus(score));
    float power = expf(op.sigmoid ? -score : score - top);
    return op.sigmoid ? 1 / (1 + power) : power;
}

/* What an expert is ranked by, if route_ranks_apart. */
DEVICE float merit_of(const RouteOp &op, float score, uint32_t id) {
    return op.bias ? raw_share(op, score, 0) + op.bias[id] : score;
}

/* One warp finds the weights of a row's picks from their ids. No score is far above `top`. */
DEVICE void weigh_picks(const Choice &route, const float *scores, float top, Pick *picks) {
    const RouteOp &op = route.op;
    uint32_t lane = lane_id(), summed = op.rescale ? route.picks : route_shares_apart(&op) ? 0 : route.width;
    float sum = 0;
    for (uint32_t i = lane; i < summed; i += WARP)
        sum += raw_share(op, scores[op.rescale ? picks[i].id : i], top);
    sum = summed ? fmaxf(lanes_sum(sum), FLT_MIN) : 1;
    for (uint32_t i = lane; i < route.picks; i += WARP)
        picks[i].weight =
            raw_share(op, scores[picks[i].id], top) / sum * (op.scales ? op.scales[picks[i].id] : 1);
}

/* One warp finds the ids of the `count` that rank highest by `merit(id)`. */
template <typename Merit> DEVICE void pick_best(uint32_t width, uint32_t count, Merit merit, Pick *picks) {
    enum { KEPT = 8 }; /* keys that a lane holds in registers; it makes any others again for each pick */
    uint32_t lane = lane_id();
    Key kept[KEPT], last = ~0ull;
#pragma unroll
    for (uint32_t i = 0, id = lane; i < KEPT; i++, id += WARP)
        kept[i] = id < width ? make_key(score_rank(merit(id)), id) : 0;
#pragma unroll
    for (int round = 0; round < KEPT; round++) {
#pragma unroll
        for (int i = round % 2; i + 1 < KEPT; i += 2) {
            Key larger = max(kept[i], kept[i + 1]);
            kept[i + 1] = min(kept[i], kept[i + 1]), kept[i] = larger;
        }
    }
    for (uint32_t pick = 0; pick < count; pick++) {
        Key best = kept[0];
        for (uint32_t id = KEPT * WARP + lane; id < width; id += WARP) {
            Key key = make_key(score_rank(merit(id)), id);
            if (key < last) best = max(best, key);
        }
        last = warp_max_key(best);
        bool taken = last == kept[0];
#pragma unroll
        for (int i = 0; i < KEPT; i++) kept[i] = !taken ? kept[i] : i + 1 < KEPT ? kept[i + 1] : 0;
        if (lane == 0) picks[pick].id = key_id(last);
    }
    __syncwarp();
}
