/* Finding the entries of a listed state. */
#pragma once

#include "device/cuda/kernels/common.cuh"

/* Whether the sequence's new entries of a ring lie in scratch until they are folded in. */
DEVICE bool spills(const BatchSequence &sequence) {
    return sequence.rows.count > PAGE_TOKENS;
}

DEVICE half *ring_entry(const Listed &list, const BatchSequence &sequence, uint32_t entry) {
    return (half *)(list.first + sequence.slot * list.stride +
                    (size_t)(entry % list.ring) * list.entry_bytes);
}

/* As that row sees it. */
DEVICE half *listed_entry(const Listed &list, const Batch &batch, const BatchRow &row, uint32_t entry) {
    if (!list.ring) {
        uint32_t last = (entry + 1) * list.ratio - 1, page = batch.pages[row.first_page + last / PAGE_TOKENS];
        return (half *)(list.first + page * list.stride + last % PAGE_TOKENS / list.ratio * list.entry_bytes);
    }
    const BatchSequence &sequence = batch.sequences[row.sequence];
    if (!spills(sequence) || entry < sequence.index) return ring_entry(list, sequence, entry);
    return (half *)(list.spill + (size_t)(sequence.rows.first + entry - sequence.index) * list.entry_bytes);
}

DEVICE half to_half(float x) {
    return __float2half_rn(fabsf(x) > HALF_MAX ? copysignf(HALF_MAX, x) : x);
}
