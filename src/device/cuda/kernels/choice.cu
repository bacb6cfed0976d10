/* OP_ROUTE and OP_TOP. */
#include "device/cuda/kernels/choice.cuh"

/* A warp takes a row, here and below. */
static __global__ void route_apart(ARGUMENT Choice route) {
    const float *scores = route.scores + (size_t)blockIdx.x * route.width;
    Pick *picks = route.out + (size_t)blockIdx.x * route.picks;
    await_inputs();
    pick_best(
        route.width, route.picks, [&](uint32_t id) { return merit_of(route.op, scores[id], id); }, picks);
    weigh_picks(route, scores, scores[picks[0].id], picks);
}

DEVICE void keep_best_groups(const Choice &route, float *merits) {
    __shared__ float sums[MAX_PICKS];
    __shared__ Pick best[MAX_PICKS];
    uint32_t size = route.width / route.op.groups;
    for (uint32_t group = lane_id(); group < route.op.groups; group += WARP) {
        float first = -INFINITY, second = -INFINITY;
        for (uint32_t i = group * size; i < (group + 1) * size; i++)
            second = fmaxf(second, fminf(first, merits[i])), first = fmaxf(first, merits[i]);
        sums[group] = first + second;
    }
    __syncwarp();
    pick_best(
        route.op.groups, route.op.kept_groups, [&](uint32_t group) { return sums[group]; }, best);
    uint64_t kept = 0;
    for (uint32_t i = 0; i < route.op.kept_groups; i++) kept |= 1ull << best[i].id;
    for (uint32_t id = lane_id(); id < route.width; id += WARP)
        if (!(kept >> id / size & 1)) merits[id] = -INFINITY;
    __syncwarp();
}

/* `rows` is for an embedding's bias. */
static __global__ void route_together(ARGUMENT Choice route, const BatchRow *rows) {
    __shared__ float merits[MAX_RANKED];
    const RouteOp &op = route.op;
    const float *bias = op.embedding_bias && rows[blockIdx.x].word < 0 ? op.embedding_bias : op.bias;
    const float *scores = route.scores + (size_t)blockIdx.x * route.width;
    Pick *picks = route.out + (size_t)blockIdx.x * route.picks;
    float top = -INFINITY, total = 0;
    await_inputs();
    for (uint32_t id = lane_id(); id < route.width; id += WARP) top = fmaxf(top, scores[id]);
    top = lanes_max(top);
    for (uint32_t id = lane_id(); id < route.width; id += WARP)
        total += merits[id] = raw_share(op, scores[id], top);
    total = route_shares_apart(&op) ? 1 : lanes_sum(total);
    for (uint32_t id = lane_id(); id < route.width; id += WARP)
        merits[id] = merits[id] / total + (bias ? bias[id] : 0);
    __syncwarp();
    if (op.groups) keep_best_groups(route, merits);
    pick_best(
        route.width, route.picks, [&](uint32_t id) { return merits[id]; }, picks);
    weigh_picks(route, scores, top, picks);
}

void launch_route(Gpu *gpu, const Choice *op, uint32_t rows) {
    mark_used(gpu, KERNEL_ROUTE);
    if (route_ranks_apart(&op->op))
        launch<route_apart>(gpu, rows, WARP, 0, *op);
    else
        launch<route_together>(gpu, rows, WARP, 0, *op, nullptr);
}

static __global__ void route_named(ARGUMENT Choice route, const BatchRow *rows) {
    const float *scores = route.scores + (size_t)blockIdx.x * route.width;
    size_t word = min((uint32_t)token_of_word(rows[blockIdx.x].word), route.op.words - 1);
    Pick *picks = route.out + (size_t)blockIdx.x * route.picks;
    float top = -INFINITY;
    await_inputs();
    for (uint32_t id = lane_id(); id < route.width; id += WARP) top = fmaxf(top, scores[id]);
    for (uint32_t i = lane_id(); i < route.picks; i += WARP)
        picks[i].id = route.op.by_token[word * route.picks + i];
    weigh_picks(route, scores, lanes_max(top), picks);
}

void launch_route_by_word(Gpu *gpu, const Choice *op, const Batch *batch) {
    if (op->op.by_token)
        launch<route_named>(gpu, batch->split.total, WARP, 0, *op, batch->rows);
    else
        launch<route_together>(gpu, batch->split.total, WARP, 0, *op, batch->rows);
}

