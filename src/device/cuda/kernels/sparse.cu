/* OP_SPARSE. No two rows see the same entries, so each has its own blocks, in prefill too. The heads that
 * share a KV head are the queries of a tensor-core step. */
#include "device/cuda/kernels/attend.cuh"
#include "device/cuda/kernels/listed.cuh"
#include "device/cuda/kernels/merge.cuh"

bool sparse_is_fast(const Sparse *s) {
    return s->key_width % 8 == 0 && s->op.value_width % 8 == 0 && s->op.values_at % 8 == 0 &&
           MAX(s->key_width, s->op.value_width) <= WIDEST_FAST_HEAD;
}

/* What a row sees, as one list: its picks' entries, the other far ones, then the near ones. */
struct Seen {
    const Sparse &s;
    const Batch &batch;
    BatchRow row;
    const Pick *picks;
    uint32_t picked = 0, first_unpicked = 0, far = 0, count;

    METHOD Seen(const Sparse &s, const Batch &batch, size_t number)
        : s(s), batch(batch), row(batch.rows[number]), picks(s.picks + number * s.pick_count) {
        uint32_t entries = s.far.ratio ? (row.index + 1) / s.far.ratio : 0;
        if (s.picks) {
            picked = min((row.index + 1) / s.pick_ratio, s.pick_count) * s.op.span;
            first_unpicked = entries - entries % s.op.span;
        }
        far = picked + entries - first_unpicked;
        count = far + (s.near.ratio ? min(row.index + 1, s.op.window) : 0);
    }

    METHOD const half *at(uint32_t i) const {
        if (i >= far) return listed_entry(s.near, batch, row, row.index + 1 - (count - i));
        uint32_t entry =
            i < picked ? picks[i / s.op.span].id * s.op.span + i % s.op.span : first_unpicked + i - picked;
        return listed_entry(s.far, batch, row, entry);
    }

    /* Of each of the parts that it is cut into, but the last. */
    METHOD uint32_t part_length(uint32_t splits) const {
        return max(parts_of(parts_of(count, PAGE_TOKENS), splits), 1) * PAGE_TOKENS;
    }
};

/* A thread for each line looks up its entry, one tile ahead. */
template <typename L> struct ListFeed {
    const Seen &seen;
    uint32_t kv_head, end;
    const half *upcoming;

    METHOD void look_up(uint32_t start) {
        upcoming = threadIdx.x < L::TOKENS && start + threadIdx.x < end ? seen.at(start + threadIdx.x) : NULL;
    }

    METHOD void ask(bool value, uint32_t start) {
        enum { PIECES = L::WIDTH / 8 };
        __shared__ const half *entries[L::TOKENS];
        const Sparse &s = seen.s;
        uint32_t width = value ? s.op.value_width : s.key_width,
                 first = value * s.op.values_at + kv_head * width;
        uint32_t to = shared_address(dynamic_shared()) + (value ? L::VALUES : 0);
        if (!value && threadIdx.x < L::TOKENS) entries[threadIdx.x] = upcoming;
        if (!value) __syncthreads();
#pragma unroll 4
        for (uint32_t at = threadIdx.x; at < L::TOKENS * PIECES; at += ATTENTION_THREADS) {
            uint32_t line = at / PIECES, column = at % PIECES * 8;
            bool exists = entries[line] && column < width;
            copy_async_or_zero(to + line * L::PITCH + 2 * column,
                               exists ? entries[line] + first + column : entries[0], exists);
        }
        commit_copies();
        if (value) look_up(start + L::TOKENS);
    }

    METHOD void pass(bool value, uint32_t start) {
        pass_copies(*this, value, start, end);
    }
};

SHARED_WITH_HOST uint32_t query_runs(const Sparse &s) {
    return parts_of(s.op.heads / s.op.kv_heads, MMA_QUERIES);
}

DEVICE float *parts_of_head(const Sparse &s, size_t row_in_tile, uint32_t head) {
    return s.parts + (row_in_tile * s.op.heads + head) * s.splits * part_floats(s.op.value_width);
}

