/* Turns a program into launches of shaders, and sizes the buffers that they work on. It touches no GPU. */
#pragma once

#include "device/device.h"
#include "device/webgpu/shim.h"
#include "program/layout.h"

enum {
    MOST_PARAMS = 20,
    MOST_GRID = 65535, /* workgroups along one axis */
    GEMM_SIDE = 64,    /* these four are the shaders' own */
    QUERY_ROWS = 4,
    MOST_PARTS = 32,
    LEAST_PART_PAGES = 2
};

/* The slots of the kernel table. The first three stand for one in each weight format. */
typedef enum Kernel {
    KERNEL_MATVEC,
    KERNEL_GEMM,
    KERNEL_GEMM16,
    KERNEL_NARROW,
    KERNEL_SORT,
    KERNEL_ELEMENTWISE,
    KERNEL_NORM,
    KERNEL_HADAMARD,
    KERNEL_CHOICE,
    KERNEL_STORE,
    KERNEL_ATTEND,
    KERNEL_MERGE,
    KERNEL_CONV,
    KERNEL_SCAN,
    KERNEL_RELATIVE,
    KERNEL_COUNT
} Kernel;

/* Each is also the section that has its `main`. */
extern const char *const kernel_names[KERNEL_COUNT];

/* What a launch has a workgroup for, along the second axis of its grid. */
typedef enum Reach {
    REACH_ROWS,
    REACH_DECODE_ROWS,
    REACH_PREFILL_ROWS,
    REACH_PREFILL,      /* once, if there are any such rows */
    REACH_PREFILL_RUNS, /* of GEMM_SIDE rows */
    REACH_EXPERT_RUNS,  /* as many as sorting may make */
    REACH_TILES,        /* of QUERY_ROWS rows */
    REACH_PREFILL_TILES,
    REACH_PARTS,     /* decode rows, DECODE_TILE in a turn, each of which the next launch follows */
    REACH_MERGE,     /* which is that one */
    REACH_SEQUENCES, /* these alone run in a replay */
    REACH_LOGGED_ROWS
} Reach;

/* Launch.region, unless it is an index of Compiled.regions. */
#define NO_REGION UINT32_MAX
#define IN_POOL (UINT32_MAX - 1)

typedef struct Launch {
    uint32_t shader, layer;
    Reach reach;
    uint32_t columns, depth; /* the grid's other axes */
    bool selected;
    uint32_t region;
    uint32_t bank; /* of the experts that it is for */
    uint32_t params[MOST_PARAMS];
    uint32_t param_count, buffer_mask; /* which name a buffer, until those have been laid out */
} Launch;

typedef struct Shader {
    const char *source;
    Kernel kernel;
    Format format;
} Shader;

/* A buffer of its own: some rows of a matrix, one state, or the pages of bidirectional attention. */
typedef struct Store {
    enum { STORE_WEIGHTS, STORE_STATE, STORE_SCRATCH } use;
    uint64_t bytes; /* of a state: of one page or slot */
    StateKind kind;
    const Matrix *matrix;
    uint32_t first_row, rows, parts; /* each part has so many rows, and starts a tile */
} Store;

/* Rows that the host makes for each step: a source op's, or a rotation's cosines and sines. */
typedef struct Given {
    const Op *op;
    uint32_t buffer, width;
} Given;

typedef struct BankUse {
    uint32_t first_slot; /* in the table of all banks */
    uint32_t picks, picks_buffer;
} BankUse;

#define LIST_OF(Type)                                                                                        \
    struct {                                                                                                 \
        Type *items;                                                                                         \
        size_t count, capacity;                                                                              \
    }

typedef struct Compiled {
    LIST_OF(Launch) launches;
    LIST_OF(Shader) shaders;
    LIST_OF(Store) regions;
    LIST_OF(Given) givens;
    LIST_OF(Lifetime) buffers; /* in the one buffer of values */
    LIST_OF(float) vectors;
    uint32_t *buffer_of; /* [value] */
    BankUse *banks;
    uint32_t slot_count, draft_start; /* the drafter's first launch, or their count */
    uint64_t value_bytes, unit_bytes[STATE_KINDS];
    Arena arena;
} Compiled;

/* No buffer will be larger than the adapter allows, but a state's may. Call compiled_free even after a
 * failure. */
bool compile_program(Compiled *compiled, const Program *program, const DeviceConfig *config,
                     const Adapter *adapter, Error *error);
void compiled_free(Compiled *compiled);

#define PLAIN_VARIANT "wgsl"
#define HALVES_VARIANT "wgsl16" /* whose prefill multiplies quantised weights in halves */

static inline bool uses_halves(const Adapter *adapter, const DeviceConfig *config) {
    return adapter->has_halves && (!config->variant || strcmp(config->variant, HALVES_VARIANT) == 0);
}

static inline uint32_t most_expert_runs(uint32_t experts, uint32_t items) {
    return items / GEMM_SIDE + (items < experts ? items : experts);
}
