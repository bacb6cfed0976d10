/* OP_POOL. Means start afresh at each block, so a prompt's blocks are worked on side by side. */
#include "device/cuda/kernels/recurrent.cuh"

enum { POOL_THREADS = 128 };

/* A weighted mean under way. */
struct Mean {
    float log_total, mean, begun;

    METHOD void add(float x, float gate) {
        mean += (begun ? 1 / (1 + expf(log_total - gate)) : 1) * (x - mean);
        log_total = begun ? gate + softplus(log_total - gate) : gate;
        begun = 1;
    }
};

/* One output channel. Where blocks overlap, `early` is what the next block will start from. */
struct Pooler {
    const Pooling &pool;
    const BatchSequence &sequence;
    uint32_t channel, ahead;
    Mean early, own;

    METHOD void add(Mean &to, size_t row, size_t place, uint32_t column) const {
        size_t at = row * pool.width + column;
        to.add(pool.x[at], (pool.gates ? pool.gates[at] : 0) +
                               (pool.op.bias ? pool.op.bias[place * pool.width + column] : 0));
    }

    /* Takes the sequence's rows from `first` up to `end`, and writes those from `written` on. */
    METHOD void walk(uint32_t first, uint32_t written, uint32_t end) {
        for (uint32_t r = first; r < min(end, sequence.rows.count); r++) {
            size_t row = sequence.rows.first + r, place = (sequence.index + r) % pool.op.ratio;
            if (place == 0) own = early, early = {};
            if (ahead) add(early, row, place, channel);
            add(own, row, place, ahead + channel);
            if (r >= written) pool.out[row * (pool.width - ahead) + channel] = own.mean;
        }
    }
};

/* The grid is the rows, by the channels. A row that starts a block takes that block. But a sequence's first
 * row takes all that depend on the state, and then goes over the last block again to renew it. */
static __global__ void pool_blocks(ARGUMENT Pooling pool, ARGUMENT Batch batch) {
    BatchSequence sequence = batch.sequences[batch.rows[blockIdx.x].sequence];
    uint32_t ratio = pool.op.ratio, lead = pool.op.overlaps ? ratio : 0, r = blockIdx.x - sequence.rows.first;
    uint32_t first_apart = ratio - sequence.index % ratio + lead, rows = sequence.rows.count;
    Pooler p = {pool, sequence, blockIdx.y * POOL_THREADS + threadIdx.x, lead ? pool.width / 2 : 0};
    await_inputs();
    if (p.channel >= pool.width - p.ahead) return;
    if (r >= first_apart && (r - first_apart) % ratio == 0) p.walk(r - lead, r, r + ratio);
    if (r > 0) return;

    Mean *kept = (Mean *)slot_floats(pool.state, sequence) + p.channel;
    if (sequence.index && p.ahead) p.early = *kept;
    if (sequence.index) p.own = kept[p.ahead];
    p.walk(0, 0, first_apart);
    if (sequence.tentative) return;
    if (rows > first_apart) p.walk(rows - 1 - (rows - 1 - first_apart) % ratio - lead, rows, rows);
    if (p.ahead) *kept = p.early;
    kept[p.ahead] = p.own;
}

void launch_pooling(Gpu *gpu, const Pooling *pool, const Batch *batch) {
    uint32_t outputs = pool->op.overlaps ? pool->width / 2 : pool->width;
    mark_used(gpu, KERNEL_POOL);
    launch<pool_blocks>(gpu, dim3(batch->split.total, parts_of(outputs, POOL_THREADS)), POOL_THREADS, 0,
                        *pool, *batch);
}