/* The grid is each row's runs of heads, by the parts. Unless `in_parts`, there is one, which is the result.
 */
template <int WIDTH>
static __global__ void __launch_bounds__(ATTENTION_THREADS)
    attend_listed(ARGUMENT Sparse s, ARGUMENT Batch batch, uint32_t first_row, bool in_parts) {
    typedef Lines<WIDTH, (WIDTH > 128 ? 32 : PAGE_TOKENS)> L;
    enum { COLUMNS = WIDTH / ATTENTION_WARPS };
    const SparseOp &op = s.op;
    uint32_t runs = query_runs(s), sharing = op.heads / op.kv_heads,
             kv_head = blockIdx.x / runs % op.kv_heads;
    uint32_t skipped = blockIdx.x % runs * MMA_QUERIES, first_head = kv_head * sharing + skipped;
    uint32_t heads = min(sharing - skipped, MMA_QUERIES), first_column = warp_id() * COLUMNS;
    size_t row_in_tile = blockIdx.x / runs / op.kv_heads, row = first_row + row_in_tile;
    Seen seen(s, batch, row);
    uint32_t length = seen.part_length(gridDim.y), start = blockIdx.y * length,
             end = min(start + length, seen.count);
    await_inputs();
    if (blockIdx.y && start >= end) return;

    ListFeed<L> feed = {seen, kv_head, end};
    feed.look_up(start);
    const float *queries = s.queries + (row * op.heads + first_head) * s.key_width;
#pragma unroll 8
    for (uint32_t at = threadIdx.x; at < MMA_QUERIES * WIDTH; at += ATTENTION_THREADS) {
        uint32_t line = at / WIDTH, i = at % WIDTH;
        ((half *)(dynamic_shared() + L::QUERIES + line * L::PITCH))[i] =
            to_half(line < heads && i < s.key_width ? queries[line * s.key_width + i] : 0);
    }
    Softmax<COLUMNS> softmax;
#pragma unroll
    for (uint32_t r = 0, own = lane_id() / 4; r < 2; r++, own += 8)
        softmax.start(r, start, end - 1,
                      op.sinks && !blockIdx.y && own < heads ? op.sinks + first_head + own : NULL);
    if (start < end) attend<L, true>(feed, start, end, op.scale, 0, first_column, softmax);
#pragma unroll
    for (uint32_t r = 0, own = lane_id() / 4; r < 2; r++, own += 8) {
        if (own >= heads) continue;
        if (in_parts)
            softmax.store_part(
                r, parts_of_head(s, row_in_tile, first_head + own) + blockIdx.y * part_floats(op.value_width),
                first_column, op.value_width);
        else
            softmax.store(r, s.out + (row * op.heads + first_head + own) * op.value_width, first_column,
                          op.value_width);
    }
}

/* The grid is the heads, by runs of WARP values, by the rows. */
static __global__ void __launch_bounds__(MERGE_THREADS)
    merge_listed(ARGUMENT Sparse s, ARGUMENT Batch batch, uint32_t first_row) {
    size_t row = first_row + blockIdx.z;
    Seen seen(s, batch, row);
    merge_head(parts_of_head(s, blockIdx.z, blockIdx.x),
               max(parts_of(seen.count, seen.part_length(s.splits)), 1), s.op.value_width,
               s.out + (row * s.op.heads + blockIdx.x) * s.op.value_width);
}

