/* Attention over paged halves. One kernel norms, rotates and stores. Then prefill rows attend in tiles, and
 * decode rows cut their context into parts, which a third kernel merges. */
#include "device/cuda/kernels/rope.cuh"

enum {
    ATTENTION_WARPS = 4,
    ATTENTION_THREADS = ATTENTION_WARPS * WARP,
    MMA_QUERIES = 16,
    WIDEST_FAST_HEAD = 256
};
static const float LOG2_E = 1.44269504f;

static bool widths_are_fast(uint32_t key_width, uint32_t value_width) {
    return key_width % 8 == 0 && value_width % 8 == 0 && MAX(key_width, value_width) <= WIDEST_FAST_HEAD;
}

bool attention_is_fast(const State *state) {
    return widths_are_fast(state->key_width, state->value_width);
}

/* A KV head's key or value at `index`. The rest of its page follows. */
DEVICE uint16_t *cached(const Attention &op, bool value, const uint32_t *pages, uint32_t index,
                        uint32_t kv_head) {
    return (value ? op.values : op.keys) + pages[index / PAGE_TOKENS] * op.page_stride +
           (kv_head * PAGE_TOKENS + index % PAGE_TOKENS) * (value ? op.value_width : op.key_width);
}

/* A block takes one head of one row: the queries, then the keys, then the values. */
static __global__ void store_heads(ARGUMENT Attention op, ARGUMENT Batch batch) {
    size_t row = blockIdx.x;
    const BatchRow &info = batch.rows[row];
    bool query = blockIdx.y < op.heads, value = blockIdx.y >= op.heads + op.kv_heads;
    uint32_t head = query ? blockIdx.y : (blockIdx.y - op.heads) % op.kv_heads;
    uint32_t width = value ? op.value_width : op.key_width;
    size_t from = row * (query ? op.heads : op.kv_heads) + head;
    half *out = (half *)(query ? op.queries + from * width
                               : cached(op, value, batch.pages + info.first_page, info.index, head));
    const Heads &heads = query ? op.q : op.k;
    const float *x = (value ? op.v : heads.x) + from * width, *weight = value ? NULL : heads.norm.weight;
    if (weight && threadIdx.x * 8 < width) prefetch(weight + threadIdx.x * 8);
    if (threadIdx.x < heads.rope.pairs)
        prefetch(heads.rope.frequency + threadIdx.x), prefetch(heads.rope.axis + threadIdx.x);
    await_inputs();

    float factor = weight ? norm_factor_of(x, heads.norm) : 1;
    auto normed = [&](uint32_t i) { return weight ? x[i] * factor * weight[i] : x[i]; };
    for (uint32_t i = threadIdx.x; i < width; i += blockDim.x) {
        float y = value ? x[i] : rotated(heads.rope, info.position, i, normed);
        out[i] = __float2half_rn(fabsf(y) > HALF_MAX ? copysignf(HALF_MAX, y) : y);
    }
}

/* A block's shared memory: a page of keys, one of values, then the queries. Heads are padded with zeros to
 * WIDTH, and by 16 more bytes, so that eight lines can be read at once. */
template <int WIDTH> struct Lines {
    enum {
        PITCH = 2 * WIDTH + 16,
        PAGE_BYTES = PAGE_TOKENS * PITCH,
        VALUES = PAGE_BYTES,
        QUERIES = 2 * PAGE_BYTES
    };

    /* Lines from `valid` on become zeros: unwritten cache entries may hold NaN. */
    DEVICE void fetch(uint32_t to, const uint16_t *from, size_t stride, uint32_t lines, uint32_t valid,
                      uint32_t width) {
        enum { PIECES = WIDTH / 8, LINE_STEP = ATTENTION_THREADS / PIECES };
        uint32_t piece = threadIdx.x % PIECES, line = threadIdx.x / PIECES;
        const uint16_t *own = from + line * stride + piece * 8;
        if (piece * 8 >= width) valid = 0;
#pragma unroll 4
        for (; line < lines; line += LINE_STEP, own += LINE_STEP * stride)
            copy_async_or_zero(to + line * PITCH + piece * 16, line < valid ? own : from, line < valid);
        commit_copies();
    }
};

