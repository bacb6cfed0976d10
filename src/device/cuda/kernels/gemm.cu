/* Prefill products. A block multiplies 16 weight tiles, one for each warp, by 32 or 128 input rows. Weights
 * go from global memory to registers, where they are expanded. Inputs go through shared memory, a span at a
 * time. */
#include "device/cuda/kernels/gemm.cuh"
#include "device/cuda/kernels/wgmma.cuh"

enum { STAGE_THREADS = 256, STAGE_WARPS = STAGE_THREADS / WARP };

/* A block takes a row twice: for its scale, and to store it. Pair p of group t goes to word 4 p + t of its
 * span, which is where the tensor cores expect the inputs that meet Span::fragment. */
static __global__ void __launch_bounds__(STAGE_THREADS)
    stage_prefill(ARGUMENT Source source, uint32_t first_row) {
    __shared__ uint32_t warp_largest[STAGE_WARPS];
    __shared__ float warp_squares[STAGE_WARPS];
    size_t row = first_row + blockIdx.x;
    uint32_t warp = warp_id(), lane = lane_id(), units = source.units, largest = 0;
    uint8_t *operand = source.operand + row * source.stride;
    float v[LANE_INPUTS], squares = 0;
    await_inputs();
    for (uint32_t unit = warp; unit < units; unit += STAGE_WARPS) {
        squares += read_unit(source, row, unit, v);
        largest = max(largest, largest_bits(v));
    }
    squares = lanes_sum(squares);
    if (lane == 0) warp_largest[warp] = largest, warp_squares[warp] = squares;
    __syncthreads();
    Scaling scaling = scaling_for(__reduce_max_sync(ALL_LANES, warp_largest[lane % STAGE_WARPS]));
    squares = lanes_sum(warp_squares[lane % STAGE_WARPS], STAGE_WARPS);
    if (threadIdx.x == 0)
        ((UnitScale *)(operand + units * UNIT_OPERAND_BYTES))->scale =
            scaling.undo * (norms_whole_row(source) ? norm_factor(squares, source.norm) : 1);

    __shared__ uint4 turned[STAGE_WARPS][WARP];
    for (uint32_t unit = warp; unit < units; unit += STAGE_WARPS) {
        read_unit(source, row, unit, v);
        uint4 pairs = to_halves(v, scaling.apply);
        uint32_t *words = (uint32_t *)turned[warp] + lane / 16 * 64 + lane % 4 * 16 + lane / 4 % 4;
        words[0] = pairs.x, words[4] = pairs.y, words[8] = pairs.z, words[12] = pairs.w;
        __syncwarp();
        ((uint4 *)(operand + unit * UNIT_OPERAND_BYTES))[lane] = turned[warp][lane];
        __syncwarp();
    }
}

void launch_stage_prefill(Gpu *gpu, const Source *source, Rows rows) {
    launch<stage_prefill>(gpu, rows.count, STAGE_THREADS, 0, *source, rows.first);
}

enum {
    GEMM_WARPS = 16,
    GEMM_THREADS = GEMM_WARPS * WARP,
    LINE_BYTES = 128, /* half a span of one input row */
    SWIZZLE_BYTES = 8 * LINE_BYTES
};

/* Inputs are fetched two spans ahead. Warpgroups drift apart, and so hold one more buffer. */
SHARED_WITH_HOST constexpr uint32_t buffer_count(bool warpgroups) {
    return warpgroups ? 4 : 3;
}

/* Spans of the block's input rows in shared memory, each as two panels of TOKENS lines. Piece i of line r
 * lies at i ^ r % 8, so that eight lines can be read at once. */
template <int TOKENS, int BUFFERS> struct Inputs {
    enum { PANEL_BYTES = TOKENS * LINE_BYTES, BYTES = 2 * PANEL_BYTES, COPIES = BYTES / 16 / GEMM_THREADS };
    const uint8_t *operand;
    uint32_t spans, base;
    uint32_t from[COPIES]; /* in pieces of 16 bytes, from the operand's start */

    METHOD uint32_t buffer(uint32_t span) const { return base + span % BUFFERS * BYTES; }

    METHOD void fetch(uint32_t span) const {
        uint32_t line = threadIdx.x / 16, piece = threadIdx.x % 16;
        uint32_t to =
            buffer(span) + piece / 8 * PANEL_BYTES + line * LINE_BYTES + (piece % 8 ^ line % 8) * 16;
#pragma unroll
        for (int i = 0; i < COPIES && span < spans; i++)
            copy_async(to + i * (GEMM_THREADS / 16 * LINE_BYTES),
                       (const uint4 *)operand + (from[i] + 16 * span));
        commit_copies();
    }
};

