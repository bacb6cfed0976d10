/* The experts that a decode step picked and RAM holds. The card copies some, and asks CPU threads for the
 * others' outputs. It writes to them only if it has something to ask, and the host's own thread has no part
 * in it. */
#pragma once

#include "device/cuda/kernels/kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { MOST_GATHERED = 256, MOST_HELPED_ROWS = 4, MOST_ERRANDS = 64, WHOLE_SHARE = 256 };

/* One row's use of one expert. */
typedef struct Errand {
    uint32_t entry, expert;
    const uint8_t *record;
} Errand;

/* In pinned RAM. The card raises `asked`, and the threads raise `answered` to it. */
typedef struct Mailbox {
    uint32_t asked, bank, count;
    float factors[MOST_HELPED_ROWS]; /* that each row's inputs still lack */
    Errand errands[MOST_ERRANDS];
    __attribute__((aligned(128))) uint32_t answered;
} Mailbox;

/* On the card: what it has asked. */
typedef struct Receipt {
    uint32_t share; /* of the experts that miss, in parts of WHOLE_SHARE. The host sets it */
    uint32_t asked, count, entries[MOST_ERRANDS];
} Receipt;

typedef struct Help {
    Mailbox *mailbox; /* NULL if the card copies them all */
    Receipt *receipt;
    float *inputs, *outputs; /* pinned: [row][whole units], and [errand][whole units] */
} Help;

/* Table entries are distances from `pool`, and those of `pool_bytes` or more lead into RAM. */
typedef struct Gather {
    const Pick *picks;
    uint32_t count;
    const uint8_t *pool;
    uint64_t pool_bytes, record_bytes;
    const uint64_t *table;
    uint8_t *copies;     /* room for `count` records */
    uint64_t *new_table; /* gets the entry of each expert that is picked, or NO_SLOT if the threads take it */
    Help help;
    uint32_t bank, rows;
    Source source;
} Gather;

void launch_gather(Gpu *gpu, const Gather *gather);
/* Waits for the threads, if they were asked, and puts what they found in Experts.outputs. */
void launch_collect(Gpu *gpu, const Help *help, const Experts *experts);

#ifdef __cplusplus
}
#endif
