/* The gated delta rule for prefill, CHUNK rows at a time on tensor cores.
 *
 * Let S be the state before a chunk, g[i] the product of the decays through its row i, and u[i] the vector
 * that row i adds along its key. Then, with sums over j < i and j <= i, u[i] = beta[i] (v[i] - g[i] S k[i] -
 * sum of g[i] / g[j] (k[i] . k[j]) u[j]) out[i] = g[i] S q[i] + sum of g[i] / g[j] (q[i] . k[j]) u[j] The
 * first is a triangular system whose matrix does not involve S. So one kernel prepares the rows, a second
 * inverts every chunk's matrix, and only the third, which carries S, is sequential.
 *
 * Operands are TF32, which has the range of a float. */
#include "device/cuda/kernels/recurrent.cuh"

enum { CHUNK = 16, TILE_CHUNKS = QUERY_TILE_ROWS / CHUNK };

/* A prepared row is each K head's q and k, normalised and padded, and then every v. */
SHARED_WITH_HOST uint32_t prepared_values(const DeltaOp &op) {
    return op.k_heads * 2 * KEY_WIDTH;
}

SHARED_WITH_HOST uint32_t prepared_floats(const DeltaOp &op) {
    return prepared_values(op) + op.v_heads * op.value_width;
}

/* One V head's coefficients for a chunk. Rows beyond the sequence's end change nothing. */
struct Chunk {
    float solve[CHUNK][CHUNK]; /* u[i] = sum of solve[i][j] (v[j] - g[j] S k[j]) */
    float mix[CHUNK][CHUNK];   /* what u[j] adds to out[i] */
    float since_start[CHUNK];  /* g[i] */
    float until_end[CHUNK];    /* g[CHUNK - 1] / g[i] */
};

uint64_t delta_prepared_bytes(const DeltaOp *op, uint32_t rows) {
    return delta_is_fast(op) ? (uint64_t)rows * prepared_floats(*op) * sizeof(float) : 0;
}

uint64_t delta_chunks_bytes(const DeltaOp *op, uint32_t rows, uint32_t sequences) {
    return delta_is_fast(op)
               ? (uint64_t)(rows / QUERY_TILE_ROWS + sequences) * TILE_CHUNKS * op->v_heads * sizeof(Chunk)
               : 0;
}

/* Tensor cores ignore a float's low 13 bits, so this makes them round instead. */
DEVICE float to_tf32(float x) {
    return isfinite(x) ? __uint_as_float((__float_as_uint(x) + 0x1000) & ~0x1FFFu) : x;
}

/* c[16][8] += a[16][8] b[8][8], where `a` is laid out as c is. The lane's b is rows 2 t and 2 t + 1 of column
 * g. */
DEVICE void mma_tf32(float c[4], const float a[4], float2 b) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(__float_as_uint(a[0])), "r"(__float_as_uint(a[2])), "r"(__float_as_uint(a[1])),
          "r"(__float_as_uint(a[3])), "r"(__float_as_uint(b.x)), "r"(__float_as_uint(b.y)));
}

enum { PREPARE_WARPS = 8 };

/* A block fills the same KEY_WIDTH floats of a tile's prepared rows. */
static __global__ void __launch_bounds__(PREPARE_WARPS *WARP)
    delta_prepare(ARGUMENT Delta delta, ARGUMENT Batch batch) {
    const DeltaOp &op = delta.op;
    Rows tile = batch.query_tiles[blockIdx.y];
    BatchSequence sequence = batch.sequences[batch.rows[tile.first].sequence];
    uint32_t run = blockIdx.x, own = lane_id() * 4, at = run * KEY_WIDTH + own;
    bool values = at >= prepared_values(op), live = values ? at < prepared_floats(op) : own < op.key_width;
    uint32_t channel = values ? first_value_channel(op, 0) + at - prepared_values(op)
                              : (run % 2 * op.k_heads + run / 2) * op.key_width + own;
    await_inputs();
    for (uint32_t row = tile.first + warp_id(); row < tile.first + tile.count; row += PREPARE_WARPS) {
        float4 y =
            live ? conv_output<float4>(delta.conv, sequence, row - sequence.rows.first, channel) : float4{};
        if (!values) {
            float squares = lanes_sum(y.x * y.x + y.y * y.y + y.z * y.z + y.w * y.w);
            y = y * (run % 2 ? key_factor(op, squares) : query_factor(op, squares));
            y = {to_tf32(y.x), to_tf32(y.y), to_tf32(y.z), to_tf32(y.w)};
        }
        if (live || !values) *(float4 *)(delta.prepared + (size_t)row * prepared_floats(op) + at) = y;
        if (live && row == sequence.rows.first) save_history<float4>(delta.conv, sequence, channel);
    }
}

