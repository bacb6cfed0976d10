/* Attention over the paged cache, once heads.cu has stored the step's rows. Prefill rows attend in tiles.
 * Decode rows cut their context into parts, which another kernel merges. */
#include "device/cuda/kernels/attend.cuh"
#include "device/cuda/kernels/merge.cuh"

bool attention_is_fast(const Attention *op) {
    return op->keys.width % 8 == 0 && op->values.width % 8 == 0 &&
           MAX(op->keys.width, op->values.width) <= WIDEST_FAST_HEAD;
}

DEVICE uint32_t kv_head_of(const Attention &op, uint32_t head) {
    return head / (op.op.heads / op.kv_heads);
}

DEVICE const float *sink_of(const Attention &op, uint32_t head) {
    return op.op.sinks ? op.op.sinks + head : NULL;
}

/* A wide head has more values than one warp has registers, and its lines crowd shared memory. So in prefill
 * two warps share each query, and fewer keys come at a time. */
template <int WIDTH> struct Tiling {
    enum { WIDE = WIDTH > 256, SHARING_WARPS = WIDE ? 2 : 1, PREFILL_ROWS = QUERY_TILE_ROWS / SHARING_WARPS };
    typedef Lines<WIDTH, WIDE ? 16 : PAGE_TOKENS> Prefill;
    typedef Lines<WIDTH, WIDE ? 32 : PAGE_TOKENS> Decode;
};

static_assert((int)QUERY_TILE_ROWS == PAGE_TOKENS, "a page of scratch stands for a tile");

/* The rows that lie on a page of scratch; there may be none. */
DEVICE Rows rows_on_page(const Attention &op, const Batch &batch, uint32_t page) {
    uint32_t low = 0;
    for (uint32_t high = op.whole_step ? 1 : batch.sequence_split.total; high - low > 1;) {
        uint32_t middle = (low + high) / 2;
        (first_scratch_page(batch, middle) <= page ? low : high) = middle;
    }
    Rows all = op.whole_step ? Rows{0, batch.split.total} : batch.sequences[low].rows;
    uint32_t skipped = min((page - first_scratch_page(batch, low)) * PAGE_TOKENS, all.count);
    return {all.first + skipped, min(all.count - skipped, PAGE_TOKENS)};
}

/* The grid is the heads, by the tiles of rows with the longest first, by the blocks that a tile takes. */
template <int WIDTH, bool COMPACT>
static __global__ void __launch_bounds__(ATTENTION_THREADS, 2)
    attend_prefill(ARGUMENT Attention op, ARGUMENT Batch batch) {
    typedef Tiling<WIDTH> T;
    typedef typename T::Prefill L;
    enum { COLUMNS = WIDTH / T::SHARING_WARPS };
    Rows tile = op.bidirectional ? rows_on_page(op, batch, blockIdx.y)
                                 : batch.query_tiles[gridDim.y - 1 - blockIdx.y];
    uint32_t skipped = blockIdx.z * T::PREFILL_ROWS, head = blockIdx.x, heads = op.op.heads;
    await_inputs();
    if (skipped >= tile.count) return;
    tile = {tile.first + skipped, min(tile.count - skipped, T::PREFILL_ROWS)};
    L::copy(L::QUERIES, op.queries + ((size_t)tile.first * heads + head) * op.keys.width,
            heads * op.keys.width, T::PREFILL_ROWS, tile.count, op.keys.width);

    Place place = place_of(op, batch, tile.first);
    Context context = {place, kv_head_of(op, head), first_seen(op, place, place.index),
                       last_seen(op, place, place.index + tile.count - 1) + 1};
    uint32_t first_query = warp_id() / T::SHARING_WARPS * MMA_QUERIES, own = first_query + lane_id() / 4;
    uint32_t first_column = warp_id() % T::SHARING_WARPS * COLUMNS;
    Softmax<COLUMNS> s;
#pragma unroll
    for (uint32_t r = 0, index = place.index + own; r < 2; r++, index += 8)
        s.start(r, first_seen(op, place, index), last_seen(op, place, index), sink_of(op, head));
    Feed<L, COMPACT> feed = {op, context};
    attend<L, false>(feed, context.start, context.end, op.op.scale, first_query, first_column, s);
#pragma unroll
    for (int r = 0; r < 2; r++)
        if (own + 8 * r < tile.count)
            s.store(r, op.out + ((size_t)(tile.first + own + 8 * r) * heads + head) * op.values.width,
                    first_column, op.values.width);
}

/* How a decode row's context is cut depends on its own index and nothing else. */
struct Cut {
    uint32_t first_page, pages, parts; /* pages in each part but the last */
};

