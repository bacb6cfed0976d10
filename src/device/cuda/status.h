/* The CUDA runtime's failures as Errors. */
#pragma once

#include <cuda_runtime_api.h>

#include "base/error.h"
#include "device/cuda/kernels/kernels.h"

/* Keeps the first failure, as a launch does. */
static inline void gpu_note(Gpu *gpu, cudaError_t status) {
    if (gpu->failure == cudaSuccess) gpu->failure = status;
}

/* `doing` completes "the GPU failed while ...". */
bool cuda_ok(cudaError_t status, const char *doing, Error *error);
/* Takes at least a byte, and names `what` if there is no room. */
bool cuda_allocate(void *pointer_address, uint64_t bytes, const char *what, Error *error);
/* The same in RAM that kernels can read, for cudaFreeHost. */
bool cuda_allocate_pinned(void *pointer_address, uint64_t bytes, const char *what, Error *error);
/* The same on huge pages, which the CPU reads faster. NULL on failure. */
uint8_t *cuda_map_pinned(uint64_t bytes, const char *what, Error *error);
void cuda_unmap_pinned(uint8_t *memory, uint64_t bytes);
