/* OP_KEEP, and OP_INDEX: one kernel scores a row's entries, and another finds the best by their digits. */
#include "device/cuda/kernels/choice.cuh"
#include "device/cuda/kernels/listed.cuh"
#include "program/listed.h"

enum { KEEP_THREADS = 256 };

static __global__ void keep(ARGUMENT Keep op, ARGUMENT Batch batch) {
    const Listed &list = op.list;
    BatchRow row = batch.rows[blockIdx.x];
    half *to = (row.index + 1) % list.ratio ? NULL : listed_entry(list, batch, row, row.index / list.ratio);
    await_inputs();
    for (uint32_t i = threadIdx.x; to && i < list.entry_bytes / sizeof *to; i += KEEP_THREADS)
        to[i] = to_half(i < list.width ? op.x[(size_t)blockIdx.x * list.width + i] : 0);
}

void launch_keep(Gpu *gpu, const Keep *op, const Batch *batch) {
    launch<keep>(gpu, batch->split.total, KEEP_THREADS, 0, *op, *batch);
}

enum {
    SCORE_WARPS = 8,
    SCORE_THREADS = SCORE_WARPS * WARP,
    MMA_ENTRIES = 16,
    MMA_HEADS = 8,
    MOST_SCORE_BYTES = 64 << 20
};

/* What a row may pick: entries, or in a first level their runs. */
struct Choices {
    const Pick *runs;
    uint32_t run, entries, each, count;

    METHOD Choices(const Index &op, const BatchRow &row, size_t number)
        : runs(op.run_picks ? op.runs + number * op.run_picks : NULL), run(op.run),
          entries((row.index + 1) / op.list.ratio), each(op.run && !op.run_picks ? op.run : 1) {
        if (runs) entries = entries_in_picked(entries, run, op.run_picks);
        count = runs_over(entries, each);
    }

    METHOD int32_t id(uint32_t i) const { return (int32_t)entry_in_picked(runs, run, i); }

    METHOD uint32_t rank(const float *scores, uint32_t i) const {
        if (run && !runs && i + 1 == count) return score_rank(INFINITY);
        float best = scores[i * each];
        for (uint32_t j = 1; j < each; j++) best = fmaxf(best, scores[i * each + j]);
        return score_rank(best);
    }
};

/* Between two heads in shared memory, so that eight lanes' loads fill the banks. */
SHARED_WITH_HOST uint32_t head_pitch(const Index &op) {
    return parts_of(op.list.entry_bytes, 128) * 128 + 64;
}

SHARED_WITH_HOST uint32_t padded_heads(const Index &op) {
    return parts_of(op.heads, MMA_HEADS) * MMA_HEADS;
}

/* The lane's part of the scores of two entries. Each lane loads eight values that lie together, of the
 * entries and of the queries alike, which only reorders the sums. */
DEVICE float2 score_pair(const Index &op, const uint4 *low, const uint4 *high, const float *weights) {
    uint32_t t = lane_id() % 4, pieces = op.list.entry_bytes / sizeof(uint4);
    float2 scores = {};
    for (uint32_t head = 0; head < op.heads; head += MMA_HEADS) {
        const uint4 *query = (const uint4 *)(dynamic_shared() + (head + lane_id() / 4) * head_pitch(op));
        float dots[4] = {};
#pragma unroll 4
        for (uint32_t piece = 0; piece < pieces; piece += 4) {
            uint4 a = low[piece + t], b = high[piece + t], q = query[piece + t];
            mma(dots, {a.x, b.x, a.y, b.y}, q.x, q.y);
            mma(dots, {a.z, b.z, a.w, b.w}, q.z, q.w);
        }
        for (int i = 0; i < 2; i++) {
            scores.x = fmaf(fmaxf(dots[i], 0), weights[head + 2 * t + i], scores.x);
            scores.y = fmaf(fmaxf(dots[2 + i], 0), weights[head + 2 * t + i], scores.y);
        }
    }
    return scores;
}

/* The grid is the rows, by the blocks that take a row's entries in turn. */
static __global__ void __launch_bounds__(SCORE_THREADS)
    score_entries(ARGUMENT Index op, ARGUMENT Batch batch, uint32_t first_row) {
    enum { BLOCK_ENTRIES = SCORE_WARPS * MMA_ENTRIES };
    size_t number = first_row + blockIdx.x;
    BatchRow row = batch.rows[number];
    Choices choices(op, row, number);
    uint32_t entries = choices.entries, halves = op.list.entry_bytes / sizeof(half);
    float *weights = (float *)(dynamic_shared() + padded_heads(op) * head_pitch(op));
    await_inputs();
    if (choices.count <= op.picks || blockIdx.y * BLOCK_ENTRIES >= entries) return;
    for (uint32_t head = warp_id(); head < padded_heads(op); head += SCORE_WARPS) {
        size_t own = number * op.heads + head;
        half *to = (half *)(dynamic_shared() + head * head_pitch(op));
        for (uint32_t i = lane_id(); i < halves; i += WARP)
            to[i] = to_half(head < op.heads && i < op.list.width ? op.queries[own * op.list.width + i] : 0);
        if (lane_id() == 0) weights[head] = head < op.heads && op.weights ? op.weights[own] : 1;
    }
    __syncthreads();
    float *out = op.scores + (size_t)blockIdx.x * op.most_entries;
    for (uint32_t first = blockIdx.y * BLOCK_ENTRIES + warp_id() * MMA_ENTRIES; first < entries;
         first += gridDim.y * BLOCK_ENTRIES) {
        uint32_t low = min(first + lane_id() / 4, entries - 1), high = min(low + 8, entries - 1);
        float2 scores =
            score_pair(op, (const uint4 *)listed_entry(op.list, batch, row, choices.id(low)),
                       (const uint4 *)listed_entry(op.list, batch, row, choices.id(high)), weights);
        scores = {lanes_sum(scores.x, 4), lanes_sum(scores.y, 4)};
        if (lane_id() % 4 == 0 && first + lane_id() / 4 < entries) out[low] = scores.x;
        if (lane_id() % 4 == 1 && first + lane_id() / 4 + 8 < entries) out[high] = scores.y;
    }
}

