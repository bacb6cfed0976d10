/* Prefetching. The address may lie past any allocation: nothing is read, and nothing can fault. */
#pragma once

#include <stddef.h>

enum { CACHE_LINE = 64 };

static inline void fetch(const void *base, ptrdiff_t ahead) {
    __builtin_prefetch((const char *)base + ahead);
}

static inline void fetch_run(const void *base, size_t bytes, size_t ahead) {
    for (size_t at = 0; at < bytes; at += CACHE_LINE) fetch(base, (ptrdiff_t)(ahead + at));
}
