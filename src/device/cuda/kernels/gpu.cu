/* Which of the build's architectures the driver chose for this card. */
#include "device/cuda/kernels/kernels.h"

enum { HAS_DEPENDENT_LAUNCH = 1, HAS_WARPGROUPS = 2 };

#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
#define FEATURES (HAS_DEPENDENT_LAUNCH | HAS_WARPGROUPS)
#elif __CUDA_ARCH__ >= 900
#define FEATURES HAS_DEPENDENT_LAUNCH
#else
#define FEATURES 0
#endif

__device__ uint32_t weir_cuda_features = FEATURES;

cudaError_t gpu_describe(Gpu *gpu, uint32_t number) {
    uint32_t features = 0;
    int card = (int)number, processors = 0, shared_bytes = 0;
    cudaError_t status = cudaSetDevice(card);
    if (status == cudaSuccess) status = cudaMemcpyFromSymbol(&features, weir_cuda_features, sizeof features);

    if (status == cudaSuccess)
        status = cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, card);
    if (status == cudaSuccess)
        status = cudaDeviceGetAttribute(&shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, card);
    *gpu = {NULL, number, (uint32_t)processors, (uint32_t)shared_bytes};
    gpu->dependent_launch = features & HAS_DEPENDENT_LAUNCH;
    gpu->warpgroups = features & HAS_WARPGROUPS;
    return status;
}
