/* How a device and the tier code speak of routed experts.
 *
 * A device keeps experts in one pool, and reaches them only through its slot table, which maps each expert
 * to a byte offset in the pool or to NO_SLOT. The tier code decides the offsets. */
#pragma once

#include <stdint.h>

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
