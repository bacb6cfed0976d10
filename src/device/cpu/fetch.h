/* Prefetching. The address may lie past any allocation: nothing is read, and nothing can fault. */
#pragma once

#include <stddef.h>

enum { CACHE_LINE = 64 };

/* Into the second-level cache. The first has room for fewer misses in flight, and on Zen 4 fetching into it
 * reads memory a quarter more slowly. */
static inline void fetch(const void *base, ptrdiff_t ahead) {
    __builtin_prefetch((const char *)base + ahead, 0, 2);
}

static inline void fetch_run(const void *base, size_t bytes, size_t ahead) {
    for (size_t at = 0; at < bytes; at += CACHE_LINE) fetch(base, (ptrdiff_t)(ahead + at));
}
