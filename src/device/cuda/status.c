#include "device/cuda/status.h"

#include "base/memory.h"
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

static bool check_locking(cudaError_t status, uint64_t bytes, const char *what, Error *error) {
    if (status != cudaErrorMemoryAllocation) return cuda_ok(status, "allocating memory", error);
    error_set(error, ERROR_OUT_OF_MEMORY, "the driver cannot lock %llu MB of RAM for %s",
              (unsigned long long)ceil_div(bytes, 1000000), what);
    return fail_remedy(error, "Lower --expert-pin-mib, or use --device cpu.");
}

bool cuda_allocate_pinned(void *pointer_address, uint64_t bytes, const char *what, Error *error) {
    return check_locking(cudaMallocHost(pointer_address, MAX(bytes, 1)), bytes, what, error);
}

uint8_t *cuda_map_pinned(uint64_t bytes, const char *what, Error *error) {
    uint8_t *memory = mem_map(bytes, true);
    cudaError_t status =
        memory ? cudaHostRegister(memory, bytes, cudaHostRegisterMapped | cudaHostRegisterPortable)
               : cudaErrorMemoryAllocation;
    if (check_locking(status, bytes, what, error)) return memory;
    mem_unmap(memory, bytes);
    return NULL;
}

void cuda_unmap_pinned(uint8_t *memory, uint64_t bytes) {
    if (memory) cudaHostUnregister(memory);
    mem_unmap(memory, bytes);
}