/* A warp's running softmax for MMA_QUERIES queries and COLUMNS of their values. A lane has two queries. */
template <int COLUMNS> struct Softmax {
    float top[2], total[2]; /* the largest score, in powers of two, and the sum of weights relative to it */
    float out[COLUMNS / 8][4];
};

/* The block walks pages from `first_page` until `end` entries are seen. The warp's queries start at line
 * `first_query`, and the lane's two see indices up to `last`. The queries' copy must have been committed. */
template <int WIDTH, int COLUMNS>
DEVICE void attend(const Attention &op, const uint32_t *pages, uint32_t kv_head, uint32_t first_page,
                   uint32_t end, uint32_t first_query, uint32_t first_column, const uint32_t last[2],
                   Softmax<COLUMNS> &s) {
    typedef Lines<WIDTH> L;
    extern __shared__ uint4 dynamic[];
    uint32_t base = shared_address(dynamic), lane = lane_id();
    uint32_t queries = base + L::QUERIES + (first_query + lane % 16) * L::PITCH + lane / 16 * 16;
    uint32_t keys = base + (lane / 16 * 8 + lane % 8) * L::PITCH + lane / 8 % 2 * 16;
    uint32_t values = base + L::VALUES + lane % 16 * L::PITCH + 2 * first_column + lane / 16 * 16;
    auto fetch = [&](uint32_t to, bool value, uint32_t width, uint32_t start) {
        L::fetch(to, cached(op, value, pages, start, kv_head), width, PAGE_TOKENS, end - start, width);
    };
    s = {{-INFINITY, -INFINITY}};
    fetch(base, false, op.key_width, first_page * PAGE_TOKENS);
    for (uint32_t start = first_page * PAGE_TOKENS; start < end; start += PAGE_TOKENS) {
        __syncthreads();
        fetch(base + L::VALUES, true, op.value_width, start);
        await_copies<1>();
        __syncthreads();
        float scores[PAGE_TOKENS / 8][4] = {};
#pragma unroll 4
        for (int k = 0; k < WIDTH; k += 16) {
            uint4 a = load_matrices(queries + 2 * k);
#pragma unroll
            for (int n = 0; n < PAGE_TOKENS / 8; n += 2) {
                uint4 b = load_matrices(keys + n * 8 * L::PITCH + 2 * k);
                mma(scores[n], a, b.x, b.y);
                mma(scores[n + 1], a, b.z, b.w);
            }
        }
        await_copies<0>();
        __syncthreads();
        if (start + PAGE_TOKENS < end) fetch(base, false, op.key_width, start + PAGE_TOKENS);

#pragma unroll
        for (int r = 0; r < 2; r++) {
            float top = s.top[r], total = 0;
#pragma unroll
            for (int i = 0; i < PAGE_TOKENS / 4; i++) {
                float &score = scores[i / 2][2 * r + i % 2];
                uint32_t index = start + i / 2 * 8 + lane % 4 * 2 + i % 2;
                score = index <= last[r] ? score * (op.scale * LOG2_E) : -INFINITY;
                top = fmaxf(top, score);
            }
            top = lanes_max(top, 4);
#pragma unroll
            for (int i = 0; i < PAGE_TOKENS / 4; i++) {
                float &score = scores[i / 2][2 * r + i % 2];
                total += score = exp2f(score - top);
            }
            float shrink = exp2f(s.top[r] - top);
            s.top[r] = top, s.total[r] = fmaf(s.total[r], shrink, total);
#pragma unroll
            for (int n = 0; n < COLUMNS / 8; n++) s.out[n][2 * r] *= shrink, s.out[n][2 * r + 1] *= shrink;
        }
#pragma unroll
        for (int k = 0; k < PAGE_TOKENS / 16; k++) {
            const float *low = scores[2 * k], *high = scores[2 * k + 1];
            uint4 a = {pack_halves(low[0], low[1]), pack_halves(low[2], low[3]),
                       pack_halves(high[0], high[1]), pack_halves(high[2], high[3])};
#pragma unroll
            for (int n = 0; n < COLUMNS / 8; n += 2) {
                uint4 b = load_matrices_transposed(values + k * 16 * L::PITCH + n * 16);
                mma(s.out[n], a, b.x, b.y);
                mma(s.out[n + 1], a, b.z, b.w);
            }
        }
    }
    for (int r = 0; r < 2; r++) s.total[r] = lanes_sum(s.total[r], 4);
}

