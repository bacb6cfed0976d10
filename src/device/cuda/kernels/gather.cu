/* The expert kernels can read RAM themselves, but their short scattered runs get half of the bus's speed. */
#include "device/cuda/kernels/gather.h"
#include "device/cuda/kernels/product.cuh"

enum { GATHER_BLOCKS = 32, GATHER_THREADS = 512 };

static_assert((int)MOST_GATHERED <= GATHER_THREADS, "a thread looks up one pick");

DEVICE void send_inputs(const Gather &op) {
    __shared__ float sums[MOST_HELPED_ROWS][WARP];
    const Source &source = op.source;
    for (uint32_t row = 0; row < op.rows; row++) {
        float v[LANE_INPUTS], squares = 0;
        for (uint32_t unit = warp_id(); unit < source.units; unit += GATHER_THREADS / WARP) {
            squares += read_unit(source, row, unit, v);
            float4 *to =
                (float4 *)(op.help.inputs + (row * source.units + unit) * UNIT_WIDTH) + 2 * lane_id();
            to[0] = {v[0], v[1], v[2], v[3]}, to[1] = {v[4], v[5], v[6], v[7]};
        }
        squares = block_sum(squares, sums[row]);
        if (threadIdx.x == 0)
            op.help.mailbox->factors[row] = norms_whole_row(source) ? norm_factor(squares, source.norm) : 1;
    }
}

/* A thread has one pick, which is an errand if it has a record. */
DEVICE void ask(const Gather &op, uint32_t expert, const uint8_t *record) {
    __shared__ uint32_t taken;
    Receipt *receipt = op.help.receipt;
    if (threadIdx.x == 0) taken = 0;
    uint32_t count = __syncthreads_count(record != NULL);
    if (threadIdx.x == 0) receipt->count = count;
    if (count == 0) return;
    if (record) {
        uint32_t place = atomicAdd(&taken, 1);
        op.help.mailbox->errands[place] = {receipt->entries[place] = threadIdx.x, expert, record};
    }
    if (threadIdx.x == 0) op.help.mailbox->bank = op.bank, op.help.mailbox->count = count;
    send_inputs(op);
    __syncthreads();
    if (threadIdx.x != 0) return;
    __threadfence_system();
    *(volatile uint32_t *)&op.help.mailbox->asked = ++receipt->asked;
}

/* Every block deals out the picks alike. The one after the GATHER_BLOCKS that copy writes the table, and
 * asks.
 */
static __global__ void __launch_bounds__(GATHER_THREADS) gather(ARGUMENT Gather op) {
    __shared__ int32_t ids[MOST_GATHERED];
    __shared__ const uint4 *sources[MOST_GATHERED];
    uint32_t own = threadIdx.x, first = 0, earlier = 0;
    uint32_t share = op.help.mailbox ? op.help.receipt->share : 0;
    bool live = own < op.count;
    await_inputs();
    if (live) ids[own] = op.picks[own].id;
    __syncthreads();
    while (live && ids[first] != ids[own]) first++;
    uint64_t entry = live ? op.table[ids[own]] : 0;
    bool misses = live && entry >= op.pool_bytes;
    if (live) sources[own] = misses && first == own ? (const uint4 *)(op.pool + entry) : NULL;
    uint32_t missed = __syncthreads_count(misses && first == own);
    for (uint32_t i = 0; misses && i < first; i++) earlier += sources[i] != NULL;
    /* The threads take it if they would be done with it no later than the bus would. */
    bool helped = misses && (earlier + 1) * (WHOLE_SHARE - share) <= (missed - earlier) * share;
    __syncthreads();
    if (blockIdx.x == GATHER_BLOCKS) {
        uint64_t copy = (uint64_t)(op.copies + own * op.record_bytes - op.pool);
        if (live && first == own) op.new_table[ids[own]] = helped ? NO_SLOT : misses ? copy : entry;
        if (op.help.mailbox) ask(op, live ? ids[own] : 0, helped ? op.pool + entry : NULL);
        return;
    }
    if (helped) sources[own] = NULL;
    __syncthreads();
    uint32_t words = (uint32_t)(op.record_bytes / sizeof(uint4));
    for (uint32_t pick = 0; pick < op.count; pick++) {
        const uint4 *__restrict__ from = sources[pick];
        uint4 *__restrict__ to = (uint4 *)op.copies + (size_t)pick * words;
        for (uint32_t i = blockIdx.x * GATHER_THREADS + own; from && i < words;
             i += GATHER_BLOCKS * GATHER_THREADS)
            to[i] = __ldcs(from + i);
    }
}

void launch_gather(Gpu *gpu, const Gather *op) {
    launch<gather>(gpu, GATHER_BLOCKS + 1, GATHER_THREADS, 0, *op);
}

/* The blocks take the errands in turn. The kernel before this one computes the other experts, and writes
 * nothing that this one touches. */
static __global__ void collect(ARGUMENT Help help, float *outputs, uint32_t width, uint32_t stride) {
    uint32_t count = __ldcg(&help.receipt->count), asked = __ldcg(&help.receipt->asked);
    await_inputs();
    if (blockIdx.x >= count) return;
    while (threadIdx.x == 0 && *(volatile uint32_t *)&help.mailbox->answered != asked) continue;
    if (threadIdx.x == 0) __threadfence_system();
    __syncthreads();
    for (uint32_t errand = blockIdx.x; errand < count; errand += gridDim.x) {
        float *to = outputs + (size_t)help.receipt->entries[errand] * width;
        for (uint32_t i = 4 * threadIdx.x; i < width; i += 4 * blockDim.x)
            *(float4 *)(to + i) = __ldcv((const float4 *)(help.outputs + errand * stride + i));
    }
}

void launch_collect(Gpu *gpu, const Help *help, const Experts *experts) {
    mark_used(gpu, KERNEL_HELP);
    launch<collect>(gpu, experts->route.picks, 2 * GATHER_THREADS, 0, *help, experts->outputs,
                    experts->sink.width, (uint32_t)round_up(experts->sink.width, UNIT_WIDTH));
}
