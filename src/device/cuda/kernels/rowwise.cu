/* The small ops on their own, for where no larger kernel takes them in. */
#include "device/cuda/kernels/rope.cuh"
#include "device/cuda/kernels/sink.cuh"

enum { THREADS = 256 };

/* A block takes one group. */
static __global__ void norm_groups(ARGUMENT Norm norm) {
    __shared__ float sums[2][WARP];
    const NormOp &op = norm.op;
    uint32_t groups = norm.sink.width / op.group, row = blockIdx.x / groups,
             first = blockIdx.x % groups * op.group;
    const float *x = norm.x + (size_t)blockIdx.x * op.group;
    for (uint32_t i = threadIdx.x * 8; blockIdx.x == 0 && i < op.group; i += blockDim.x * 8)
        prefetch(op.weight + i);
    await_inputs();
    float mean = 0, squares = 0;
    if (op.centred) {
        for (uint32_t i = threadIdx.x; i < op.group; i += blockDim.x) mean += x[i];
        mean = block_sum(mean, sums[0]) / (float)op.group;
    }
#pragma unroll 4
    for (uint32_t i = threadIdx.x; i < op.group; i += blockDim.x)
        squares = fmaf(x[i] - mean, x[i] - mean, squares);
    float factor = norm_factor(block_sum(squares, sums[1]), op);
#pragma unroll 4
    for (uint32_t i = threadIdx.x; i < op.group; i += blockDim.x) {
        float y = (x[i] - mean) * factor * op.weight[i] + (op.bias ? op.bias[i] : 0);
        write_sink(norm.sink, row, first + i, y, read_terms(norm.sink, row, first + i), false);
    }
}

void launch_norm(Gpu *gpu, const Norm *norm, uint32_t rows) {
    uint32_t warps = MIN(parts_of(norm->op.group, 4 * WARP), WARP);
    mark_used(gpu, KERNEL_NORM);
    launch<norm_groups>(gpu, rows * (norm->sink.width / norm->op.group), warps * WARP, 0, *norm);
}

/* A block takes one run. */
static __global__ void hadamard(ARGUMENT Rowwise op) {
    const HadamardOp &h = op.hadamard;
    float *run = (float *)dynamic_shared();
    uint32_t runs = op.width / h.block, first = blockIdx.x % runs * h.block;
    size_t row_start = (size_t)(blockIdx.x / runs) * op.width;
    await_inputs();
    for (uint32_t i = threadIdx.x, at = first + i; i < h.block; i += blockDim.x, at += blockDim.x)
        run[i] = op.in[0][row_start + (h.order ? h.order[at] : at)] * (h.signs ? h.signs[at] : 1);
    transform_runs(run, h.block, h.block);
    for (uint32_t i = threadIdx.x; i < h.block; i += blockDim.x)
        op.out[row_start + first + i] = run[i] * rsqrtf((float)h.block);
}

DEVICE float joined(const Rowwise &op, size_t row, uint32_t column) {
    uint32_t first = op.in_width[0] / op.join.parts, second = op.in_width[1] / op.join.parts;
    size_t part = row * op.join.parts + column / (first + second), i = column % (first + second);
    return i < first ? op.in[0][part * first + i] : op.in[1][part * second + i - first];
}

DEVICE float blended(const Rowwise &op, const Batch &batch, size_t row, uint32_t column) {
    uint32_t groups = op.in_width[1] / op.blend.taps;
    Rows own = batch.sequences[batch.rows[row].sequence].rows;
    float sum = 0;
    for (uint32_t t = 0; t < op.blend.taps; t++) {
        size_t from = row + op.blend.ahead - t;
        if (from - own.first >= own.count) continue;
        float change =
            groups ? op.in[1][row * op.in_width[1] + t * groups + column / (op.width / groups)] : 0;
        sum = fmaf(op.blend.weight[t * op.width + column] + change, op.in[0][from * op.width + column], sum);
    }
    return sum;
}

DEVICE float element(const Rowwise &op, const Batch &batch, size_t row, uint32_t column) {
    const float *x = op.in[0] + row * op.in_width[0], *y = op.in[1] + row * op.in_width[1];
    switch (op.kind) {
    case OP_ADD: return x[column] + y[column];
    case OP_GATE: return x[column] * activate_any(y[op.in_width[1] == 1 ? 0 : column], op.activation);
    case OP_ACTIVATE: return activate_any(x[column], op.activation);
    case OP_SCALE:
        return x[column] * op.scale.factor * (op.scale.weight ? op.scale.weight[column] : 1) +
               (op.scale.bias ? op.scale.bias[column] : 0);
    case OP_CLAMP: return fminf(fmaxf(x[column], op.clamp.low), op.clamp.high);
    case OP_SLICE: return x[op.slice.first + column];
    case OP_BLEND: return blended(op, batch, row, column);
    case OP_JOIN: return joined(op, row, column);
    case OP_ROPE: {
        uint32_t i = column % op.rope.head_width;
        return rotated(op.rope, batch.rows[row].position, i, [&](uint32_t j) { return x[column - i + j]; });
    }
    default: return op.in[0][(size_t)batch.selected[row] * op.in_width[0] + column];
    }
}

/* A thread has EACH outputs, whose loads overlap. */
template <int EACH> static __global__ void elementwise(ARGUMENT Rowwise op, ARGUMENT Batch batch) {
    size_t row = blockIdx.x;
    uint32_t first = blockIdx.y * THREADS * EACH + threadIdx.x;
    float results[EACH];
    await_inputs();
#pragma unroll
    for (int i = 0; i < EACH; i++)
        results[i] = element(op, batch, row, min(first + i * THREADS, op.width - 1));
#pragma unroll
    for (int i = 0; i < EACH; i++)
        if (first + i * THREADS < op.width) op.out[row * op.width + first + i * THREADS] = results[i];
}

void launch_rowwise(Gpu *gpu, const Rowwise *op, const Batch *batch, uint32_t rows) {
    mark_used(gpu, op->kind == OP_HADAMARD ? KERNEL_HADAMARD : KERNEL_ELEMENTWISE);
    if (op->kind == OP_HADAMARD) {
        uint32_t block = op->hadamard.block;
        launch<hadamard>(gpu, rows * (op->width / block), MIN(MAX(block / 2, WARP), 2 * THREADS),
                         block * sizeof(float), *op);
    } else if (rows > DECODE_TILE) {
        launch<elementwise<4>>(gpu, dim3(rows, parts_of(op->width, 4 * THREADS)), THREADS, 0, *op, *batch);
    } else {
        launch<elementwise<1>>(gpu, dim3(rows, parts_of(op->width, THREADS)), THREADS, 0, *op, *batch);
    }
}