DEVICE Cut cut_context(const Attention &op, const Place &place) {
    uint32_t first = first_seen(op, place, place.index) / PAGE_TOKENS;
    uint32_t pages = last_seen(op, place, place.index) / PAGE_TOKENS + 1 - first;
    uint32_t each = parts_of(pages, op.splits);
    return {first, each, parts_of(pages, each)};
}

DEVICE float *parts_of_head(const Attention &op, uint32_t head) {
    return op.parts + ((size_t)blockIdx.z * op.op.heads + head) * op.splits * part_floats(op.values.width);
}

SHARED_WITH_HOST uint32_t query_runs(const Attention &op) {
    return parts_of(op.op.heads / op.kv_heads, MMA_QUERIES);
}

/* The grid is the runs of heads that share a KV head, by the parts, by the rows. A warp keeps a quarter of
 * the values. The first part has the sinks. */
template <int WIDTH, bool COMPACT>
static __global__ void __launch_bounds__(ATTENTION_THREADS)
    attend_decode(ARGUMENT Attention op, ARGUMENT Batch batch, uint32_t first_row) {
    typedef typename Tiling<WIDTH>::Decode L;
    enum { COLUMNS = WIDTH / ATTENTION_WARPS };
    size_t row = first_row + blockIdx.z;
    Place place = place_of(op, batch, row);
    Cut cut = cut_context(op, place);
    uint32_t part = blockIdx.y;
    if (part >= cut.parts) return;
    uint32_t sharing = op.op.heads / op.kv_heads, kv_head = blockIdx.x / query_runs(op);
    uint32_t skipped = blockIdx.x % query_runs(op) * MMA_QUERIES, first_head = kv_head * sharing + skipped;
    uint32_t heads = min(sharing - skipped, MMA_QUERIES), first_column = warp_id() * COLUMNS;
    uint32_t start = (cut.first_page + part * cut.pages) * PAGE_TOKENS;
    uint32_t first = first_seen(op, place, place.index), last = last_seen(op, place, place.index);
    Context context = {place, kv_head, max(start, first), min(start + cut.pages * PAGE_TOKENS, last + 1)};

    /* The first page can come as far as L2 while the row's own entry is still being stored. */
    prefetch_page(op.keys, context, start);
    prefetch_page(op.values, context, start);
    Softmax<COLUMNS> s;
#pragma unroll
    for (uint32_t r = 0, own = lane_id() / 4; r < 2; r++, own += 8)
        s.start(r, first, last, part == 0 && own < heads ? sink_of(op, first_head + own) : NULL);
    await_inputs();

    L::copy(L::QUERIES, op.queries + (row * op.op.heads + first_head) * op.keys.width, op.keys.width,
            MMA_QUERIES, heads, op.keys.width);
    Feed<L, COMPACT> feed = {op, context};
    attend<L, true>(feed, context.start, context.end, op.op.scale, 0, first_column, s);
#pragma unroll
    for (int r = 0; r < 2; r++) {
        uint32_t own = lane_id() / 4 + 8 * r;
        if (own < heads)
            s.store_part(r, parts_of_head(op, first_head + own) + part * part_floats(op.values.width),
                         first_column, op.values.width);
    }
}

/* The grid is the heads, by runs of WARP values, by the rows.  */
static __global__ void __launch_bounds__(MERGE_THREADS)
    merge_parts(ARGUMENT Attention op, ARGUMENT Batch batch, uint32_t first_row) {
    size_t row = first_row + blockIdx.z;
    merge_head(parts_of_head(op, blockIdx.x), cut_context(op, place_of(op, batch, row)).parts,
               op.values.width, op.out + (row * op.op.heads + blockIdx.x) * op.values.width);
}

DEVICE float cached_value(const Cache &cache, Entry entry, uint32_t i) {
    if (cache.format == KV_PLAIN) return ((const half *)entry.codes)[i];
    uint32_t pairs[PIECE_WIDTH / 2];
    with_compact(cache.format, [&](auto format) {
        expand_codes<format.value>(load_codes<format.value>(cache, entry, 0, i / PIECE_WIDTH), pairs);
    });
    return ((const half *)pairs)[i % PIECE_WIDTH];
}