/* Stores the lane's share of its query r at `head`. */
template <int COLUMNS>
DEVICE void store_values(const Softmax<COLUMNS> &s, int r, float *head, uint32_t first_column,
                         uint32_t width) {
    float factor = 1 / s.total[r];
#pragma unroll
    for (int n = 0; n < COLUMNS / 8; n++) {
        uint32_t column = first_column + 8 * n + lane_id() % 4 * 2;
        if (column < width)
            *(float2 *)(head + column) = {s.out[n][2 * r] * factor, s.out[n][2 * r + 1] * factor};
    }
}

/* The grid is the heads by the tiles of rows, the longest first. Each warp has its own rows. */
template <int WIDTH>
static __global__ void __launch_bounds__(ATTENTION_THREADS, 2)
    attend_prefill(ARGUMENT Attention op, ARGUMENT Batch batch) {
    extern __shared__ uint4 dynamic[];
    Rows tile = batch.query_tiles[gridDim.y - 1 - blockIdx.y];
    BatchRow first = batch.rows[tile.first];
    uint32_t head = blockIdx.x, first_query = warp_id() * MMA_QUERIES, own = first_query + lane_id() / 4;
    await_inputs();
    Lines<WIDTH>::fetch(shared_address(dynamic) + Lines<WIDTH>::QUERIES,
                        op.queries + ((size_t)tile.first * op.heads + head) * op.key_width,
                        op.heads * op.key_width, QUERY_TILE_ROWS, tile.count, op.key_width);
    uint32_t last[2] = {first.index + own, first.index + own + 8};
    Softmax<WIDTH> s;
    attend<WIDTH>(op, batch.pages + first.first_page, head / (op.heads / op.kv_heads), 0,
                  first.index + tile.count, first_query, 0, last, s);
#pragma unroll
    for (int r = 0; r < 2; r++)
        if (own + 8 * r < tile.count)
            store_values(s, r,
                         op.out + ((size_t)(tile.first + own + 8 * r) * op.heads + head) * op.value_width, 0,
                         op.value_width);
}

/* How a decode row's context is cut depends on its own length and nothing else. */
struct Cut {
    uint32_t pages, parts; /* pages in each part but the last */
};

DEVICE Cut cut_context(const Attention &op, uint32_t index) {
    uint32_t pages = index / PAGE_TOKENS + 1, each = parts_of(pages, op.splits);
    return {each, parts_of(pages, each)};
}

/* A part is its own softmax's values, then the largest score and the sum of weights. */
SHARED_WITH_HOST uint32_t part_floats(const Attention &op) {
    return op.value_width + 2;
}

DEVICE float *parts_of_head(const Attention &op, uint32_t head) {
    return op.parts + ((size_t)blockIdx.z * op.heads + head) * op.splits * part_floats(op);
}

SHARED_WITH_HOST uint32_t query_runs(const Attention &op) {
    return parts_of(op.heads / op.kv_heads, MMA_QUERIES);
}

/* The grid is the runs of heads that share a KV head, by the parts, by the rows. Every warp scores every key,
 * which costs less than the keys take to arrive, and keeps a quarter of the values. */
