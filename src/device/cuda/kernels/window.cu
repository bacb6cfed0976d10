/* Copies the last pages of each long sequence from scratch to its ring. See program/window.h. */
#include "device/cuda/kernels/cache.cuh"

enum { FOLD_THREADS = 256, FOLD_BLOCKS = 8 };

/* The grid is the parts of a page, by the ring's pages from the newest back, by the sequences. */
static __global__ void fold_spill(ARGUMENT Attention op, ARGUMENT Batch batch) {
    Pages pages = ring_of(op, batch, blockIdx.z), ring = pages;
    ring.spill.count = 0;
    await_inputs();
    if (blockIdx.y >= pages.spill.count) return;
    uint32_t page = pages.spill.first + pages.spill.count - 1 - blockIdx.y;
    const uint4 *from = (const uint4 *)pages.at(op.keys, page);
    uint4 *to = (uint4 *)ring.at(op.keys, page);
    for (size_t i = blockIdx.x * FOLD_THREADS + threadIdx.x; i < op.keys.page_bytes / sizeof *to;
         i += FOLD_BLOCKS * FOLD_THREADS)
        to[i] = from[i];
}

void launch_fold_spill(Gpu *gpu, const Attention *op, const Batch *batch) {
    if (batch->split.total <= PAGE_TOKENS) return;
    launch<fold_spill>(gpu, dim3(FOLD_BLOCKS, op->ring_pages, batch->sequence_split.total), FOLD_THREADS, 0,
                       *op, *batch);
}