/* The grid is the V heads by the tiles. A warp takes one chunk. */
static __global__ void __launch_bounds__(TILE_CHUNKS *WARP)
    delta_solve(ARGUMENT Delta delta, ARGUMENT Batch batch) {
    __shared__ float systems[TILE_CHUNKS][CHUNK][CHUNK];
    const DeltaOp &op = delta.op;
    Rows tile = batch.query_tiles[blockIdx.y];
    uint32_t head = blockIdx.x, warp = warp_id(), lane = lane_id(), g = lane / 4, t = lane % 4;
    size_t first = tile.first + warp * CHUNK;
    int rows = (int)tile.count - (int)warp * CHUNK;
    Chunk &chunk = ((Chunk *)delta.chunks)[((size_t)blockIdx.y * TILE_CHUNKS + warp) * op.v_heads + head];
    await_inputs();
    if (rows <= 0) return;

    /* A decay below e^-60 is as good as 0, and would cost the differences below their precision. */
    Gates gates = (int)lane < min(rows, CHUNK) ? find_gates(delta, first + lane, head) : Gates{};
    float log_g = gates.log_decay < -60 ? -60 : gates.log_decay;
    for (uint32_t step = 1; step < CHUNK; step *= 2) {
        float below = __shfl_up_sync(ALL_LANES, log_g, step);
        if (lane >= step) log_g += below;
    }
    float log_last = __shfl_sync(ALL_LANES, log_g, CHUNK - 1);
    if (lane < CHUNK) chunk.since_start[lane] = expf(log_g), chunk.until_end[lane] = expf(log_last - log_g);

    float kk[2][4] = {}, qk[2][4] = {};
    const float *from =
        delta.prepared + (first + g) * prepared_floats(op) + k_head_of(op, head) * 2 * KEY_WIDTH + 4 * t;
#pragma unroll 4
    for (int column = 0; column < KEY_WIDTH; column += 16) {
        float4 q[2] = {}, k[2] = {};
#pragma unroll
        for (int r = 0; r < 2; r++) {
            const float *row = from + 8 * r * prepared_floats(op) + column;
            if ((int)g + 8 * r < rows) q[r] = load_as<float4>(row), k[r] = load_as<float4>(row + KEY_WIDTH);
        }
        float keys[2][4] = {{k[0].x, k[0].y, k[1].x, k[1].y}, {k[0].z, k[0].w, k[1].z, k[1].w}};
        float queries[2][4] = {{q[0].x, q[0].y, q[1].x, q[1].y}, {q[0].z, q[0].w, q[1].z, q[1].w}};
#pragma unroll
        for (int i = 0; i < 4; i++) {
            float2 b = {keys[i / 2][i % 2 * 2], keys[i / 2][i % 2 * 2 + 1]};
            mma_tf32(kk[i % 2], keys[i / 2], b);
            mma_tf32(qk[i % 2], queries[i / 2], b);
        }
    }
#pragma unroll
    for (int c = 0; c < 8; c++) {
        uint32_t i = g + c / 2 % 2 * 8, j = c / 4 * 8 + 2 * t + c % 2;
        float ratio = expf(__shfl_sync(ALL_LANES, log_g, i) - __shfl_sync(ALL_LANES, log_g, j));
        systems[warp][i][j] = __shfl_sync(ALL_LANES, gates.beta, i) * ratio * kk[c / 4][c % 4];
        chunk.mix[i][j] = j <= i ? to_tf32(ratio * qk[c / 4][c % 4]) : 0;
    }
    __syncwarp();

    /* Forward substitution, with a lane for each column. */
    if (lane >= CHUNK) return;
    float column[CHUNK];
#pragma unroll
    for (int i = 0; i < CHUNK; i++) {
        column[i] = i == lane ? gates.beta : 0;
#pragma unroll
        for (int j = 0; j < i; j++) column[i] = fmaf(-systems[warp][i][j], column[j], column[i]);
        chunk.solve[i][lane] = to_tf32(column[i]);
    }
}

