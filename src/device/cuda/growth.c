#include "device/cuda/growth.h"

#include <cuda.h>
#include <pthread.h>
#include <stdatomic.h>

#include "device/cuda/kernels/kernels.h"
#include "device/cuda/status.h"

enum { LEAST_PIECE = 32 << 20, MOST_PIECES = 64, DRIVER_VERSION = 12000 };

/* The runtime has no calls for this, and the plug-in must load where there is no driver to link with. */
#define DRIVER_CALLS(X)                                                                                      \
    X(cuMemAddressReserve)                                                                                   \
    X(cuMemAddressFree)                                                                                      \
    X(cuMemCreate)                                                                                           \
    X(cuMemRelease) X(cuMemMap) X(cuMemUnmap) X(cuMemSetAccess) X(cuMemGetAllocationGranularity)

static struct {
#define DECLARE(name) __typeof__(name) *(name);
    DRIVER_CALLS(DECLARE)
    bool complete;
} driver;

static _Atomic uint64_t promised[MOST_GPUS];

static bool find_call(const char *name, void *pointer_address) {
    enum cudaDriverEntryPointQueryResult found;
#if CUDART_VERSION >= 12050
    cudaError_t status = cudaGetDriverEntryPointByVersion(name, pointer_address, DRIVER_VERSION, 0, &found);
#else
    cudaError_t status = cudaGetDriverEntryPoint(name, pointer_address, 0, &found);
#endif
    return status == cudaSuccess && found == cudaDriverEntryPointSuccess;
}

static void find_calls(void) {
#define FIND(name) find_call(#name, (void *)&driver.name) &&
    driver.complete = DRIVER_CALLS(FIND) true;
}

static CUmemAllocationProp on_this_card(void) {
    CUmemAllocationProp kind = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    cudaGetDevice(&kind.location.id);
    return kind;
}

static bool reserve(Growth *g, uint64_t bytes) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_calls);
    CUmemAllocationProp kind = on_this_card();
    CUdeviceptr start;
    size_t grain;
    if (!driver.complete ||
        driver.cuMemGetAllocationGranularity(&grain, &kind, CU_MEM_ALLOC_GRANULARITY_RECOMMENDED) ||
        driver.cuMemAddressReserve(&start, round_up(bytes, grain), grain, 0, 0))
        return false;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver gives addresses as integers
    *g = (Growth){(uint8_t *)start, round_up(bytes, grain),
                  .piece = round_up(MAX(bytes / MOST_PIECES, LEAST_PIECE), grain)};
    promised[on_this_card().location.id] += g->bytes;
    return true;
}

bool growth_open(Growth *g, uint64_t bytes, const char *what, cudaStream_t stream, Error *error) {
    if (bytes > LEAST_PIECE && reserve(g, bytes)) return true;
    *g = (Growth){NULL, bytes, bytes};
    return cuda_allocate(&g->start, bytes, what, error) &&
           cuda_ok(cudaMemsetAsync(g->start, 0, bytes, stream), "starting", error);
}

static CUresult map_piece(CUdeviceptr at, size_t bytes) {
    CUmemAllocationProp kind = on_this_card();
    CUmemAccessDesc access = {kind.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemGenericAllocationHandle memory;
    CUresult result = driver.cuMemCreate(&memory, bytes, &kind, 0);
    if (result) return result;
    result = driver.cuMemMap(at, bytes, 0, memory, 0);
    driver.cuMemRelease(memory); /* the mapping keeps it */
    if (!result && (result = driver.cuMemSetAccess(at, bytes, &access, 1))) driver.cuMemUnmap(at, bytes);
    return result;
}

bool growth_commit(Growth *g, uint64_t bytes, cudaStream_t stream, Error *error) {
    while (g->committed < MIN(bytes, g->bytes)) {
        uint8_t *at = g->start + g->committed;
        size_t more = MIN(g->piece, g->bytes - g->committed);
        CUresult result = map_piece((CUdeviceptr)at, more);
        if (result == CUDA_ERROR_OUT_OF_MEMORY) {
            error_set(error, ERROR_OUT_OF_MEMORY, "another program has taken the GPU memory for the context");
            return fail_remedy(error, "Free some GPU memory, or load the model again.");
        }
        if (result)
            return fail(error, ERROR_DEVICE, "the GPU's driver failed to map memory, with code %d", result);
        g->committed += more;
        promised[on_this_card().location.id] -= more;
        if (!cuda_ok(cudaMemsetAsync(at, 0, more, stream), "growing the context", error)) return false;
    }
    return true;
}

void growth_close(Growth *g) {
    if (g->piece) {
        for (uint64_t at = 0; at < g->committed; at += g->piece)
            driver.cuMemUnmap((CUdeviceptr)g->start + at, MIN(g->piece, g->committed - at));
        driver.cuMemAddressFree((CUdeviceptr)g->start, g->bytes);
        promised[on_this_card().location.id] -= g->bytes - g->committed;
    } else {
        cudaFree(g->start);
    }
    *g = (Growth){0};
}

uint64_t growth_promised(void) {
    return promised[on_this_card().location.id];
}