template <int WIDTH>
static __global__ void __launch_bounds__(ATTENTION_THREADS)
    attend_decode(ARGUMENT Attention op, ARGUMENT Batch batch, uint32_t first_row) {
    enum { COLUMNS = WIDTH / ATTENTION_WARPS };
    extern __shared__ uint4 dynamic[];
    size_t row = first_row + blockIdx.z;
    BatchRow info = batch.rows[row];
    Cut cut = cut_context(op, info.index);
    uint32_t part = blockIdx.y;
    if (part >= cut.parts) return;
    uint32_t sharing = op.heads / op.kv_heads, kv_head = blockIdx.x / query_runs(op);
    uint32_t skipped = blockIdx.x % query_runs(op) * MMA_QUERIES, first_head = kv_head * sharing + skipped;
    uint32_t heads = min(sharing - skipped, MMA_QUERIES), first_column = warp_id() * COLUMNS;
    const uint32_t *pages = batch.pages + info.first_page;

    /* The first page can come as far as L2 while the row's own entry is still being stored. */
    uint32_t start = part * cut.pages * PAGE_TOKENS;
    for (uint32_t i = threadIdx.x * 32; i < PAGE_TOKENS * op.key_width; i += ATTENTION_THREADS * 32)
        prefetch(cached(op, false, pages, start, kv_head) + i);
    for (uint32_t i = threadIdx.x * 32; i < PAGE_TOKENS * op.value_width; i += ATTENTION_THREADS * 32)
        prefetch(cached(op, true, pages, start, kv_head) + i);
    await_inputs();

    Lines<WIDTH>::fetch(shared_address(dynamic) + Lines<WIDTH>::QUERIES,
                        op.queries + (row * op.heads + first_head) * op.key_width, op.key_width, MMA_QUERIES,
                        heads, op.key_width);
    uint32_t last[2] = {info.index, info.index};
    Softmax<COLUMNS> s;
    attend<WIDTH>(op, pages, kv_head, part * cut.pages,
                  min((part + 1) * cut.pages * PAGE_TOKENS, info.index + 1), 0, first_column, last, s);
#pragma unroll
    for (int r = 0; r < 2; r++) {
        uint32_t own = lane_id() / 4 + 8 * r;
        if (own >= heads) continue;
        float *out = parts_of_head(op, first_head + own) + part * part_floats(op);
        store_values(s, r, out, first_column, op.value_width);
        if (first_column == 0 && lane_id() % 4 == 0)
            *(float2 *)(out + op.value_width) = {s.top[r], s.total[r]};
    }
}

enum { MERGE_WARPS = 16, MOST_SPLITS = 128 };

