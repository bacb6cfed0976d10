/* The routed experts: their pool, the slot table, and the rounds of an instruction that cannot use them all
 * where they lie.
 *
 * The pool may go on into pinned RAM. In decode a kernel copies the picked experts from there, or hands them
 * to the crew. In prefill the host has them copied, beside the products. */
#pragma once

#include "device/cuda/crew.h"
#include "device/cuda/uploader.h"

typedef struct Bank {
    Record record;
    size_t first;            /* entry of the table */
    uint32_t absent, in_ram; /* experts */
    uint32_t picks;
    uint64_t picks_offset; /* in REGION_ROUTES */
} Bank;

/* Two halves of GPU memory: in prefill one is filled from RAM while the kernels read the other. Decode
 * takes them as one. */
typedef struct Staging {
    uint8_t *halves;
    uint64_t half_bytes;
    cudaStream_t stream;
    cudaEvent_t filled, used[2];
    uint32_t turn;
} Staging;

typedef struct Pool {
    const Program *program;
    const Compiled *compiled;
    Bank *banks;
    size_t entries, absent;
    uint8_t *records, *ram;
    uint64_t bytes, ram_bytes;
    /* Each record's distance from `records`, modulo 2^64. After every bank's entries come the current
     * round's. */
    uint64_t *table, *gpu_table;
    size_t stale_first, stale_end; /* entries that the GPU has yet to be sent */
    Staging staging;
    Crew *crew;  /* or NULL */
    bool helped; /* the step is one that it takes part in */

    Watch watch;
    uint8_t *routes; /* pinned: a copy of REGION_ROUTES */
    bool pending;
    uint32_t *wanted; /* [expert]: not zero if chosen, and not yet multiplied */
    uint32_t *missing;
    Arena arena;
} Pool;

/* The GPU memory that pool_extend takes. */
uint64_t pool_staging_bytes(const Program *program);

/* The caller closes it even after a failure. */
bool pool_open(Pool *pool, const Program *program, const Compiled *compiled, Error *error);
void pool_close(Pool *pool);
bool pool_reserve(Pool *pool, uint64_t bytes, Error *error);
bool pool_extend(Pool *pool, uint64_t bytes, const DeviceConfig *config, Error *error);
uint8_t *pool_address(const Pool *pool, uint64_t offset);

void pool_map(Pool *pool, const ExpertSlot *slots, size_t count);
bool pool_place(Pool *pool, const ExpertSlot *slots, size_t count, const Gpu *gpu, Uploader *uploader,
                Error *error);
/* Brings the GPU's table up to date. */
void pool_send_table(Pool *pool, Gpu *gpu);

static inline uint64_t pool_entry(const Pool *pool, const uint8_t *record) {
    return (uintptr_t)record - (uintptr_t)pool->records;
}

static inline bool entry_is_in_ram(const Pool *pool, uint64_t entry) {
    return entry != NO_SLOT && entry >= pool->bytes;
}

/* rounds.c */

/* Whether a step of decode rows runs from start to end without the host. */
static inline bool pool_runs_alone(const Pool *pool) {
    return pool->absent == 0 && pool->watch < WATCH_PICKS;
}

/* Launches an OP_EXPERTS instruction for the experts that have a slot. Unless it is done, call it again. */
RunStatus pool_launch(Pool *pool, const Instruction *instruction, RowSplit rows, Gpu *gpu,
                      MissingExperts *missing);
/* Queues the copy of every bank's picks to the host. */
void pool_fetch_routes(Pool *pool, uint32_t rows, Gpu *gpu);
/* From picks that have reached the host. */
void pool_count_uses(const Pool *pool, uint32_t bank, uint32_t rows, uint32_t *uses);
