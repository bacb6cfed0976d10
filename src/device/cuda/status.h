/* The CUDA runtime's failures as Errors. */
#pragma once

#include <cuda_runtime_api.h>

#include "base/error.h"

/* `doing` completes "the GPU failed while ...". */
bool cuda_ok(cudaError_t status, const char *doing, Error *error);
/* Takes at least a byte, and names `what` if there is no room. */
bool cuda_allocate(void *pointer_address, uint64_t bytes, const char *what, Error *error);
