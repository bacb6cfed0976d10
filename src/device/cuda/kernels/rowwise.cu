/* The small ops on their own, for where no larger kernel takes them in. */
#include "device/cuda/kernels/rope.cuh"

enum { THREADS = 256 };

/* A block takes one group. */
static __global__ void norm_groups(ARGUMENT Rowwise op) {
    __shared__ float sums[WARP];
    size_t start = (size_t)blockIdx.x * op.norm.group;
    const float *x = op.in[0] + start;
    for (uint32_t i = threadIdx.x * 8; blockIdx.x == 0 && i < op.norm.group; i += blockDim.x * 8)
        prefetch(op.norm.weight + i);
    await_inputs();
    float squares = 0;
#pragma unroll 4
    for (uint32_t i = threadIdx.x; i < op.norm.group; i += blockDim.x) squares = fmaf(x[i], x[i], squares);
    squares = lanes_sum(squares);
    if (lane_id() == 0) sums[threadIdx.x / WARP] = squares;
    __syncthreads();
    float factor = norm_factor(lanes_sum(lane_id() < blockDim.x / WARP ? sums[lane_id()] : 0), op.norm);
#pragma unroll 4
    for (uint32_t i = threadIdx.x; i < op.norm.group; i += blockDim.x)
        op.out[start + i] = x[i] * factor * op.norm.weight[i];
}

void launch_norm(Gpu *gpu, const Rowwise *op, uint32_t rows) {
    uint32_t warps = MIN(parts_of(op->norm.group, 2 * WARP), WARP);
    mark_used(gpu, KERNEL_NORM);
    launch<norm_groups>(gpu, rows * (op->width / op->norm.group), warps * WARP, 0, *op);
}

template <OpKind KIND> static __global__ void elementwise(ARGUMENT Rowwise op, ARGUMENT Batch batch) {
    size_t row = blockIdx.x;
    uint32_t column = blockIdx.y * THREADS + threadIdx.x;
    size_t at = row * op.width + column;
    await_inputs();
    if (column >= op.width) return;
    if (KIND == OP_ADD) op.out[at] = op.in[0][at] + op.in[1][at];
    if (KIND == OP_GATE)
        op.out[at] = op.in[0][at] * activate(op.in[1][op.gate_width == 1 ? row : at], op.gate.activation);
    if (KIND == OP_SELECT) op.out[at] = op.in[0][(size_t)batch.selected[row] * op.width + column];
    if (KIND == OP_ROPE) {
        uint32_t i = column % op.rope.head_width;
        const float *head = op.in[0] + at - i;
        op.out[at] = rotated(op.rope, batch.rows[row].position, i, [&](uint32_t j) { return head[j]; });
    }
}

template <OpKind KIND>
static void launch_elementwise(Gpu *gpu, const Rowwise *op, uint32_t rows, Batch batch) {
    launch<elementwise<KIND>>(gpu, dim3(rows, parts_of(op->width, THREADS)), THREADS, 0, *op, batch);
}

void launch_add(Gpu *gpu, const Rowwise *op, uint32_t rows) {
    mark_used(gpu, KERNEL_ADD);
    launch_elementwise<OP_ADD>(gpu, op, rows, {});
}

void launch_gate(Gpu *gpu, const Rowwise *op, uint32_t rows) {
    mark_used(gpu, KERNEL_GATE);
    launch_elementwise<OP_GATE>(gpu, op, rows, {});
}

void launch_rope(Gpu *gpu, const Rowwise *op, const Batch *batch) {
    mark_used(gpu, KERNEL_ROPE);
    launch_elementwise<OP_ROPE>(gpu, op, batch->split.total, *batch);
}

void launch_select(Gpu *gpu, const Rowwise *op, const Batch *batch) {
    mark_used(gpu, KERNEL_SELECT);
    launch_elementwise<OP_SELECT>(gpu, op, batch->selected_split.total, *batch);
}
