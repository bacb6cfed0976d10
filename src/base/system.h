/* What the machine offers, within the limits of the process's container. */
#pragma once

#include <stdint.h>

/* Physical cores that this process may use, capped by its CPU quota. At least 1. */
uint32_t system_cores(void);
/* Bytes that can be taken without swapping, counting reclaimable page cache; UINT64_MAX if unknown. */
uint64_t system_free_memory(void);
/* All of the memory, or the container's limit; UINT64_MAX if unknown. */
uint64_t system_total_memory(void);
/* This process's resident memory, and the most that it has been. */
uint64_t system_rss(void);
uint64_t system_peak_rss(void);
/* A monotonic clock. */
double system_seconds(void);
/* Differs from call to call; not for secrets. */
uint64_t system_entropy(void);
