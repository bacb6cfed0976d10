/* Matrix products, cut into jobs. A job takes a block of rows through some strips of a matrix's outputs. */
#pragma once

#include "device/cpu/cpu.h"

/* Up to BLOCK_ROWS rows of activations. Either form may be missing. */
typedef struct Block {
    uint32_t rows;
    float *floats;
    size_t stride;
    QuantGroup *groups; /* [width / 32][rows] */
    bool prefills;      /* as in Product */
} Block;

/* Strips [begin, end) of a matrix. */
typedef struct Strips {
    uint32_t begin, end;
} Strips;

/* The block that holds `row`, of a value that now has `rows` rows. */
Block value_block(const Cpu *cpu, ValueId value, uint32_t row, uint32_t rows);

uint32_t matrix_strips(const Cpu *cpu, uint32_t outputs);
/* The fewest strips that are worth handing to another thread. */
uint32_t strip_grain(const Cpu *cpu, uint32_t inputs, uint32_t rows);

/* Writes those columns of out.floats. */
void project_strips(Cpu *cpu, const Weights *weights, Block x, Strips strips, Block out);

typedef struct Gated {
    Weights value, gate; /* without a gate's panels, the activation is the value's own */
    Activation activation;
    GateLimits limits;
} Gated;

/* Writes (value x) activation(gate x) in each form that `out` has, using the start of `scratch`. */
void project_gated(Cpu *cpu, const Gated *gated, Block x, Strips strips, Block out, float *scratch);
float *carve_gated_scratch(Region *region);

/* The instruction's op, or for a gated one the projection that makes its gate op's `input`. */
const Op *projection_of(const Cpu *cpu, const Instruction *instruction, int input);
void run_products(StageRun *run);