/* Any shape, for decode and prefill alike. A warp takes one head of one row, key by key. */
static __global__ void attend_general(ARGUMENT Attention op, ARGUMENT Batch batch) {
    uint32_t head = blockIdx.y, lane = lane_id();
    size_t own = (size_t)blockIdx.x * op.op.heads + head;
    Place place = place_of(op, batch, blockIdx.x);
    uint32_t end = last_seen(op, place, place.index) + 1;
    const half *query = (const half *)op.queries + own * op.keys.width;
    await_inputs();
    PlainSoftmax softmax(op.out + own * op.values.width, op.values.width, sink_of(op, head));
    for (uint32_t index = first_seen(op, place, place.index); index < end; index++) {
        Located key = locate(op, false, place, index, kv_head_of(op, head));
        Located value = locate(op, true, place, index, kv_head_of(op, head));
        float dot = 0;
        for (uint32_t i = lane; i < op.keys.width; i += WARP)
            dot = fmaf(query[i], cached_value(key.cache, key.entry, i), dot);
        softmax.add(lanes_sum(dot) * op.op.scale,
                    [&](uint32_t i) { return cached_value(value.cache, value.entry, i); });
    }
    softmax.finish();
}

uint32_t attention_splits(const Gpu *gpu, const Attention *op, uint32_t max_context) {
    uint32_t filling = MAX(2 * gpu->processors / (op->kv_heads * query_runs(*op)), 1);
    uint32_t seen = op->op.window ? MIN(op->op.window + PAGE_TOKENS, max_context) : max_context;
    return MIN(MIN(filling, MOST_SPLITS), seen / PAGE_TOKENS + 1);
}

uint64_t attention_parts_bytes(const Attention *op, uint32_t max_rows) {
    return (uint64_t)MIN(max_rows, DECODE_TILE) * op->op.heads * op->splits * part_floats(op->values.width) *
           sizeof(float);
}

template <int WIDTH, bool COMPACT>
static void launch_tiles(Gpu *gpu, const Attention *op, const Batch *batch) {
    typedef Tiling<WIDTH> T;
    uint32_t tiles = op->bidirectional ? scratch_pages(batch->split.total, batch->sequence_split.total)
                                       : batch->query_tile_count;
    if (tiles) mark_used(gpu, KERNEL_ATTENTION_PREFILL);
    launch<attend_prefill<WIDTH, COMPACT>>(
        gpu, dim3(op->op.heads, tiles, T::SHARING_WARPS), ATTENTION_THREADS,
        T::Prefill::QUERIES + T::PREFILL_ROWS * T::Prefill::PITCH, *op, *batch);
}

template <int WIDTH, bool COMPACT>
static void launch_fast(Gpu *gpu, const Attention *op, const Batch *batch) {
    typedef typename Tiling<WIDTH>::Decode L;
    for (uint32_t row = 0; !op->bidirectional && row < batch->split.decode; row += DECODE_TILE) {
        uint32_t rows = MIN(batch->split.decode - row, DECODE_TILE);
        mark_used(gpu, KERNEL_ATTENTION_DECODE);
        launch<attend_decode<WIDTH, COMPACT>>(gpu, dim3(op->kv_heads * query_runs(*op), op->splits, rows),
                                              ATTENTION_THREADS, L::QUERIES + MMA_QUERIES * L::PITCH, *op,
                                              *batch, row);
        launch<merge_parts>(gpu, dim3(op->op.heads, parts_of(op->values.width, WARP), rows), MERGE_THREADS, 0,
                            *op, *batch, row);
    }
    launch_tiles<WIDTH, COMPACT>(gpu, op, batch);
}

template <bool COMPACT> static void launch_by_width(Gpu *gpu, const Attention *op, const Batch *batch) {
    uint32_t width = MAX(op->keys.width, op->values.width);
    if (width <= 64) return launch_fast<64, COMPACT>(gpu, op, batch);
    if (width <= 80 && op->bidirectional) return launch_tiles<80, false>(gpu, op, batch); /* towers have 72 */
    if (width <= 128) return launch_fast<128, COMPACT>(gpu, op, batch);
    if (width <= 256) return launch_fast<256, COMPACT>(gpu, op, batch);
    launch_fast<WIDEST_FAST_HEAD, COMPACT>(gpu, op, batch);
}

void launch_attention(Gpu *gpu, const Attention *op, const Batch *batch) {
    launch_store_heads(gpu, op, batch);
    uint32_t rows = batch->split.total, width = op->op.heads * op->values.width;
    if (attention_is_fast(op)) {
        (op->keys.format == KV_PLAIN ? launch_by_width<false> : launch_by_width<true>)(gpu, op, batch);
    } else {
        mark_used(gpu, KERNEL_ATTENTION_GENERAL);
        launch<attend_general>(gpu, dim3(rows, op->op.heads), WARP, 0, *op, *batch);
    }
    if (op->folds) launch_fold_spill(gpu, op, batch);
    Rowwise back = {OP_HADAMARD, {op->out}, {width}, op->out, width};
    back.hadamard = {op->values.rotation};
    if (op->values.rotation > 1) launch_rowwise(gpu, &back, batch, rows);
}
