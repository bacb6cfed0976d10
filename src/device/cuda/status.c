#include "device/cuda/status.h"

#include "base/size.h"

bool cuda_ok(cudaError_t status, const char *doing, Error *error) {
    if (status == cudaSuccess) return true;
    return fail(error, status == cudaErrorMemoryAllocation ? ERROR_OUT_OF_MEMORY : ERROR_DEVICE,
                "the GPU failed while %s: %s", doing, cudaGetErrorString(status));
}

bool cuda_allocate(void *pointer_address, uint64_t bytes, const char *what, Error *error) {
    cudaError_t status = cudaMalloc(pointer_address, MAX(bytes, 1));
    size_t free_bytes = 0, total_bytes = 0;
    if (status != cudaErrorMemoryAllocation || cudaMemGetInfo(&free_bytes, &total_bytes) != cudaSuccess)
        return cuda_ok(status, "allocating memory", error);
    error_set(error, ERROR_OUT_OF_MEMORY, "the GPU has %zu MB free, and %s take %llu MB",
              free_bytes / 1000000, what, (unsigned long long)ceil_div(bytes, 1000000));
    return fail_remedy(error, "Free some GPU memory, shorten the context, or use --device cpu.");
}

bool cuda_allocate_pinned(void *pointer_address, uint64_t bytes, const char *what, Error *error) {
    cudaError_t status = cudaMallocHost(pointer_address, MAX(bytes, 1));
    if (status != cudaErrorMemoryAllocation) return cuda_ok(status, "allocating memory", error);
    error_set(error, ERROR_OUT_OF_MEMORY, "the driver cannot lock %llu MB of RAM for %s",
              (unsigned long long)ceil_div(bytes, 1000000), what);
    return fail_remedy(error, "Lower --expert-pin-mib, or use --device cpu.");
}