/* The grid is the heads, by runs of WARP values, by the rows. The warps take the parts in turn. */
static __global__ void __launch_bounds__(MERGE_WARPS *WARP)
    merge_parts(ARGUMENT Attention op, ARGUMENT Batch batch, uint32_t first_row) {
    enum { OWN = MOST_SPLITS / MERGE_WARPS };
    __shared__ float tops[MERGE_WARPS], totals[MERGE_WARPS], sums[MERGE_WARPS][WARP];
    size_t row = first_row + blockIdx.z;
    uint32_t count = cut_context(op, batch.rows[row].index).parts, warp = warp_id(), lane = lane_id();
    uint32_t column = blockIdx.y * WARP + lane;
    await_inputs();
    float2 weights[OWN];
    float values[OWN], top = -INFINITY, total = 0, sum = 0;
#pragma unroll
    for (uint32_t i = 0, part = warp; i < OWN; i++, part += MERGE_WARPS) {
        const float *from = parts_of_head(op, blockIdx.x) + part * part_floats(op);
        weights[i] = part < count ? load_as<float2>(from + op.value_width) : float2{-INFINITY, 0};
        values[i] = part < count && column < op.value_width ? from[column] : 0;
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
    if (warp != 0 || column >= op.value_width) return;
#pragma unroll
    for (int w = 1; w < MERGE_WARPS; w++) total += totals[w], sum += sums[w][lane];
    op.out[(row * op.heads + blockIdx.x) * op.value_width + column] = sum / total;
}

/* Any shape, for decode and prefill alike. A warp takes one head of one row, key by key. */
static __global__ void attend_general(ARGUMENT Attention op, ARGUMENT Batch batch) {
    size_t own = (size_t)blockIdx.x * op.heads + blockIdx.y;
    BatchRow info = batch.rows[blockIdx.x];
    uint32_t kv_head = blockIdx.y / (op.heads / op.kv_heads), lane = lane_id();
    const half *query = (const half *)op.queries + own * op.key_width;
    float *out = op.out + own * op.value_width, top = -INFINITY, total = 0;
    await_inputs();
    for (uint32_t index = 0; index <= info.index; index++) {
        const half *key = (const half *)cached(op, false, batch.pages + info.first_page, index, kv_head);
        const half *value = (const half *)cached(op, true, batch.pages + info.first_page, index, kv_head);
        float dot = 0;
        for (uint32_t i = lane; i < op.key_width; i += WARP) dot = fmaf(query[i], key[i], dot);
        float score = lanes_sum(dot) * op.scale, larger = fmaxf(top, score);
        float shrink = expf(top - larger), weight = expf(score - larger);
        top = larger, total = fmaf(total, shrink, weight);
        for (uint32_t i = lane; i < op.value_width; i += WARP)
            out[i] = fmaf(weight, value[i], index ? out[i] * shrink : 0);
    }
    for (uint32_t i = lane; i < op.value_width; i += WARP) out[i] /= total;
}

uint32_t attention_splits(const Gpu *gpu, const Attention *op, uint32_t max_context) {
    uint32_t filling = MAX(2 * gpu->processors / (op->kv_heads * query_runs(*op)), 1);
    return MIN(MIN(filling, MOST_SPLITS), max_context / PAGE_TOKENS + 1);
}

uint64_t attention_parts_bytes(const Attention *op, uint32_t max_rows) {
    return (uint64_t)MIN(max_rows, DECODE_TILE) * op->heads * op->splits * part_floats(*op) * sizeof(float);
}

template <int WIDTH> static void launch_fast(Gpu *gpu, const Attention *op, const Batch *batch) {
    typedef Lines<WIDTH> L;
    if (batch->split.decode) mark_used(gpu, KERNEL_ATTENTION_DECODE);
    if (batch->query_tile_count) mark_used(gpu, KERNEL_ATTENTION_PREFILL);
    for (uint32_t row = 0; row < batch->split.decode; row += DECODE_TILE) {
        uint32_t rows = MIN(batch->split.decode - row, DECODE_TILE);
        launch<attend_decode<WIDTH>>(gpu, dim3(op->kv_heads * query_runs(*op), op->splits, rows),
                                     ATTENTION_THREADS, L::QUERIES + MMA_QUERIES * L::PITCH, *op, *batch,
                                     row);
        launch<merge_parts>(gpu, dim3(op->heads, parts_of(op->value_width, WARP), rows), MERGE_WARPS * WARP,
                            0, *op, *batch, row);
    }
    launch<attend_prefill<WIDTH>>(gpu, dim3(op->heads, batch->query_tile_count), ATTENTION_THREADS,
                                  L::QUERIES + QUERY_TILE_ROWS * L::PITCH, *op, *batch);
}

void launch_attention(Gpu *gpu, const Attention *op, const Batch *batch) {
    uint32_t rows = batch->split.total, width = MAX(op->key_width, op->value_width);
    uint32_t warps = rows > DECODE_TILE ? 2 : MIN(parts_of(width, WARP), 8);
    launch<store_heads>(gpu, dim3(rows, op->heads + 2 * op->kv_heads), warps * WARP, 0, *op, *batch);
    if (!widths_are_fast(op->key_width, op->value_width)) {
        mark_used(gpu, KERNEL_ATTENTION_GENERAL);
        return launch<attend_general>(gpu, dim3(rows, op->heads), WARP, 0, *op, *batch);
    }
    if (width <= 64)
        launch_fast<64>(gpu, op, batch);
    else if (width <= 128)
        launch_fast<128>(gpu, op, batch);
    else
        launch_fast<WIDEST_FAST_HEAD>(gpu, op, batch);
}