/* Also brings the unit after next as far as L2, half with each span. */
template <typename F>
DEVICE void load_span(Span<F> &weights, const uint8_t *tile, uint32_t span, uint32_t spans) {
    enum { BYTES = Span<F>::UNIT_BYTES, HALF = BYTES / 2, LINE = 64 };
    if (span >= spans) return;
    weights.load(tile + span / 2 * BYTES, span % 2);
#pragma unroll
    for (int at = 0; at < HALF; at += WARP * LINE)
        if (span + 3 < spans && at + lane_id() * LINE < HALF)
            prefetch(tile + ((span + 3) * HALF + at + lane_id() * LINE));
}

/* A warp without a tile only helps to fetch. */
template <typename F, int TOKENS>
DEVICE void multiply(const uint8_t *tile, bool has_tile, const Inputs<TOKENS, 3> &inputs,
                     float (&sums)[TOKENS / 8][4]) {
    uint32_t lane = lane_id();
    Span<F> weights;
    if (has_tile) load_span(weights, tile, 0, inputs.spans);
    for (uint32_t span = 0; span < inputs.spans; span++) {
        await_copies<1>();
        __syncthreads();
        inputs.fetch(span + 2);
        if (!has_tile) continue;
        weights.decode_scales(span % 2);
#pragma unroll
        for (int j = 0; j < 8; j += 2) {
            uint4 even = weights.fragment(j), odd = weights.fragment(j + 1);
            if (j == 6) load_span(weights, tile, span + 1, inputs.spans);
            uint32_t address = inputs.buffer(span) + j / 4 * inputs.PANEL_BYTES + lane % 8 * LINE_BYTES +
                               ((j % 4 * 2 + lane / 8) ^ lane % 8) * 16;
#pragma unroll
            for (int n = 0; n < TOKENS / 8; n++) {
                uint4 b = load_matrices(address + n * SWIZZLE_BYTES);
                mma(sums[n], even, b.x, b.y);
                mma(sums[n], odd, b.z, b.w);
            }
        }
    }
}

/* While one warpgroup expands its weights, the other three keep the tensor cores busy, so they must not move
 * in step. A warp's arrival in the middle of span s says that its copies of s + 1 have landed and that it is
 * done with s - 1, and nobody waits for that until s + 1 begins. */
template <typename F, int TOKENS>
DEVICE void multiply(const uint8_t *tile, bool, const Inputs<TOKENS, 4> &inputs,
                     float (&sums)[TOKENS / 8][4]) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    Span<F> weights;
    SplitBarrier barrier;
    load_span(weights, tile, 0, inputs.spans);
    barrier.start(GEMM_WARPS);
    await_copies<1>();
    publish_shared();
    barrier.arrive();
    pin(sums);
#pragma unroll 1
    for (uint32_t span = 0; span < inputs.spans; span++) {
        weights.decode_scales(span % 2);
#pragma unroll
        for (int panel = 0; panel < 2; panel++) {
            uint4 a[4];
#pragma unroll
            for (int j = 0; j < 4; j++) pin(a[j] = weights.fragment(4 * panel + j));
            if (panel == 0) barrier.await(span);
            if (panel == 1) load_span(weights, tile, span + 1, inputs.spans);
            uint64_t b = warpgroup_descriptor(inputs.buffer(span) + panel * inputs.PANEL_BYTES);
            warpgroup_begin();
#pragma unroll
            for (int j = 0; j < 4; j++) warpgroup_mma(sums, a[j], b + 2 * j);
            warpgroup_commit();
            if (panel == 0) {
                await_copies<0>();
                publish_shared();
                barrier.arrive();
                inputs.fetch(span + 2);
            }
            warpgroup_await();
        }
    }
    pin(sums);
#endif
}

/* The sums leave through shared memory, in passes, so that a warp finishes consecutive outputs of a row. */
enum { PASSES = 4, BLOCK_COLUMNS = GEMM_WARPS * TILE_ROWS, PASS_PITCH = BLOCK_COLUMNS + 4 };

struct OutputRow {
    uint32_t row;
    float scale;
};

/* Finishes `count` rows, BATCH a thread at a time, as float or float4. Gates are the second half of the
 * columns. */