/* Any shape. A warp takes one head of one row, entry by entry. */
static __global__ void attend_listed_general(ARGUMENT Sparse s, ARGUMENT Batch batch) {
    const SparseOp &op = s.op;
    uint32_t head = blockIdx.y, kv_head = head / (op.heads / op.kv_heads);
    size_t own = (size_t)blockIdx.x * op.heads + head;
    Seen seen(s, batch, blockIdx.x);
    await_inputs();
    PlainSoftmax softmax(s.out + own * op.value_width, op.value_width, op.sinks ? op.sinks + head : NULL);
    for (uint32_t t = 0; t < seen.count; t++) {
        const half *entry = seen.at(t);
        float dot = 0;
        for (uint32_t i = lane_id(); i < s.key_width; i += WARP)
            dot = fmaf(s.queries[own * s.key_width + i], entry[kv_head * s.key_width + i], dot);
        softmax.add(lanes_sum(dot) * op.scale,
                    [&](uint32_t i) { return (float)entry[op.values_at + kv_head * op.value_width + i]; });
    }
    softmax.finish();
}

/* A block takes a row. */
static __global__ void fold_entries(ARGUMENT Listed list, ARGUMENT Batch batch) {
    BatchRow row = batch.rows[blockIdx.x];
    BatchSequence sequence = batch.sequences[row.sequence];
    await_inputs();
    if (!spills(sequence) || row.index + list.ring < sequence.index + sequence.rows.count) return;
    const uint4 *from = (const uint4 *)listed_entry(list, batch, row, row.index);
    uint4 *to = (uint4 *)ring_entry(list, sequence, row.index);
    for (uint32_t i = threadIdx.x; i < list.entry_bytes / sizeof *to; i += blockDim.x) to[i] = from[i];
}

uint32_t sparse_splits(const Gpu *gpu, const Sparse *s, uint32_t max_context) {
    uint32_t far = s->pick_count  ? (s->pick_count + 1) * s->op.span
                   : s->far.ratio ? max_context / s->far.ratio
                                  : 0;
    uint32_t filling = MAX(2 * gpu->processors / (s->op.kv_heads * query_runs(*s)), 1);
    return MIN(MIN(filling, MOST_SPLITS), (far + (s->near.ratio ? s->op.window : 0)) / PAGE_TOKENS + 1);
}

uint64_t sparse_parts_bytes(const Sparse *s, uint32_t max_rows) {
    return (uint64_t)MIN(max_rows, DECODE_TILE) * s->op.heads * s->splits * part_floats(s->op.value_width) *
           sizeof(float);
}

template <int WIDTH> static void launch_fast(Gpu *gpu, const Sparse *s, const Batch *batch) {
    typedef Lines<WIDTH, (WIDTH > 128 ? 32 : PAGE_TOKENS)> L;
    uint32_t runs = s->op.kv_heads * query_runs(*s), bytes = L::QUERIES + MMA_QUERIES * L::PITCH;
    RowSplit split = batch->split;
    for (uint32_t row = 0; row < split.decode; row += DECODE_TILE) {
        uint32_t rows = MIN(split.decode - row, DECODE_TILE);
        launch<attend_listed<WIDTH>>(gpu, dim3(rows * runs, s->splits), ATTENTION_THREADS, bytes, *s, *batch,
                                     row, true);
        launch<merge_listed>(gpu, dim3(s->op.heads, parts_of(s->op.value_width, WARP), rows), MERGE_THREADS,
                             0, *s, *batch, row);
    }
    launch<attend_listed<WIDTH>>(gpu, (split.total - split.decode) * runs, ATTENTION_THREADS, bytes, *s,
                                 *batch, split.decode, false);
}

void launch_sparse(Gpu *gpu, const Sparse *s, const Batch *batch) {
    uint32_t width = MAX(s->key_width, s->op.value_width), rows = batch->split.total;
    mark_used(gpu, sparse_is_fast(s) ? KERNEL_SPARSE : KERNEL_SPARSE_GENERAL);
    if (!sparse_is_fast(s))
        launch<attend_listed_general>(gpu, dim3(rows, s->op.heads), WARP, 0, *s, *batch);
    else
        (width <= 128   ? launch_fast<128>
         : width <= 256 ? launch_fast<256>
                        : launch_fast<WIDEST_FAST_HEAD>)(gpu, s, batch);
    if (s->folds && rows > PAGE_TOKENS) launch<fold_entries>(gpu, rows, 2 * WARP, 0, s->near, *batch);
}
