/* Choosing the largest scores of a row. */
#pragma once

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

/* One warp finds the weights of a row's picks from their ids. */
DEVICE void weigh_picks(const Choice &route, const float *scores, Pick *picks) {
    uint32_t lane = lane_id();
    float top = scores[picks[0].id], sum = 0;
    for (uint32_t i = lane; i < (route.rescale ? route.picks : route.width); i += WARP)
        sum += expf(scores[route.rescale ? picks[i].id : i] - top);
    sum = lanes_sum(sum);
    for (uint32_t i = lane; i < route.picks; i += WARP)
        picks[i].weight = expf(scores[picks[i].id] - top) / sum;
}

/* One warp does OP_ROUTE for one row. */
DEVICE void route_row(const Choice &route, const float *scores, Pick *picks) {
    enum { KEPT = 8 }; /* keys that a lane holds in registers; it makes any others again for each pick */
    uint32_t lane = lane_id();
    Key kept[KEPT], last = ~0ull;
#pragma unroll
    for (uint32_t i = 0, id = lane; i < KEPT; i++, id += WARP)
        kept[i] = id < route.width ? make_key(score_rank(scores[id]), id) : 0;
#pragma unroll
    for (int round = 0; round < KEPT; round++) {
#pragma unroll
        for (int i = round % 2; i + 1 < KEPT; i += 2) {
            Key larger = max(kept[i], kept[i + 1]);
            kept[i + 1] = min(kept[i], kept[i + 1]), kept[i] = larger;
        }
    }
    for (uint32_t pick = 0; pick < route.picks; pick++) {
        Key best = kept[0];
        for (uint32_t id = KEPT * WARP + lane; id < route.width; id += WARP) {
            Key key = make_key(score_rank(scores[id]), id);
            if (key < last) best = max(best, key);
        }
        last = warp_max_key(best);
        bool taken = last == kept[0];
#pragma unroll
        for (int i = 0; i < KEPT; i++) kept[i] = !taken ? kept[i] : i + 1 < KEPT ? kept[i + 1] : 0;
        if (lane == 0) picks[pick].id = key_id(last);
    }
    __syncwarp();
    weigh_picks(route, scores, picks);
}
