/* OP_RELATIVE. Sound has few rows, so a warp takes one head of one row, key by key. */
#include "device/cuda/kernels/common.cuh"

static __global__ void attend_relative(ARGUMENT Relative a, ARGUMENT Batch batch) {
    const RelativeOp &op = a.op;
    Rows rows = batch.sequences[batch.rows[blockIdx.x].sequence].rows;
    uint32_t own = blockIdx.x - rows.first, width = a.width / op.heads, at = blockIdx.y * width;
    size_t stride = op.window ? a.width : 2 * a.width;
    const float *query = a.queries + (size_t)blockIdx.x * a.width;
    float *sums = (float *)dynamic_shared(), top = -INFINITY, total = 0;
    await_inputs();
    for (uint32_t i = lane_id(); i < width; i += WARP) sums[i] = 0;
    for (uint32_t t = relative_start(&op, own); t < (op.window ? own + 1 : rows.count); t++) {
        const float *key = a.keys_and_values + (size_t)(rows.first + t) * 2 * a.width;
        const float *distance = t <= own ? a.distances + (rows.first + own - t) * stride
                                         : a.distances + (rows.first + t - own) * stride + a.width;
        float score = 0;
        for (uint32_t i = at + lane_id(); i < at + width; i += WARP)
            score += (query[i] + (op.biases[0] ? op.biases[0][i] : 0)) * key[i] +
                     (query[i] + (op.biases[1] ? op.biases[1][i] : 0)) * distance[i];
        score = lanes_sum(score) * op.scale;
        if (op.cap > 0) score = op.cap * tanhf(score / op.cap);
        float larger = fmaxf(top, score), shrink = expf(top - larger), weight = expf(score - larger);
        top = larger, total = fmaf(total, shrink, weight);
        for (uint32_t i = lane_id(); i < width; i += WARP)
            sums[i] = fmaf(weight, key[a.width + at + i], sums[i] * shrink);
    }
    for (uint32_t i = lane_id(); i < width; i += WARP)
        a.out[(size_t)blockIdx.x * a.width + at + i] = sums[i] / total;
}

void launch_relative(Gpu *gpu, const Relative *relative, const Batch *batch) {
    uint32_t heads = relative->op.heads;
    mark_used(gpu, KERNEL_RELATIVE);
    launch<attend_relative>(gpu, dim3(batch->split.total, heads), WARP,
                            relative->width / heads * sizeof(float), *relative, *batch);
}
