/* Turns a program into kernel arguments, and lays out all the GPU memory that they name. */
#pragma once

#include "device/cuda/growth.h"
#include "device/cuda/kernels/kernels.h"
#include "device/device.h"

/* An op whose rows the host makes, and sends with the step. */
typedef struct Given {
    const Program *program;
    const Op *op;
    float *staged, *out; /* pinned, and on the GPU */
} Given;

typedef struct Sum {
    const float *x;
    float *out, *staged; /* which is pinned */
    uint32_t width;
    SumOp op;
} Sum;

typedef struct Instruction {
    OpKind kind; /* of the op at its heart */
    uint32_t layer;
    bool selected;                          /* it works on the step's selected rows */
    uint32_t bank;                          /* of OP_EXPERTS, as is: */
    bool routes;                            /* its route has no instruction of its own */
    uint64_t streamed_from, streamed_bytes; /* of OP_PROJECT: its weights, if they are in REGION_RAM */
    RowLog log;                             /* of a recurrent op */
    union {
        Embed embed;
        Given given;
        Sum sum;
        Mix mix;
        Norm norm;
        Rowwise rowwise;
        Choice choice;
        Product product;
        Experts experts;
        Attention attention;
        Relative relative;
        Keep keep;
        Index index;
        Sparse sparse;
        Pooling pooling;
        Conv conv;
        Delta delta;
        Mamba mamba;
    };
} Instruction;

typedef enum RegionKind {
    REGION_WEIGHTS,
    REGION_VECTORS, /* norm weights, biases, taps */
    REGION_VALUES,  /* and scratch */
    REGION_ROUTES,  /* every OP_ROUTE's picks, kept for the host */
    REGION_FRAME,   /* where prefill has a streamed product's weights copied */
    REGION_RAM,     /* pinned: streamed layers, spilled tables, and values that are sent home */
    REGION_PAGES,
    REGION_SLOTS,
    REGION_COUNT
} RegionKind;

/* A matrix that has to be brought to the GPU. */
typedef struct Placement {
    const Matrix *matrix;
    Rows part; /* if it has any rows, they alone are wanted, as a matrix of their own */
    uint8_t *to;
    bool packs; /* or else it keeps the file's layout */
    bool in_ram;
} Placement;

/* The host reads these after every step, so they are written straight to its memory. */
static inline bool is_sent_home(const Program *program, ValueId value) {
    return value_producer(program, value)->kind == OP_TOP;
}

/* The parts of one expert's record. */
typedef struct Record {
    Packed gate, up, down; /* as in Experts */
    uint64_t bytes;
} Record;

uint64_t placed_bytes(const Matrix *matrix);
Record record_shape(const ExpertBank *bank);

typedef struct Compiled {
    Instruction *instructions;
    Placement *placements;
    uint32_t instruction_count, placement_count;
    uint32_t draft_start; /* the drafter's first instruction, or the count */
    void **values;        /* [value]: where a stored one lies */
    uint64_t slot_bytes;  /* every recurrent state of one sequence */
    uint64_t page_bytes;  /* one page of every paged state */
    uint64_t route_bytes; /* each of `route_count` values has this much of REGION_ROUTES */
    uint32_t route_count, most_picks;
    bool has_tails, has_sums;
    uint8_t *regions[REGION_COUNT];
    Growth pages; /* owns REGION_PAGES */
    Arena arena;
} Compiled;

static inline Rows instructions_of(const Compiled *c, const Step *step) {
    return step->kind == STEP_DRAFT ? (Rows){c->draft_start, c->instruction_count - c->draft_start}
                                    : (Rows){0, c->draft_start};
}

/* Fills in what the regions would take. */
bool compile_measure(const Program *program, const DeviceConfig *config, const Gpu *gpu, DeviceNeeds *needs,
                     Error *error);
/* Allocates the regions and fills in the vectors. The caller uploads the placements, and calls compiled_free
 * even after a failure. Experts are left without their pool and table. */
bool compile_program(Compiled *compiled, const Program *program, const DeviceConfig *config, const Gpu *gpu,
                     Error *error);
void compiled_free(Compiled *compiled);
