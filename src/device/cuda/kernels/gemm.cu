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
        squares += read_source(source, row, unit, v);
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
        read_source(source, row, unit, v);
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

/* A warpgroup's products outlive the barrier that ends their span, so they hold one more buffer. */
SHARED_WITH_HOST constexpr uint32_t buffer_count(bool warpgroups) {
    return warpgroups ? 3 : 2;
}

/* A span of the block's input rows in shared memory: two panels of TOKENS lines. Piece i of line r lies at
 * i ^ r % 8, so that eight lines can be read at once. */
template <int TOKENS, int BUFFERS> struct Inputs {
    enum { PANEL_BYTES = TOKENS * LINE_BYTES, BYTES = 2 * PANEL_BYTES, COPIES = BYTES / 16 / GEMM_THREADS };
    uint32_t base;
    uint32_t from[COPIES]; /* in pieces of 16 bytes, from the operand's start */

    METHOD uint32_t buffer(uint32_t span) const { return base + span % BUFFERS * BYTES; }

    METHOD void fetch(const uint8_t *operand, uint32_t span) const {
        uint32_t line = threadIdx.x / 16, piece = threadIdx.x % 16;
        uint32_t to =
            buffer(span) + piece / 8 * PANEL_BYTES + line * LINE_BYTES + (piece % 8 ^ line % 8) * 16;
#pragma unroll
        for (int i = 0; i < COPIES; i++)
            copy_async(to + i * (GEMM_THREADS / 16 * LINE_BYTES),
                       (const uint4 *)operand + (from[i] + 16 * span));
        commit_copies();
    }
};

template <typename F> DEVICE void load_span(Span<F> &weights, const uint8_t *tile, uint32_t span) {
    weights.load(tile + span / 2 * Span<F>::UNIT_BYTES, span % 2);
}

