/* A program compiled for the CPU: its ops fused into stages, and its values given places in one region.
 * The team meets at the end of each stage. */
#pragma once

#include "device/cpu/kernels.h"
#include "device/device.h"

typedef enum StageKind {
    STAGE_SOURCE,
    STAGE_ROWS,     /* a chain of ops that each row goes through by itself, while it is in the cache */
    STAGE_PRODUCTS, /* projections of one input */
    STAGE_ATTENTION,
    STAGE_POOL,
    STAGE_INDEX,
    STAGE_SPARSE,
    STAGE_BIDIRECTIONAL,
    STAGE_RELATIVE,
    STAGE_CONV,
    STAGE_BLEND,
    STAGE_SUM,
    STAGE_SCAN, /* the delta rule or Mamba-2 */
    STAGE_EXPERTS
} StageKind;

typedef enum Action {
    ACTION_OP,
    ACTION_QUANTISE, /* fills in the quantised form of the op's output */
    ACTION_STORE_KV, /* the first half of an attention op */
    ACTION_GATED     /* a gate op together with the two projections before it, whose outputs are not kept */
} Action;

typedef struct Instruction {
    Action action;
    const Op *op;
} Instruction;

typedef struct Stage {
    StageKind kind;
    uint32_t layer;
    bool selected; /* it works on the selected rows */
    const Instruction *instructions;
    uint32_t count;
} Stage;

/* Where a value lives. Either form is NULL if nothing reads it. */
typedef struct Storage {
    float *floats; /* [rows][stride]; picks too */
    size_t stride;
    bool per_worker;    /* it never leaves one chain, so each worker reuses one row */
    QuantGroup *groups; /* blocks of BLOCK_ROWS rows, the last one shorter, each as a Product takes them */
} Storage;

typedef struct Plan {
    Stage *stages;
    uint32_t stage_count;
    Storage *values; /* by ValueId */
    void *region;
    size_t region_bytes;
} Plan;

/* The arrays live in `arena`. The caller unmaps the region. */
bool plan_compile(const Program *program, const DeviceConfig *config, Arena *arena, Plan *plan, Error *error);
