/* Prefill products, as the dense and the expert launches share them. */
#pragma once

#include "device/cuda/kernels/product.cuh"

enum { NARROW_TOKENS = 32, WIDE_TOKENS = 128 }; /* the input rows that a block takes */

/* Consecutive entries of the sorted order that go to one expert. */
struct ExpertGroup {
    uint32_t expert;
    Rows entries; /* none, in the unused groups at the end */
};

struct Gemm {
    const uint8_t *weights;
    Packed matrix, gate; /* as in a Segment */
    const uint8_t *operand;
    uint32_t stride;
    Sink sink;
    uint32_t tokens; /* WIDE_TOKENS, or for common formats NARROW_TOKENS */
    Rows rows;       /* of a dense product */
    uint32_t parts;  /* as in a Product */
    uint64_t part_bytes;
    /* The segments of a product share their inputs, so each fills the processors that the one before leaves.
     */
    bool overlaps_last, overlaps_next;

    /* Of an expert product. Entry e reads operand row e / entries_per_row, and writes row e. */
    const ExpertGroup *groups;
    const uint32_t *order;
    const uint64_t *table;
    uint32_t group_count, entries_per_row;
};

/* Makes source.operand's `rows` in the prefill kernels' order, with one scale for each row. */
void launch_stage_prefill(Gpu *gpu, const Source *source, Rows rows);
void launch_gemm(Gpu *gpu, const Gemm *gemm);
