/* Groups a program's ops into the instructions that the device launches. */
#pragma once

#include "device/cuda/kernels/kernels.h"

/* A stored value, and the ops that its reader applies as it reads. Any of them may be NULL. */
typedef struct FusedInput {
    ValueId value;
    const Op *norm, *gate, *rope, *conv, *route, *activate;
} FusedInput;

/* One value that an instruction stores: op's result, scaled or gated, plus up to two others. */
typedef struct FusedOutput {
    const Op *op;
    const Op *scale, *gate;
    const Op *partner; /* the projection that gives the gate, if that is not stored either */
    ValueId add[2];
    ValueId value;
} FusedOutput;

/* Only projections have more than one output. */
typedef struct Fused {
    FusedInput in[OP_MAX_INPUTS];
    FusedOutput out[MAX_SEGMENTS];
    uint32_t out_count;
} Fused;

/* Returns the instructions in order, in `arena`; NULL if memory runs out. */
Fused *fuse_program(const Program *program, Arena *arena, uint32_t *count);