enum { PICK_THREADS = 1024, DIGIT_BITS = 11, DIGITS = 1 << DIGIT_BITS };
static_assert(DIGITS == 2 * PICK_THREADS, "a thread looks at two digits");

/* The sum of the values of the threads before this one. */
DEVICE uint32_t sum_before(uint32_t value) {
    __shared__ uint32_t totals[WARP];
    uint32_t through = sum_up_to_lane(value), warp = warp_id();
    __syncthreads();
    if (lane_id() == WARP - 1) totals[warp] = through;
    __syncthreads();
    return through - value + __reduce_add_sync(ALL_LANES, lane_id() < warp ? totals[lane_id()] : 0);
}

/* The rank of the lowest score that is picked, and how many that have it are. */
struct Bar {
    uint32_t rank, ties;
};

DEVICE Bar find_bar(const float *scores, const Choices &choices, uint32_t picks) {
    __shared__ uint32_t counts[DIGITS];
    __shared__ Bar found;
    Bar bar = {0, picks};
    for (int shift = 2 * DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
        uint32_t digit = DIGITS - 1 - 2 * threadIdx.x;
        counts[digit] = counts[digit - 1] = 0;
        __syncthreads();
#pragma unroll 4
        for (uint32_t i = threadIdx.x; i < choices.count; i += PICK_THREADS) {
            uint32_t leading = choices.rank(scores, i) >> shift;
            if (leading >> DIGIT_BITS == bar.rank) atomicAdd(counts + leading % DIGITS, 1);
        }
        __syncthreads();
        uint32_t above = sum_before(counts[digit] + counts[digit - 1]);
        for (int i = 0; i < 2; i++, above += counts[digit--])
            if (above < bar.ties && bar.ties <= above + counts[digit])
                found = {bar.rank << DIGIT_BITS | digit, bar.ties - above};
        __syncthreads();
        bar = found;
    }
    return bar;
}

/* A block takes a row, and each of its warps lists what is picked of one run of the entries. */
static __global__ void __launch_bounds__(PICK_THREADS)
    pick_entries(ARGUMENT Index op, ARGUMENT Batch batch, uint32_t first_row) {
    size_t number = first_row + blockIdx.x;
    Choices choices(op, batch.rows[number], number);
    uint32_t entries = choices.count, lane = lane_id();
    const float *scores = op.scores + (size_t)blockIdx.x * op.most_entries;
    Pick *out = op.out + number * op.picks;
    await_inputs();
    if (entries <= op.picks) {
        for (uint32_t i = threadIdx.x; i < op.picks; i += PICK_THREADS)
            out[i] = {i < entries ? choices.id(i) : -1};
        return;
    }
    Bar bar = find_bar(scores, choices, op.picks);
    uint32_t each = parts_of(entries, PICK_THREADS) * WARP, first = warp_id() * each;
    uint32_t end = min(first + each, entries), above = 0, ties = 0, earlier = (1u << lane) - 1;
#pragma unroll 4
    for (uint32_t i = first + lane; i < end; i += WARP) {
        uint32_t rank = choices.rank(scores, i);
        above += rank > bar.rank, ties += rank == bar.rank;
    }
    above = __shfl_sync(ALL_LANES, sum_before(above), 0);
    ties = __shfl_sync(ALL_LANES, sum_before(ties), 0);
    for (uint32_t i = first + lane; i - lane < end; i += WARP) {
        uint32_t rank = i < end ? choices.rank(scores, i) : 0;
        uint32_t higher = __ballot_sync(ALL_LANES, rank > bar.rank);
        uint32_t equal = __ballot_sync(ALL_LANES, i < end && rank == bar.rank),
                 tied = ties + __popc(equal & earlier);
        if (higher >> lane & 1 || (equal >> lane & 1 && tied < bar.ties))
            out[above + __popc(higher & earlier) + min(tied, bar.ties)] = {choices.id(i)};
        above += __popc(higher), ties += __popc(equal);
    }
}

uint32_t index_rows_at_once(uint32_t most_entries, uint32_t max_rows) {
    return MIN(MAX(MOST_SCORE_BYTES / sizeof(float) / most_entries, DECODE_TILE), max_rows);
}

void launch_index(Gpu *gpu, const Index *op, const Batch *batch) {
    mark_used(gpu, KERNEL_INDEX);
    for (uint32_t row = 0; row < batch->split.total; row += op->rows_at_once) {
        uint32_t rows = MIN(batch->split.total - row, op->rows_at_once);
        uint32_t blocks =
            MIN(parts_of(4 * gpu->processors, rows), parts_of(op->most_entries, SCORE_WARPS * MMA_ENTRIES));
        launch<score_entries>(gpu, dim3(rows, blocks), SCORE_THREADS,
                              padded_heads(*op) * (head_pitch(*op) + sizeof(float)), *op, *batch, row);
        launch<pick_entries>(gpu, rows, PICK_THREADS, 0, *op, *batch, row);
    }
}
