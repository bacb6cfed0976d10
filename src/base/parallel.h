/* A loop over short-lived threads, for loading and converting. Steps use a device's own team instead. */
#pragma once

#include <stddef.h>

#include "base/error.h"

/* `worker` is below the thread count, and no two jobs run with the same one at once. */
typedef bool ParallelJob(void *context, size_t index, uint32_t worker, Error *error);

/* Runs jobs 0 to count - 1, and starts no more after one fails. */
bool parallel_for(uint32_t threads, size_t count, ParallelJob *job, void *context, Error *error);