enum {
    SCAN_WARPS = 4,
    SCAN_THREADS = SCAN_WARPS * WARP,
    WARP_VALUES = 16,
    SCAN_VALUES = SCAN_WARPS * WARP_VALUES,
    SCAN_BUFFERS = 4
};

/* The padding spreads the rows of an operand over the banks. */
struct ScanBuffer {
    float qk[CHUNK][2 * KEY_WIDTH + 8];
    float v[CHUNK][SCAN_VALUES + 4];
    Chunk chunk;
};

/* Starts the copy of a sequence's chunk. Rows and values that do not exist become zeros. */
DEVICE void fetch_chunk(const Delta &delta, const BatchSequence &sequence, uint32_t index, ScanBuffer &to) {
    const DeltaOp &op = delta.op;
    uint32_t head = blockIdx.x, stride = prepared_floats(op);
    int rows = (int)sequence.rows.count - (int)index * CHUNK;
    if (rows > 0) {
        const float *first = delta.prepared + (size_t)(sequence.rows.first + index * CHUNK) * stride;
        auto fetch_rows = [&](float *lines, uint32_t pitch, uint32_t width, uint32_t from,
                              uint32_t live_width) {
            uint32_t column = threadIdx.x * 4 % width;
#pragma unroll
            for (uint32_t i = 0; i < CHUNK; i += SCAN_THREADS * 4 / width) {
                uint32_t row = i + threadIdx.x * 4 / width;
                bool valid = (int)row < rows && column < live_width;
                copy_async_or_zero(shared_address(lines + row * pitch + column),
                                   first + (valid ? row * stride + from + column : 0), valid);
            }
        };
        uint32_t first_value = blockIdx.y * SCAN_VALUES;
        fetch_rows(to.qk[0], COUNT_OF(to.qk[0]), 2 * KEY_WIDTH, k_head_of(op, head) * 2 * KEY_WIDTH,
                   2 * KEY_WIDTH);
        fetch_rows(to.v[0], COUNT_OF(to.v[0]), SCAN_VALUES,
                   prepared_values(op) + head * op.value_width + first_value, op.value_width - first_value);
        const Chunk *chunk = (const Chunk *)delta.chunks +
                             ((size_t)sequence.first_tile * TILE_CHUNKS + index) * op.v_heads + head;
        for (uint32_t i = threadIdx.x; i < sizeof(Chunk) / 16; i += SCAN_THREADS)
            copy_async(shared_address((uint4 *)&to.chunk + i), (const uint4 *)chunk + i);
    }
    commit_copies();
}

/* out += a matrix^T, for [16 values][CHUNK] arrays. The matrix is zero above its diagonal. */
DEVICE void multiply_triangle(float out[2][4], const float a[2][4], const float matrix[CHUNK][CHUNK]) {
#pragma unroll
    for (int n = 0; n < 2; n++) {
#pragma unroll
        for (int k = 0; k <= n; k++)
            mma_tf32(out[n], a[k],
                     load_as<float2>(&matrix[8 * n + lane_id() / 4][8 * k + lane_id() % 4 * 2]));
    }
}

/* Takes the warp's 16 rows of S through a chunk. `out` is [value][row of the chunk], as are the arrays
 * within. */
DEVICE void advance_state(float state[KEY_WIDTH / 8][4], const ScanBuffer &in, uint32_t first_value,
                          float out[2][4]) {
    uint32_t g = lane_id() / 4, t = lane_id() % 4;
    float products[2][2][4] = {}; /* S q and S k */
#pragma unroll
    for (int k = 0; k < KEY_WIDTH / 8; k++) {
#pragma unroll
        for (int i = 0; i < 4; i++)
            mma_tf32(products[i / 2][i % 2], state[k],
                     load_as<float2>(&in.qk[i % 2 * 8 + g][i / 2 * KEY_WIDTH + 8 * k + 2 * t]));
    }
    float residual[2][4], u[2][4] = {};
#pragma unroll
    for (int c = 0; c < 8; c++) {
        uint32_t row = c / 4 * 8 + 2 * t + c % 2;
        float decay = in.chunk.since_start[row];
        out[c / 4][c % 4] = decay * products[0][c / 4][c % 4];
        residual[c / 4][c % 4] =
            fmaf(-decay, products[1][c / 4][c % 4], in.v[row][first_value + g + c / 2 % 2 * 8]);
    }
    multiply_triangle(u, residual, in.chunk.solve);
    multiply_triangle(out, u, in.chunk.mix);
#pragma unroll
    for (int c = 0; c < 8; c++) u[c / 4][c % 4] *= in.chunk.until_end[c / 4 * 8 + 2 * t + c % 2];
    float decay = in.chunk.since_start[CHUNK - 1];
#pragma unroll
    for (int n = 0; n < KEY_WIDTH / 8; n++) {
#pragma unroll
        for (int c = 0; c < 4; c++) state[n][c] *= decay;
#pragma unroll
        for (int k = 0; k < 2; k++) {
            uint32_t row = 8 * k + 2 * t, column = KEY_WIDTH + 8 * n + g;
            mma_tf32(state[n], u[k], {in.qk[row][column], in.qk[row + 1][column]});
        }
    }
}

