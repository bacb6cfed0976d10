/* The routed experts: their pool, the slot table, and the rounds of an instruction that misses some. */
#pragma once

#include "device/cuda/uploader.h"

typedef struct Bank {
    Record record;
    size_t first;    /* entry of the table */
    uint32_t absent; /* experts at NO_SLOT */
} Bank;

typedef struct Pool {
    const Program *program;
    Bank *banks;
    size_t entries, absent;
    uint8_t *records;
    uint64_t bytes;
    uint64_t *table, *gpu_table; /* after every bank's entries comes the table of the current round */

    bool pending;
    bool *wanted; /* [expert]: chosen, and not yet multiplied */
    uint32_t *missing;
    Pick *picks;
    Arena arena;
} Pool;

/* The caller closes it even after a failure. */
bool pool_open(Pool *pool, const Program *program, uint32_t max_rows, const Gpu *gpu, Error *error);
void pool_close(Pool *pool);
bool pool_reserve(Pool *pool, uint64_t bytes, Error *error);
bool pool_place(Pool *pool, const ExpertSlot *slots, size_t count, const Gpu *gpu, Uploader *uploader,
                Error *error);
/* Launches an OP_EXPERTS instruction for the experts that have a slot. If some have none, it returns false
 * and is to be called again. */
bool pool_launch(Pool *pool, const Instruction *instruction, RowSplit rows, Gpu *gpu,
                 MissingExperts *missing);
