/* Prefetching. The address may lie past any allocation, which pointer arithmetic would not allow. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { CACHE_LINE = 64 };

static inline void fetch(const void *base, ptrdiff_t ahead) {
    __builtin_prefetch((const void *)((uintptr_t)base + ahead)); // NOLINT(performance-no-int-to-ptr)
}

static inline void fetch_run(const void *base, size_t bytes, size_t ahead) {
    for (size_t at = 0; at < bytes; at += CACHE_LINE) fetch(base, (ptrdiff_t)(ahead + at));
}