/* The grid is the V heads, by runs of values, by the prefill sequences. */
static __global__ void __launch_bounds__(SCAN_THREADS)
    delta_scan(ARGUMENT Delta delta, ARGUMENT Batch batch) {
    extern __shared__ uint4 dynamic[];
    ScanBuffer *buffers = (ScanBuffer *)dynamic;
    const DeltaOp &op = delta.op;
    BatchSequence sequence = batch.sequences[batch.sequence_split.decode + blockIdx.z];
    uint32_t head = blockIdx.x, first_value = warp_id() * WARP_VALUES, t = lane_id() % 4;
    uint32_t value = blockIdx.y * SCAN_VALUES + first_value + lane_id() / 4;
    float state[KEY_WIDTH / 8][4] = {};
    auto for_each_pair = [&](auto use) {
#pragma unroll
        for (int i = 0; i < KEY_WIDTH / 4; i++)
            if (value + i % 2 * 8 < op.value_width && i / 2 * 8 + 2 * t < op.key_width)
                use(state[i / 2] + i % 2 * 2,
                    (float2 *)(state_row(delta, sequence, head, value + i % 2 * 8) + i / 2 * 8 + 2 * t));
    };
    await_inputs();
    if (sequence.index)
        for_each_pair([](float *pair, float2 *stored) { pair[0] = stored->x, pair[1] = stored->y; });

#pragma unroll 1
    for (int index = 1 - SCAN_BUFFERS; index * CHUNK < (int)sequence.rows.count; index++) {
        await_copies<SCAN_BUFFERS - 2>();
        __syncthreads();
        uint32_t ahead = index + SCAN_BUFFERS - 1;
        fetch_chunk(delta, sequence, ahead, buffers[ahead % SCAN_BUFFERS]);
        if (index < 0) continue;
        float out[2][4];
        advance_state(state, buffers[index % SCAN_BUFFERS], first_value, out);
        uint32_t width = op.v_heads * op.value_width, first = index * CHUNK + 2 * t;
        float *to = delta.out + (size_t)(sequence.rows.first + first) * width + head * op.value_width + value;
#pragma unroll
        for (int c = 0; c < 8; c++) {
            uint32_t row = c / 4 * 8 + c % 2, column = c / 2 % 2 * 8;
            if (first + row < sequence.rows.count && value + column < op.value_width)
                to[row * width + column] = out[c / 4][c % 4];
        }
    }
    for_each_pair([](float *pair, float2 *stored) { *stored = {pair[0], pair[1]}; });
}

void launch_delta_prefill(Gpu *gpu, const Delta *delta, const Batch *batch) {
    const DeltaOp &op = delta->op;
    uint32_t tiles = batch->query_tile_count,
             sequences = batch->sequence_split.total - batch->sequence_split.decode;
    mark_used(gpu, KERNEL_DELTA_PREFILL);
    launch<delta_prepare>(gpu, dim3(parts_of(prepared_floats(op), KEY_WIDTH), tiles), PREPARE_WARPS * WARP, 0,
                          *delta, *batch);
    launch<delta_solve>(gpu, dim3(op.v_heads, tiles), TILE_CHUNKS * WARP, 0, *delta, *batch);
    launch<delta_scan>(gpu, dim3(op.v_heads, parts_of(op.value_width, SCAN_VALUES), sequences), SCAN_THREADS,
                       SCAN_BUFFERS * sizeof(ScanBuffer), *delta, *batch);
}