template <typename F, int TOKENS>
DEVICE void multiply(const uint8_t *tile, const uint8_t *operand, uint32_t spans,
                     const Inputs<TOKENS, 2> &inputs, float (&sums)[TOKENS / 8][4]) {
    uint32_t lane = lane_id();
    Span<F> weights;
    load_span(weights, tile, 0);
    for (uint32_t span = 0; span < spans; span++) {
        await_copies<0>();
        __syncthreads();
        if (span + 1 < spans) inputs.fetch(operand, span + 1);
        weights.decode_scales(span % 2);
#pragma unroll
        for (int j = 0; j < 8; j += 2) {
            uint4 even = weights.fragment(j), odd = weights.fragment(j + 1);
            if (j == 6 && span + 1 < spans) load_span(weights, tile, span + 1);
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

/* While the tensor cores work on one panel, the warp expands its weights for the next. */
template <typename F, int TOKENS>
DEVICE void multiply(const uint8_t *tile, const uint8_t *operand, uint32_t spans,
                     const Inputs<TOKENS, 3> &inputs, float (&sums)[TOKENS / 8][4]) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    Span<F> weights;
    load_span(weights, tile, 0);
    pin(sums);
#pragma unroll 1
    for (uint32_t span = 0; span < spans; span++) {
#pragma unroll
        for (int panel = 0; panel < 2; panel++) {
            if (panel == 0) weights.decode_scales(span % 2);
            uint4 a[4];
#pragma unroll
            for (int j = 0; j < 4; j++) pin(a[j] = weights.fragment(4 * panel + j));
            if (panel == 0) {
                await_copies<0>();
                warpgroup_publish();
                __syncthreads();
            }
            uint64_t b = warpgroup_descriptor(inputs.buffer(span) + panel * inputs.PANEL_BYTES);
            warpgroup_begin();
#pragma unroll
            for (int j = 0; j < 4; j++) warpgroup_mma(sums, a[j], b + 2 * j);
            warpgroup_commit();
            if (panel == 0 && span + 1 < spans) inputs.fetch(operand, span + 1);
            if (panel == 1 && span + 1 < spans) load_span(weights, tile, span + 1);
            warpgroup_await<1>();
        }
    }
    warpgroup_await<0>();
    pin(sums);
#endif
}

/* The grid is the runs of input rows by the runs of tiles. Short runs repeat their last member. */
template <typename F, int TOKENS, bool WARPGROUPS>
static __global__ void __launch_bounds__(GEMM_THREADS,
                                         TOKENS == NARROW_TOKENS && F::BITS < 8 && !WARPGROUPS ? 2 : 1)
    gemm(ARGUMENT Gemm op) {
    extern __shared__ uint4 dynamic[];
    __shared__ uint32_t out_rows[TOKENS];
    __shared__ float row_scales[TOKENS];
    await_inputs();

    const uint8_t *weights = op.weights + op.matrix.offset;
    Rows run = {op.rows.first + blockIdx.x * TOKENS, min(op.rows.count - blockIdx.x * TOKENS, TOKENS)};
    if (op.groups) {
        ExpertGroup group = op.groups[blockIdx.x];
        if (group.entries.count == 0 || op.table[group.expert] == NO_SLOT) return;
        weights += op.table[group.expert];
        run = group.entries;
    }
    uint32_t units = op.matrix.units, stride = op.stride;
    auto out_row = [&](uint32_t i) {
        uint32_t at = run.first + min(i, run.count - 1);
        return op.groups ? op.order[at] : at;
    };
    auto in_row = [&](uint32_t i) { return op.groups ? out_row(i) / op.entries_per_row : out_row(i); };

    Inputs<TOKENS, buffer_count(WARPGROUPS)> inputs;
    inputs.base = parts_of(shared_address(dynamic), SWIZZLE_BYTES) * SWIZZLE_BYTES;
#pragma unroll
    for (int i = 0; i < inputs.COPIES; i++)
        inputs.from[i] = in_row((i * GEMM_THREADS + threadIdx.x) / 16) * (stride / 16) + threadIdx.x % 16;
    inputs.fetch(op.operand, 0);
    if (threadIdx.x < TOKENS) {
        out_rows[threadIdx.x] = out_row(threadIdx.x);
        row_scales[threadIdx.x] =
            load_as<UnitScale>(op.operand + (size_t)in_row(threadIdx.x) * stride + units * UNIT_OPERAND_BYTES)
                .scale;
    }

    uint32_t tile = blockIdx.y * GEMM_WARPS + warp_id();
    float sums[TOKENS / 8][4] = {};
    multiply<F>(weights +
                    (size_t)min(tile, op.matrix.tiles - 1) * op.matrix.planes * units * Span<F>::UNIT_BYTES,
                op.operand, parts_of(op.matrix.inputs, SPAN_WIDTH), inputs, sums);

    /* The sums pass through shared memory, so that a warp finishes consecutive outputs of one row. */
    enum { COLUMNS = GEMM_WARPS * TILE_ROWS, PITCH = COLUMNS + 4, PASS_ROWS = TOKENS / 4 };
    float *passed = (float *)dynamic;
#pragma unroll
    for (int pass = 0; pass < 4; pass++) {
        __syncthreads();
#pragma unroll
        for (int i = 0; i < PASS_ROWS / 2; i++)
            passed[(i / 4 * 8 + lane_id() % 4 * 2 + i % 2) * PITCH + threadIdx.x / WARP * TILE_ROWS +
                   i / 2 % 2 * 8 + lane_id() / 4] = sums[pass * PASS_ROWS / 8 + i / 4][i % 4];
        __syncthreads();
        enum { BATCH = 4, ROW_STEP = GEMM_THREADS / COLUMNS };
        uint32_t own = threadIdx.x % COLUMNS, column = blockIdx.y * COLUMNS + own;
        if (column >= op.sink.width) continue;
#pragma unroll 1
        for (uint32_t first = threadIdx.x / COLUMNS; first < PASS_ROWS; first += BATCH * ROW_STEP) {
            SinkTerms terms[BATCH];
#pragma unroll
            for (int i = 0; i < BATCH; i++) {
                uint32_t token = pass * PASS_ROWS + first + i * ROW_STEP;
                if (token < run.count) terms[i] = read_terms(op.sink, out_rows[token], column);
            }
#pragma unroll
            for (int i = 0; i < BATCH; i++) {
                uint32_t line = first + i * ROW_STEP, token = pass * PASS_ROWS + line;
                if (token < run.count)
                    write_sink(op.sink, out_rows[token], column,
                               passed[line * PITCH + own] * row_scales[token], terms[i], op.sink.gate);
            }
        }
    }
}

template <typename F, int TOKENS, bool WARPGROUPS> static void launch_variant(Gpu *gpu, const Gemm *op) {
    dim3 grid(op->groups ? op->group_count : parts_of(op->rows.count, TOKENS),
              parts_of(op->matrix.tiles, GEMM_WARPS));
    size_t shared_bytes = buffer_count(WARPGROUPS) * 2 * TOKENS * LINE_BYTES + SWIZZLE_BYTES;
    launch<gemm<F, TOKENS, WARPGROUPS>>(gpu, grid, GEMM_THREADS, shared_bytes, *op);
}

void launch_gemm(Gpu *gpu, const Gemm *op) {
    mark_used(gpu, op->tokens == NARROW_TOKENS ? KERNEL_GEMM_NARROW : KERNEL_GEMM_WIDE, op->matrix.format);
    with_format<true>(op->matrix.format, [&](auto format) {
        typedef decltype(format) F;
        if (op->tokens == NARROW_TOKENS)
            launch_variant<F, NARROW_TOKENS, false>(gpu, op);
        else if (gpu->warpgroups)
            launch_variant<F, WIDE_TOKENS, true>(gpu, op);
        else
            launch_variant<F, WIDE_TOKENS, false>(gpu, op);
    });
}

void launch_gated_gemm(Gpu *gpu, Gemm up, const Packed &gate) {
    Gemm first = up;
    first.matrix = gate;
    first.sink = {up.sink.out};
    first.sink.width = up.sink.width;
    launch_gemm(gpu, &first);
    up.sink.gate = up.sink.out;
    up.sink.gate_width = up.sink.width;
    launch_gemm(gpu, &up);
}

void launch_product_prefill(Gpu *gpu, const Product *op, Rows rows) {
    launch_stage_prefill(gpu, &op->source, rows);
    for (uint32_t i = 0; i < op->segment_count; i++) {
        const Segment &segment = op->segments[i];
        uint32_t wide_blocks = parts_of(rows.count, WIDE_TOKENS) * parts_of(segment.matrix.tiles, GEMM_WARPS);
        bool narrow = rows.count <= NARROW_TOKENS || wide_blocks * 3 <= gpu->processors;
        Gemm gemm = {op->weights, segment.matrix, op->source.operand, op->source.stride, segment.sink};
        gemm.tokens = narrow ? NARROW_TOKENS : WIDE_TOKENS, gemm.rows = rows;
        if (segment.gate.outputs)
            launch_gated_gemm(gpu, gemm, segment.gate);
        else
            launch_gemm(gpu, &gemm);
    }
}
