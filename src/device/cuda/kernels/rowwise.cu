/* The small ops on their own, for where no larger kernel takes them in. */
#include "device/cuda/kernels/rope.cuh"
#include "device/cuda/kernels/sink.cuh"

enum { THREADS = 256 };

enum { NORM_HELD = 4 };

/* What turns a normed value into its output, but for the sink. */
struct NormTerms {
    float weight, bias, scale;
};

DEVICE NormTerms norm_terms(const Norm &norm, uint32_t first, uint32_t i) {
    return {norm.op.weight[i], norm.op.bias ? norm.op.bias[i] : 0, norm.scales ? norm.scales[first + i] : 1};
}

/* A block takes one group. The time goes in waiting for loads, so a thread holds its first values and all
 * that they meet, and has the weights before the values exist. */
static __global__ void __launch_bounds__(WARP *WARP) norm_groups(ARGUMENT Norm norm) {
    __shared__ float sums[2][WARP];
    const NormOp &op = norm.op;
    uint32_t groups = norm.sink.width / op.group, row = blockIdx.x / groups,
             first = blockIdx.x % groups * op.group;
    const float *x = norm.x + (size_t)blockIdx.x * op.group;
    float held[NORM_HELD], mean = 0, squares = 0;
    NormTerms terms[NORM_HELD];
    SinkTerms<float> sunk[NORM_HELD];
    auto each_held = [&](auto use) {
#pragma unroll
        for (uint32_t k = 0, i = threadIdx.x; k < NORM_HELD; k++, i += blockDim.x)
            if (i < op.group) use(k, i);
    };
    auto each_other = [&](auto use) {
#pragma unroll 4
        for (uint32_t i = NORM_HELD * blockDim.x + threadIdx.x; i < op.group; i += blockDim.x) use(i);
    };
    each_held([&](uint32_t k, uint32_t i) { terms[k] = norm_terms(norm, first, i); });
    await_inputs();
    each_held(
        [&](uint32_t k, uint32_t i) { held[k] = x[i], sunk[k] = read_terms(norm.sink, row, first + i); });
    if (op.centred) {
        each_held([&](uint32_t k, uint32_t) { mean += held[k]; });
        each_other([&](uint32_t i) { mean += x[i]; });
        mean = block_sum(mean, sums[0]) / (float)op.group;
    }
    each_held([&](uint32_t k, uint32_t) { squares = fmaf(held[k] - mean, held[k] - mean, squares); });
    each_other([&](uint32_t i) { squares = fmaf(x[i] - mean, x[i] - mean, squares); });
    float factor = norm_factor(block_sum(squares, sums[1]), op);
    auto write = [&](uint32_t i, float value, NormTerms own, SinkTerms<float> others) {
        write_sink(norm.sink, row, first + i, ((value - mean) * factor * own.weight + own.bias) * own.scale,
                   others, false);
    };
    each_held([&](uint32_t k, uint32_t i) { write(i, held[k], terms[k], sunk[k]); });
    each_other([&](uint32_t i) {
        write(i, x[i], norm_terms(norm, first, i), read_terms(norm.sink, row, first + i));
    });
}

void launch_norm(Gpu *gpu, const Norm *norm, uint32_t rows) {
    uint32_t warps = MIN(parts_of(norm->op.group, NORM_HELD * WARP), WARP);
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
    case OP_GATE:
        return x[column] *
               activate_any(y[op.in_width[1] == op.width ? column : column / (op.width / op.in_width[1])],
                            op.activation);
    case OP_ACTIVATE: return activate_any(x[column], op.activation);
    case OP_SCALE:
        return x[column] * op.scale.factor * (op.scale.weight ? op.scale.weight[column] : 1) +
               (op.scale.bias ? op.scale.bias[column] : 0);
    case OP_POSITION: return (float)batch.rows[row].position.axis[column];
    case OP_CLAMP: return fminf(fmaxf(x[column], op.clamp.low), op.clamp.high);
    case OP_SLICE: return x[op.slice.first + column];
    case OP_BLEND: return blended(op, batch, row, column);
    case OP_JOIN: return joined(op, row, column);
    case OP_ROPE: {
        uint32_t i = column % op.rope.head_width;
        if (i < op.rope.first) return x[column];
        Position position =
            op.in[1] ? Position{{(int32_t)y[0], (int32_t)y[1], (int32_t)y[2]}} : batch.rows[row].position;
        i -= op.rope.first;
        return rotated(op.rope, position, i, [&](uint32_t j) { return x[column - i + j]; });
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