enum {
    TOP_THREADS = 1024,
    THREAD_KEYS = 4,
    TOP_CHUNK = TOP_THREADS * THREAD_KEYS,
    HAND = 8,
    HANDS = TOP_THREADS / HAND
};

/* How many of `keys` are above `key`. A hand's threads count together. */
DEVICE uint32_t rank_among(const Key *keys, uint32_t count, Key key) {
    uint32_t rank = 0;
#pragma unroll 4
    for (uint32_t i = threadIdx.x % HAND; i < count; i += HAND) rank += keys[i] > key;
    for (int step = 1; step < HAND; step *= 2) rank += __shfl_xor_sync(ALL_LANES, rank, step);
    return rank;
}

/* A round of OP_TOP: each block keeps the best MAX_PICKS of one chunk of a row's `count` keys. The first
 * round makes its keys from the scores, and the last, which has one chunk, writes the picks.
 *
 * A chunk is dealt into hands. No key below the best of the hand in place MAX_PICKS can be kept, which leaves
 * about ninety, and those are ranked by counting. */
static __global__ void __launch_bounds__(TOP_THREADS)
    top(ARGUMENT Choice op, const Key *in, uint32_t count, Key *out) {
    __shared__ Key candidates[TOP_CHUNK], hand_best[HANDS], bar;
    __shared__ uint32_t candidate_count;
    size_t row = blockIdx.x;
    uint32_t chunks = gridDim.y, hand = threadIdx.x / HAND;
    bool leads = threadIdx.x % HAND == 0;
    const float *scores = op.scores + row * op.width;
    await_inputs();

    Key keys[THREAD_KEYS], best = 0;
#pragma unroll
    for (int i = 0; i < THREAD_KEYS; i++) {
        /* Neighbours go to different hands, as the best of an earlier round lie together. */
        uint32_t at = blockIdx.y * TOP_CHUNK + i * TOP_THREADS + threadIdx.x % HAND * HANDS + hand;
        keys[i] = at >= count ? 0 : in ? in[row * count + at] : make_key(score_rank(scores[at]), at);
        best = max(best, keys[i]);
    }
    for (int step = 1; step < HAND; step *= 2) best = max(best, __shfl_xor_sync(ALL_LANES, best, step));
    if (leads) hand_best[hand] = best;
    if (threadIdx.x == 0) candidate_count = 0, bar = 0;
    __syncthreads();
    if (rank_among(hand_best, HANDS, best) == MAX_PICKS - 1 && leads && best) bar = best;
    __syncthreads();
#pragma unroll
    for (int i = 0; i < THREAD_KEYS; i++)
        if (keys[i] && keys[i] >= bar) candidates[atomicAdd(&candidate_count, 1)] = keys[i];
    __syncthreads();

    uint32_t total = candidate_count;
    for (uint32_t i = hand; i - hand < max(total, MAX_PICKS); i += HANDS) {
        Key key = i < total ? candidates[i] : 0;
        uint32_t rank = rank_among(candidates, total, key);
        if (i >= total) rank = i;
        if (!leads) continue;
        if (chunks > 1 && rank < MAX_PICKS) out[(row * MAX_PICKS + rank) * chunks + blockIdx.y] = key;
        if (chunks == 1 && rank < op.picks)
            op.out[row * op.picks + rank] = {(int32_t)key_id(key), scores[key_id(key)]};
    }
}

/* Each round leaves at most half as many keys as the one before. */
uint64_t top_scratch_bytes(uint32_t width, uint32_t rows) {
    return 2 * (uint64_t)rows * parts_of(width, TOP_CHUNK) * MAX_PICKS * sizeof(Key);
}

void launch_top(Gpu *gpu, const Choice *op, uint32_t rows) {
    mark_used(gpu, KERNEL_TOP);
    Key *in = NULL, *out = (Key *)op->scratch;
    for (uint32_t count = op->width, chunks = 0; chunks != 1; count = chunks * MAX_PICKS) {
        chunks = parts_of(count, TOP_CHUNK);
        launch<top>(gpu, dim3(rows, chunks), TOP_THREADS, 0, *op, in, count, out);
        in = out;
        out += (size_t)rows * chunks * MAX_PICKS;
    }
}
