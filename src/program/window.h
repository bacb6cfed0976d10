/* Keys and values that are only read through a window need no pages. A device may keep them in a ring, which
 * is part of the slot: page p lies at place p % ring_pages.
 *
 * A ring has room for the window and PAGE_TOKENS new rows, so rows that prove wrong overwrite nothing that
 * is still needed. A sequence with more rows in a step puts the pages that it starts into scratch. The last
 * of those are copied to the ring once every op has read it. */
#pragma once

#include "program/tail.h"

SHARED_INLINE uint32_t window_ring_pages(uint32_t window) {
    return (window + 2 * PAGE_TOKENS - 3) / PAGE_TOKENS + 1;
}

/* The pages of a sequence's `rows` from `index` on that lie in scratch. */
typedef struct Spill {
    uint32_t first, count;
} Spill;

SHARED_INLINE Spill spill_of(uint32_t index, uint32_t rows) {
    Spill spill = {(index + PAGE_TOKENS - 1) / PAGE_TOKENS, 0};
    if (rows > PAGE_TOKENS) spill.count = (index + rows - 1) / PAGE_TOKENS + 1 - spill.first;
    return spill;
}

/* Where the scratch of a step's sequence number `sequence` starts, in pages, and how much a step may take. */
SHARED_INLINE uint32_t scratch_page_of(uint32_t first_row, uint32_t sequence) {
    return first_row / PAGE_TOKENS + sequence;
}

static inline uint32_t scratch_pages(uint32_t rows, uint32_t sequences) {
    return scratch_page_of(rows, sequences);
}

/* Sets State.window where a ring will do, unless `context` tokens are too few for that to save memory. Those
 * states take KV_INT8 in place of a coarse format. */
void program_use_rings(Program *program, uint32_t context);

/* Whether its sequences need slots. */
bool program_has_slots(const Program *program);