template <typename T, int BATCH>
DEVICE void finish_rows(const Gemm &op, const float *passed, const OutputRow *rows, int count) {
    enum { WIDTH = sizeof(T) / sizeof(float) };
    uint32_t paired = op.gate.outputs != 0, columns = BLOCK_COLUMNS >> paired;
    uint32_t own = threadIdx.x * WIDTH & (columns - 1), column = blockIdx.y * columns + own;
    int step = GEMM_THREADS * WIDTH / BLOCK_COLUMNS << paired;
    if (column >= op.sink.width) return;
#pragma unroll 1
    for (int first = (threadIdx.x * WIDTH << paired) / BLOCK_COLUMNS; first < count; first += BATCH * step) {
        SinkTerms<T> terms[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; i++)
            if (first + i * step < count)
                terms[i] = read_terms<T>(op.sink, rows[first + i * step].row, column);
#pragma unroll
        for (int i = 0, line = first; i < BATCH && line < count; i++, line += step) {
            const float *sums = passed + line * PASS_PITCH + own;
            if (paired) terms[i].gate = load_as<T>(sums + columns) * (rows[line].scale * op.gate.scale);
            write_sink(op.sink, rows[line].row, column,
                       load_as<T>(sums) * (rows[line].scale * op.matrix.scale), terms[i],
                       paired || op.sink.gate);
        }
    }
}

/* The grid is the runs of input rows by the runs of tiles, by the parts. Short runs repeat their last member.
 * With a gate matrix, half of the warps take that. */
template <typename F, int TOKENS, bool WARPGROUPS>
static __global__ void __launch_bounds__(GEMM_THREADS, TOKENS == NARROW_TOKENS && F::BITS < 8 ? 2 : 1)
    gemm(ARGUMENT Gemm op) {
    extern __shared__ uint4 dynamic[];
    __shared__ OutputRow output_rows[TOKENS];
    if (op.overlaps_last)
        start_next(op.overlaps_next);
    else
        await_inputs();

    const uint8_t *weights = op.weights + blockIdx.z * op.part_bytes;
    Rows run = {op.rows.first + blockIdx.x * TOKENS, min(op.rows.count - blockIdx.x * TOKENS, TOKENS)};
    if (op.groups) {
        ExpertGroup group = op.groups[blockIdx.x];
        if (group.entries.count == 0 || op.table[group.expert] == NO_SLOT) return;
        weights += op.table[group.expert];
        run = group.entries;
    }
    auto out_row = [&](uint32_t i) {
        uint32_t at = run.first + min(i, run.count - 1);
        return op.groups ? op.order[at] : at * gridDim.z + blockIdx.z;
    };
    auto in_row = [&](uint32_t i) { return op.groups ? out_row(i) / op.entries_per_row : out_row(i); };

    Inputs<TOKENS, buffer_count(WARPGROUPS)> inputs = {op.operand, parts_of(op.matrix.inputs, SPAN_WIDTH)};
    inputs.base = parts_of(shared_address(dynamic), SWIZZLE_BYTES) * SWIZZLE_BYTES;
#pragma unroll
    for (int i = 0; i < inputs.COPIES; i++)
        inputs.from[i] = in_row((i * GEMM_THREADS + threadIdx.x) / 16) * (op.stride / 16) + threadIdx.x % 16;
    inputs.fetch(0);
    inputs.fetch(1);
    if (threadIdx.x < TOKENS) {
        const uint8_t *scale =
            op.operand + (size_t)in_row(threadIdx.x) * op.stride + op.matrix.units * UNIT_OPERAND_BYTES;
        output_rows[threadIdx.x] = {out_row(threadIdx.x), load_as<UnitScale>(scale).scale};
    }

    uint32_t warp = warp_id(), block_tiles = op.gate.outputs ? GEMM_WARPS / 2 : GEMM_WARPS;
    uint32_t tile = blockIdx.y * block_tiles + (warp & (block_tiles - 1));
    weights += warp < block_tiles ? op.matrix.offset : op.gate.offset;
    weights +=
        (size_t)min(tile, op.matrix.tiles - 1) * op.matrix.planes * op.matrix.units * Span<F>::UNIT_BYTES;
    float sums[TOKENS / 8][4] = {};
    multiply<F>(weights, tile < op.matrix.tiles, inputs, sums);

    enum { PASS_ROWS = TOKENS / PASSES };
    float *passed = (float *)dynamic,
          *own = passed + lane_id() % 4 * 2 * PASS_PITCH + warp * TILE_ROWS + lane_id() / 4;
#pragma unroll 1
    for (int pass = 0; pass < PASSES && pass * PASS_ROWS < run.count; pass++) {
        __syncthreads();
#pragma unroll
        for (int i = 0; i < TOKENS / 2; i++)
            if (i / (PASS_ROWS / 2) == pass)
                own[(i / 4 * 8 % PASS_ROWS + i % 2) * PASS_PITCH + i / 2 % 2 * 8] = sums[i / 4][i % 4];
        __syncthreads();
        int count = min(run.count - pass * PASS_ROWS, PASS_ROWS);
        if (op.sink.width % 4 == 0)
            finish_rows<float4, TOKENS == WIDE_TOKENS ? 2 : 1>(op, passed, output_rows + pass * PASS_ROWS,
                                                               count);
        else
            finish_rows<float, 1>(op, passed, output_rows + pass * PASS_ROWS, count);
    }
    /* Whoever waits for this kernel must have waited for the one before. */
    if (op.overlaps_last && blockIdx.x + 1 == gridDim.x && blockIdx.y + 1 == gridDim.y) await_inputs();
}

