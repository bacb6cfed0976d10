/* How a device and the tier code speak of routed experts.
 *
 * A device keeps experts in one pool, and reaches them only through its slot table, which maps each expert
 * to a byte offset in the pool or to NO_SLOT. The tier code decides the offsets. */
#pragma once

#include "program/program.h"

#define NO_SLOT UINT64_MAX

typedef struct ExpertSlot {
    uint32_t bank, expert;
    uint64_t offset; /* a sum of the device's record sizes, or NO_SLOT */
} ExpertSlot;

/* The distinct experts of one bank that a pending step still needs. */
typedef struct MissingExperts {
    uint32_t bank, count;
    const uint32_t *experts; /* the device's memory, valid until it runs again */
} MissingExperts;

/* What a step chose in one bank. */
typedef struct Routing {
    uint32_t rows;
    uint32_t *uses; /* [experts], the caller's: how many of the rows picked each */
    /* What the next bank's router makes of this bank's input, for each row. NULL without look-ahead. */
    const Pick *guesses;
} Routing;

enum { PACK_ROWS = 16 };

/* Rows of a matrix as its file has them, for the packed matrix that starts at `offset` in the pool. They
 * start at a multiple of PACK_ROWS, and end at one or at the matrix's end. */
typedef struct PackJob {
    const Matrix *matrix;
    uint32_t first_row, rows;
    uint8_t *bytes; /* aligned to 4, with room up to the next multiple of PACK_ROWS; may be overwritten */
    uint64_t offset;
    uint32_t thread; /* below the config's `readers`; no two jobs run with the same one at once */
} PackJob;
