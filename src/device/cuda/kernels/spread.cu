/* Draws from a whole vocabulary, as decode/spread.c does. A thread has one of a run's interleaved sums. */
#include "device/cuda/kernels/common.cuh"

enum { WEIGH_THREADS = 64, FIND_THREADS = 1024 };

struct Spreads {
    Draw of[DECODE_TILE];
};

/* One sequence's scratch. */
struct Weights {
    uint32_t groups, runs;
    double *kept, *all; /* [runs]: with and without min_p */
    float *of_tokens;

    METHOD Weights(const Follow &op, size_t sequence)
        : groups(spread_groups(op.width)), runs(groups * SPREAD_GROUP),
          kept((double *)(op.scratch + sequence * spread_scratch_bytes(op.width))), all(kept + runs),
          of_tokens((float *)(all + runs)) {}
};

/* In the first of a run's threads. */
DEVICE double run_sum(float own) {
    double sum = own;
    for (int lane = 1; lane < SPREAD_LANES; lane++) sum += __shfl_down_sync(ALL_LANES, own, lane);
    return sum;
}

DEVICE float weight_of(float x) {
    float shifted = x + SPREAD_ROUNDER, f = x - (shifted - SPREAD_ROUNDER);
    return x > SPREAD_LOWEST
               ? __uint_as_float(__float_as_uint(SPREAD_POWER(f)) + (__float_as_uint(shifted) << 23))
               : 0;
}

/* The grid is the runs, by the sequences. A score that is not a number makes its run's `all` so too. */
static __global__ void weigh_runs(ARGUMENT Follow op, ARGUMENT Spreads spreads) {
    const Draw &draw = spreads.of[blockIdx.y];
    if (draw.sampling.top_k) return;
    Weights w(op, blockIdx.y);
    const float *__restrict__ scores = op.logits + (size_t)blockIdx.y * op.width;
    uint32_t thread = blockIdx.x * WEIGH_THREADS + threadIdx.x, run = thread / SPREAD_LANES;
    uint32_t first = run * SPREAD_RUN + thread % SPREAD_LANES;
    float x[SPREAD_RUN / SPREAD_LANES], all = 0, kept = 0;
#pragma unroll
    for (uint32_t i = 0, id = first; i < COUNT_OF(x); i++, id += SPREAD_LANES)
        x[i] = id < draw.vocabulary ? scores[id] : -INFINITY;
    float highest = op.candidates[blockIdx.y * op.count].weight,
          factor = spread_factor(draw.sampling.temperature);
#pragma unroll
    for (uint32_t i = 0, id = first; i < COUNT_OF(x); i++, id += SPREAD_LANES) {
        float weight = weight_of((x[i] - highest) * factor);
        all += isnan(x[i]) ? x[i] : weight;
        kept += w.of_tokens[id] = weight >= draw.sampling.min_p ? weight : 0;
    }
    double2 sums = {run_sum(kept), run_sum(all)};
    if (thread % SPREAD_LANES == 0) w.kept[run] = sums.x, w.all[run] = sums.y;
}

/* Of all the runs, for every thread. It leaves the groups' sums in shared memory. */
DEVICE double add_up(const Weights &w, const double *runs) {
    double *groups = (double *)dynamic_shared();
    __syncthreads();
    for (uint32_t i = threadIdx.x; i < w.groups; i += FIND_THREADS)
        groups[i] = spread_sum(runs + i * SPREAD_GROUP, SPREAD_GROUP);
    __syncthreads();
    return spread_sum(groups, w.groups);
}

/* The block fetches the items, and its first thread, whose `target` alone counts, finds the one. */
template <typename T> DEVICE uint32_t find_among(const T *items, uint32_t count, double *target) {
    __shared__ double near[SPREAD_RUN];
    __shared__ uint32_t found;
    if (threadIdx.x < count) near[threadIdx.x] = items[threadIdx.x];
    __syncthreads();
    if (threadIdx.x == 0) found = spread_find(near, count, target);
    __syncthreads();
    return found;
}

DEVICE void keep_better(const Weights &w, uint32_t token) {
    float bar = w.of_tokens[token];
    for (uint32_t thread = threadIdx.x; thread < w.runs * SPREAD_LANES; thread += FIND_THREADS) {
        uint32_t run = thread / SPREAD_LANES, id = run * SPREAD_RUN + thread % SPREAD_LANES;
        float kept = 0;
#pragma unroll 16
        for (; id < (run + 1) * SPREAD_RUN; id += SPREAD_LANES) {
            float weight = w.of_tokens[id];
            kept += weight > bar || (weight == bar && id < token) ? weight : 0;
        }
        double sum = run_sum(kept);
        if (thread % SPREAD_LANES == 0) w.kept[run] = sum;
    }
}

/* A block takes a sequence. The host zeroes the weights that it rules out, and this only passes over them. */
static __global__ void __launch_bounds__(FIND_THREADS)
    find_token(ARGUMENT Follow op, ARGUMENT Spreads spreads) {
    __shared__ float run_weights[SPREAD_RUN];
    const Draw &draw = spreads.of[blockIdx.x];
    if (draw.sampling.top_k) return;
    Weights w(op, blockIdx.x);
    Pick best = op.candidates[blockIdx.x * op.count], bar = {0, 0};
    Random random = draw.random;
    double total = add_up(w, w.all), mass = add_up(w, w.kept);
    int32_t token = DRAW_UNDECIDED;
    for (bool going = (uint32_t)best.id < draw.vocabulary && isfinite(best.weight) && !isnan(total); going;) {
        double target = random_unit(&random) * mass;
        uint32_t run = spread_find((double *)dynamic_shared(), w.groups, &target) * SPREAD_GROUP;
        run += find_among(w.kept + run, SPREAD_GROUP, &target);
        if (threadIdx.x < SPREAD_RUN) {
            Pick own = {(int32_t)(run * SPREAD_RUN + threadIdx.x),
                        w.of_tokens[run * SPREAD_RUN + threadIdx.x]};
            run_weights[threadIdx.x] = pick_is_better(own, bar) ? own.weight : 0;
        }
        token = (int32_t)(run * SPREAD_RUN + find_among(run_weights, SPREAD_RUN, &target));
        if (draw.sampling.top_p == 1) break;
        bar = {token, w.of_tokens[token]};
        keep_better(w, token);
        mass = add_up(w, w.kept);
        going = mass > 0 && mass >= draw.sampling.top_p * total;
    }
    if (threadIdx.x == 0) op.spread_tokens[blockIdx.x] = token;
}

void launch_spreads(Gpu *gpu, const Follow *op, uint32_t sequences) {
    Spreads spreads = {};
    bool any = false;
    for (uint32_t i = 0; i < sequences; i++) any |= !(spreads.of[i] = op->draws[i]).sampling.top_k;
    if (!any) return;
    uint32_t groups = spread_groups(op->width);
    launch<weigh_runs>(gpu, dim3(groups * SPREAD_GROUP * SPREAD_LANES / WEIGH_THREADS, sequences),
                       WEIGH_THREADS, 0, *op, spreads);
    launch<find_token>(gpu, sequences, FIND_THREADS, groups * sizeof(double), *op, spreads);
}
