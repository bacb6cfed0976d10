/* The expert kernels can read RAM themselves, but their short scattered runs get half of the bus's speed. */
#include "device/cuda/kernels/common.cuh"
#include "device/cuda/kernels/gather.h"

enum { GATHER_BLOCKS = 32, GATHER_THREADS = 512 };

static_assert((int)MOST_GATHERED <= GATHER_THREADS, "a thread looks up one pick");

static __global__ void __launch_bounds__(GATHER_THREADS) gather(ARGUMENT Gather op) {
    __shared__ int32_t ids[MOST_GATHERED];
    __shared__ const uint4 *sources[MOST_GATHERED];
    uint32_t own = threadIdx.x;
    await_inputs();
    if (own < op.count) ids[own] = op.picks[own].id;
    __syncthreads();
    if (own < op.count) {
        bool first = true;
        for (uint32_t i = 0; i < own; i++) first = first && ids[i] != ids[own];
        uint64_t entry = op.table[ids[own]];
        bool copies = first && entry >= op.pool_bytes;
        sources[own] = copies ? (const uint4 *)(op.pool + entry) : NULL;
        if (first && blockIdx.x == 0)
            op.new_table[ids[own]] = copies ? (uint64_t)(op.copies + own * op.record_bytes - op.pool) : entry;
    }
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
    launch<gather>(gpu, GATHER_BLOCKS, GATHER_THREADS, 0, *op);
}
