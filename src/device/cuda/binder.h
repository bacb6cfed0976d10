/* Hands out GPU memory to the instructions as they are bound.
 *
 * Binding runs twice over the fused ops: to measure the regions and find each buffer's lifetime, and then,
 * once they are allocated, for the addresses. The first time, every address is NULL. */
#pragma once

#include "device/cuda/compile.h"

#include "program/layout.h"

enum { REGION_ALIGNMENT = 256, MOST_SCRATCH_BUFFERS = 6 /* of one instruction */ };

typedef struct BoundCache {
    Cache parts[4]; /* the keys, the values, and the ring of each if they are coarse */
    Listed list;    /* or else this */
    uint8_t *spill; /* if it has a window */
    uint32_t spill_buffer;
    bool *folds; /* of the last op so far that reads that */
} BoundCache;

typedef struct Binder {
    Compiled *compiled;
    const Program *program;
    const DeviceConfig *config;
    const Gpu *gpu;
    bool measuring;
    const Fused *fused;
    uint64_t sizes[REGION_COUNT]; /* so far */
    uint8_t *vectors;             /* the host's copy of that region */
    Lifetime *buffers;
    uint32_t buffer_count;
    uint32_t *buffer_of, *writer_of; /* [value] */
    uint64_t *offset_of;             /* [op]: where a projection's weights lie */
    BoundCache *caches;              /* [state] */
    uint32_t current;                /* instruction */
    uint32_t rows;                   /* the most that it takes */
    uint64_t table_bytes;
    float *summed; /* where sums are staged */
    uint32_t summed_width;
    bool warned[OP_KIND_COUNT];
} Binder;

/* Adds aligned room to `*size`, and returns where it starts. */
uint64_t advance(uint64_t *size, uint64_t bytes);

void *binder_address(const Binder *binder, RegionKind region, uint64_t offset);
void *binder_take(Binder *binder, RegionKind region, uint64_t bytes);
/* Where to write the vector that is taken next; NULL while measuring. */
void *binder_next_vector(const Binder *binder);
/* A copy of `items`, unless that is NULL. */
const void *binder_vector(Binder *binder, const void *items, size_t count, size_t size);
const float *binder_floats(Binder *binder, const float *items, size_t count);
/* A buffer for the current instruction only. */
void *binder_scratch(Binder *binder, uint64_t bytes);
/* One that outlasts the step. */
void *binder_lasting(Binder *binder, uint64_t bytes);
void *binder_output(Binder *binder, ValueId value);
void *binder_input(Binder *binder, ValueId value);
/* Finds room for `placement`, and returns its offset in the region. */
uint64_t binder_place(Binder *binder, RegionKind region, Placement placement, uint64_t bytes);

/* The current instruction reads a window's scratch. `folds` will say whether it is the last to. */
void binder_read_spill(Binder *binder, BoundCache *cache, bool *folds);
void binder_warn_general(Binder *binder, OpKind kind, uint32_t key_width, uint32_t value_width);

/* bind.c: the arguments of the current instruction's kernels. */
void bind_instruction(Binder *binder, const Fused *fused, Instruction *to);
/* bind_listed.c */
Keep bind_keep(Binder *binder, const Op *op);
Index bind_index(Binder *binder, const Op *op);
void bind_sparse(Binder *binder, const Op *op, Sparse *sparse);
