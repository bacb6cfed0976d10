/* Packs buffers with known lifetimes into one region, so that those never alive together share memory. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct Lifetime {
    uint64_t bytes;       /* 0 takes no room */
    uint32_t first, last; /* the device's own instruction numbers, both included */
    uint64_t offset;      /* the result */
} Lifetime;

/* Sets every offset to a multiple of `alignment`, and returns the region's size. */
uint64_t layout_buffers(Lifetime *buffers, size_t count, uint64_t alignment);