template <typename F, int TOKENS, bool WARPGROUPS> static void launch_variant(Gpu *gpu, const Gemm *op) {
    dim3 grid(op->groups ? op->group_count : parts_of(op->rows.count, TOKENS),
              parts_of(op->matrix.tiles + op->gate.tiles, GEMM_WARPS), MAX(op->parts, 1));
    size_t shared_bytes = buffer_count(WARPGROUPS) * 2 * TOKENS * LINE_BYTES + SWIZZLE_BYTES;
    launch<gemm<F, TOKENS, WARPGROUPS>>(gpu, grid, GEMM_THREADS, shared_bytes, *op);
}

static bool is_apart(const Packed &matrix, const Packed &gate) {
    return gate.outputs && gate.format != matrix.format;
}

/* One kernel has one format, so the gate goes first, into the sink's own output. */
static void launch_apart(Gpu *gpu, Gemm op) {
    Gemm gate = op;
    gate.matrix = op.gate;
    gate.sink = {op.sink.out};
    op.sink.gate = op.sink.out;
    op.sink.gate_width = gate.sink.width = op.sink.width;
    op.gate = gate.gate = {};
    op.overlaps_last = gate.overlaps_last = false;
    launch_gemm(gpu, &gate);
    launch_gemm(gpu, &op);
}

void launch_gemm(Gpu *gpu, const Gemm *op) {
    if (is_apart(op->matrix, op->gate)) return launch_apart(gpu, *op);
    Format format = op->matrix.format;
    mark_used(gpu, op->tokens == NARROW_TOKENS ? KERNEL_GEMM_NARROW : KERNEL_GEMM_WIDE, format);
    if (op->tokens == NARROW_TOKENS)
        return with_format<COMMON>(
            format, [&](auto f) { launch_variant<decltype(f), NARROW_TOKENS, false>(gpu, op); });
    with_format<PACKED>(format, [&](auto f) {
        if (gpu->warpgroups)
            launch_variant<decltype(f), WIDE_TOKENS, true>(gpu, op);
        else
            launch_variant<decltype(f), WIDE_TOKENS, false>(gpu, op);
    });
}

void launch_product_prefill(Gpu *gpu, const Product *op, Rows rows) {
    uint32_t parts = MAX(op->parts, 1);
    launch_stage_prefill(gpu, &op->source, {rows.first * parts, rows.count * parts});
    for (const Segment *s = op->segments; s < op->segments + op->segment_count; s++) {
        uint32_t wide_blocks =
            parts * parts_of(rows.count, WIDE_TOKENS) * parts_of(s->matrix.tiles + s->gate.tiles, GEMM_WARPS);
        bool narrow = rows.count <= NARROW_TOKENS || wide_blocks * 3 <= gpu->processors;
        Gemm gemm = {op->weights, s->matrix, s->gate, op->source.operand, op->source.stride, s->sink};
        gemm.tokens = narrow && format_is_common(s->matrix.format) && format_is_common(s->gate.format)
                          ? NARROW_TOKENS
                          : WIDE_TOKENS;
        gemm.rows = rows, gemm.parts = op->parts, gemm.part_bytes = op->part_bytes;
        gemm.overlaps_last = s > op->segments && !is_apart(s[-1].matrix, s[-1].gate);
        gemm.overlaps_next = s + 1 < op->segments + op->segment_count && !is_apart(s[1].matrix, s[1].gate);
        launch_gemm(gpu, &gemm);
    }
}
