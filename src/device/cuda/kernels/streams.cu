/* The ops between several residual streams. */
#include "device/cuda/kernels/common.cuh"

enum { MIX_THREADS = 128, LIKENESS_THREADS = 256 };

/* A thread has one place in every run. The grid is the rows, by those places. */
static __global__ void __launch_bounds__(MIX_THREADS) mix(ARGUMENT Mix mix) {
    __shared__ float weights[MOST_STREAMS * MOST_STREAMS];
    const MixOp &op = mix.op;
    size_t row = blockIdx.x, count = op.from * op.to, at = blockIdx.y * MIX_THREADS + threadIdx.x;
    bool live = at < mix.run;
    float x[MOST_STREAMS], gates[MOST_STREAMS], added[MOST_STREAMS];
    await_inputs();
    float weight = mix.weights && threadIdx.x < count ? mix.weights[row * count + threadIdx.x] : 1;
#pragma unroll
    for (size_t i = 0; i < MOST_STREAMS; i++) {
        size_t from = (row * op.from + i) * mix.run + at;
        x[i] = live && i < op.from ? mix.x[from] : 0;
        gates[i] = live && i < op.from && mix.gate ? mix.gate[from] : 0;
        added[i] = live && i < op.to && mix.add ? mix.add[(row * op.to + i) * mix.run + at] : 0;
    }
    if (threadIdx.x < count) weights[threadIdx.x] = activate_any(weight, mix.weight_activation);
#pragma unroll
    for (uint32_t i = 0; i < MOST_STREAMS; i++)
        if (mix.gate && i < op.from) x[i] *= activate_usual(gates[i], mix.gate_activation);
    __syncthreads();
#pragma unroll
    for (uint32_t j = 0; j < MOST_STREAMS; j++) {
        if (!live || j >= op.to) return;
        float sum = 0;
#pragma unroll
        for (uint32_t i = 0; i < MOST_STREAMS; i++)
            if (i < op.from) sum = fmaf(x[i], weights[i * op.to + j], sum);
        mix.out[(row * op.to + j) * mix.run + at] = sum * op.factor + added[j];
    }
}

void launch_mix(Gpu *gpu, const Mix *op, uint32_t rows) {
    mark_used(gpu, KERNEL_MIX);
    launch<mix>(gpu, dim3(rows, parts_of(op->run, MIX_THREADS)), MIX_THREADS, 0, *op);
}

/* A warp takes a matrix. Lane 4 r + t has columns t and t + 4 of row r. */
static __global__ void sinkhorn(ARGUMENT Rowwise rowwise) {
    enum { ROW_LANES = WARP / MOST_STREAMS };
    static_assert(2 * ROW_LANES == MOST_STREAMS, "a lane has two columns");
    const SinkhornOp &op = rowwise.sinkhorn;
    uint32_t row = lane_id() / ROW_LANES, column = lane_id() % ROW_LANES;
    size_t at = ((size_t)blockIdx.x * op.size + row) * op.size + column;
    bool live[2];
    float x[2];
    await_inputs();
    for (int i = 0; i < 2; i++) {
        live[i] = row < op.size && column + i * ROW_LANES < op.size;
        x[i] = live[i] ? rowwise.in[0][at + i * ROW_LANES] : -INFINITY;
    }
    float top = lanes_max(fmaxf(x[0], x[1]), ROW_LANES);
    for (int i = 0; i < 2; i++) x[i] = expf(x[i] - top);
    float total = lanes_sum(x[0] + x[1], ROW_LANES);
    for (int i = 0; i < 2; i++) x[i] = live[i] ? x[i] / total + op.epsilon : 0;
    for (uint32_t round = 0; round < op.rounds; round++) {
        total = lanes_sum(x[0] + x[1], ROW_LANES) + op.epsilon;
        for (int i = 0; i < 2; i++) {
            if (round && live[i]) x[i] = __fdividef(x[i], total);
            float sum = x[i];
            for (int step = ROW_LANES; step < WARP; step *= 2) sum += __shfl_xor_sync(ALL_LANES, sum, step);
            if (live[i]) x[i] = __fdividef(x[i], sum + op.epsilon);
        }
    }
    for (int i = 0; i < 2; i++)
        if (live[i]) rowwise.out[at + i * ROW_LANES] = x[i];
}

void launch_sinkhorn(Gpu *gpu, const Rowwise *op, uint32_t rows) {
    mark_used(gpu, KERNEL_SINKHORN);
    launch<sinkhorn>(gpu, rows, WARP, 0, *op);
}

/* A block takes one run. */
static __global__ void likeness(ARGUMENT Rowwise op) {
    __shared__ float sums[WARP];
    size_t run = op.in_width[0] / op.width, first = blockIdx.x * run;
    float dot = 0;
    await_inputs();
#pragma unroll 4
    for (size_t i = first + threadIdx.x; i < first + run; i += LIKENESS_THREADS)
        dot = fmaf(op.in[0][i], op.in[1][i], dot);
    dot = block_sum(dot, sums) * rsqrtf((float)run);
    if (threadIdx.x == 0) op.out[blockIdx.x] = sigmoid(copysignf(sqrtf(fabsf(dot)), dot));
}

void launch_likeness(Gpu *gpu, const Rowwise *op, uint32_t rows) {
    mark_used(gpu, KERNEL_LIKENESS);
    launch<likeness>(gpu, rows * op->width, LIKENESS_THREADS, 0, *op);
}
