/* Brings the experts that a decode step picked from RAM to the card, without the host. */
#pragma once

#include "device/cuda/kernels/kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Table entries are distances from `pool`, and those of `pool_bytes` or more lead into RAM. */
typedef struct Gather {
    const Pick *picks;
    uint32_t count;
    const uint8_t *pool;
    uint64_t pool_bytes, record_bytes;
    const uint64_t *table;
    uint8_t *copies;     /* room for `count` records */
    uint64_t *new_table; /* gets the entry of each expert that is picked */
} Gather;

enum { MOST_GATHERED = 256 };

void launch_gather(Gpu *gpu, const Gather *gather);

#ifdef __cplusplus
}
#endif
