/* Groups a program's ops into the instructions that a GPU launches. */
#pragma once

#include "program/program.h"

enum { MAX_SEGMENTS = 6 }; /* products of one input that share an instruction */

/* What a product takes at its input and at its output. Other activations would cost every product time. */
static inline bool source_takes_activation(Activation activation) {
    return activation == ACTIVATION_SILU || activation == ACTIVATION_SIGMOID;
}

static inline bool sink_takes_activation(Activation activation) {
    return activation != ACTIVATION_GELU && activation != ACTIVATION_TANH;
}

/* What else a device's kernels take in. */
typedef struct FusionRules {
    bool (*source_takes_norm)(uint32_t group, uint32_t width);
    bool (*delta_takes_conv)(const DeltaOp *op); /* or NULL */
    bool heads, routes, mixes; /* attention norms and rotates; experts route; a mix gates and adds */
} FusionRules;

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
Fused *fuse_program(const Program *program, FusionRules rules, Arena *arena, uint32_t *count);
