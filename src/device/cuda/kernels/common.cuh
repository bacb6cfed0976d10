/* What all kernels share: launching, asynchronous copies, tensor-core steps and warp sums. */
#pragma once

#include <cuda_fp16.h>

#include <atomic>

#include "device/cuda/kernels/kernels.h"

#define DEVICE static __device__ __forceinline__
#define METHOD __device__ __forceinline__
#define SHARED_WITH_HOST static __host__ __device__ __forceinline__
#define ARGUMENT const __grid_constant__

enum { WARP = 32, MOST_GRID_ROWS = 65535 /* along any axis but the first */ };
static const uint32_t ALL_LANES = 0xFFFFFFFF;
static const float HALF_MAX = 65504;

SHARED_WITH_HOST uint32_t parts_of(uint32_t total, uint32_t part) {
    return (total + part - 1) / part;
}

/* Every kernel asks for the same division of on-chip memory, or two could not share a processor. */
template <auto kernel> static cudaError_t configure(const Gpu *gpu) {
    cudaFuncAttributes attributes;
    cudaError_t status = cudaFuncGetAttributes(&attributes, kernel);
    if (status == cudaSuccess)
        status = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                      (int)(gpu->shared_bytes - attributes.sharedSizeBytes));
    if (status == cudaSuccess)
        status = cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout,
                                      cudaSharedmemCarveoutMaxShared);
    return status;
}

template <auto kernel, typename... Arguments>
static void launch(Gpu *gpu, dim3 grid, uint32_t threads, size_t shared_bytes,
                   const Arguments &...arguments) {
    static std::atomic<uint64_t> configured_cards;
    uint64_t card = 1ull << gpu->card;
    if (gpu->failure == cudaSuccess && !(configured_cards & card) &&
        (gpu->failure = configure<kernel>(gpu)) == cudaSuccess)
        configured_cards |= card;
    if (gpu->failure != cudaSuccess || !grid.x || !grid.y || !grid.z) return;
    gpu->held_bytes = 0;
    cudaLaunchAttribute overlap = {cudaLaunchAttributeProgrammaticStreamSerialization};
    overlap.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t config = {grid, threads, shared_bytes, gpu->stream, &overlap, gpu->dependent_launch};
    gpu->failure = cudaLaunchKernelEx(&config, kernel, arguments...);
}

static inline void mark_used(Gpu *gpu, Kernel kernel, int format = 0) {
    gpu->used[kernel][format] = true;
}

/* Waits for the kernel before this one, and lets the next one start. Every kernel calls it before it writes
 * to GPU memory. So when a kernel starts (unless by start_next), all but the one before it are complete, and
 * until this call it may read whatever that one does not write: weights, the step, older values. */
DEVICE void await_inputs(void) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;\n\tgriddepcontrol.launch_dependents;" ::: "memory");
#endif
}

/* Lets the next kernel start before this one has waited, if Gpu.next_is_patient allowed that. */
DEVICE void start_next(bool allowed) {
#if __CUDA_ARCH__ >= 900
    if (allowed) asm volatile("griddepcontrol.launch_dependents;");
#endif
}

DEVICE uint32_t lane_id(void) {
    return threadIdx.x % WARP;
}

/* The shuffle tells the compiler that the whole warp agrees. */
DEVICE uint32_t warp_id(void) {
    return __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0);
}

/* Over each aligned run of `lanes`, a power of two. */
DEVICE float lanes_sum(float value, uint32_t lanes = WARP) {
#pragma unroll
    for (uint32_t step = 1; step < WARP; step *= 2)
        if (step < lanes) value += __shfl_xor_sync(ALL_LANES, value, step);
    return value;
}

DEVICE float lanes_max(float value, uint32_t lanes = WARP) {
#pragma unroll
    for (uint32_t step = 1; step < WARP; step *= 2)
        if (step < lanes) value = fmaxf(value, __shfl_xor_sync(ALL_LANES, value, step));
    return value;
}

DEVICE uint32_t sum_up_to_lane(uint32_t value) {
    for (uint32_t step = 1; step < WARP; step *= 2) {
        uint32_t below = __shfl_up_sync(ALL_LANES, value, step);
        if (lane_id() >= step) value += below;
    }
    return value;
}

DEVICE float sigmoid(float x) {
    return __fdividef(1, 1 + __expf(-x));
}

/* For those that a Source takes. */
DEVICE float activate_usual(float x, Activation activation) {
    return activation == ACTIVATION_SILU ? x * sigmoid(x) : sigmoid(x);
}

/* For those that a Sink takes. (1 + tanh y) / 2 is sigmoid(2 y). */
DEVICE float activate(float x, Activation activation) {
    if (activation <= ACTIVATION_SIGMOID) return activate_usual(x, activation);
    if (activation >= ACTIVATION_RELU_SQUARED) return activation == ACTIVATION_NONE ? x : x < 0 ? 0 : x * x;
    return x * sigmoid(x * (activation == ACTIVATION_GELU_TANH ? fmaf(0.0713548163f * x, x, 1.59576912f)
                                                               : 1.702f));
}

DEVICE float activate_any(float x, Activation activation) {
    if (activation == ACTIVATION_GELU) return x * (1 + erff(x * 0.707106781f)) / 2;
    return activation == ACTIVATION_TANH ? tanhf(x) : activate(x, activation);
}

DEVICE float softplus(float x) {
    return x > 20 ? x : log1pf(expf(x));
}

/* Four floats at once, for code that serves both float and float4. */
DEVICE float4 operator+(float4 a, float4 b) {
    return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
}

DEVICE float4 operator*(float4 a, float4 b) {
    return {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w};
}

DEVICE float4 operator*(float4 a, float b) {
    return a * float4{b, b, b, b};
}

DEVICE float4 activate(float4 x, Activation activation) {
    return {activate(x.x, activation), activate(x.y, activation), activate(x.z, activation),
            activate(x.w, activation)};
}

/* The warps' sums meet in `sums`, which nothing else may be using. */
DEVICE float block_sum(float value, float sums[WARP]) {
    value = lanes_sum(value);
    if (lane_id() == 0) sums[threadIdx.x / WARP] = value;
    __syncthreads();
    return lanes_sum(lane_id() < blockDim.x / WARP ? sums[lane_id()] : 0);
}

/* The block multiplies each run of `block` of the `count` values in shared memory by a Hadamard matrix of
 * ones. */
DEVICE void transform_runs(float *values, uint32_t count, uint32_t block) {
    for (uint32_t distance = 1; distance < block; distance *= 2) {
        __syncthreads();
        for (uint32_t pair = threadIdx.x; pair < count / 2; pair += blockDim.x) {
            uint32_t i = 2 * pair - (pair & (distance - 1));
            float a = values[i], b = values[i + distance];
            values[i] = a + b, values[i + distance] = a - b;
        }
    }
    __syncthreads();
}

DEVICE float norm_factor(float squares, const NormOp &norm) {
    return rsqrtf(squares / (float)norm.group + norm.epsilon);
}

/* For one warp and the `norm.group` values at `x`. */
DEVICE float norm_factor_of(const float *x, const NormOp &norm) {
    float squares = 0;
#pragma unroll 8
    for (uint32_t i = lane_id(); i < norm.group; i += WARP) squares = fmaf(x[i], x[i], squares);
    return norm_factor(lanes_sum(squares), norm);
}

DEVICE half2 as_halves(uint32_t bits) {
    return *reinterpret_cast<half2 *>(&bits);
}

DEVICE uint32_t as_bits(half2 halves) {
    return *reinterpret_cast<uint32_t *>(&halves);
}

DEVICE uint32_t pack_halves(float low, float high) {
    return as_bits(__floats2half2_rn(low, high));
}

/* Of nibbles n and n + 4. Their three low bits are the top of a half's mantissa and the bottom of its
 * exponent. */
DEVICE half2 twice_e2m1(uint32_t word, int n) {
    uint32_t signs = word << (12 - 4 * n), rest = n < 3 ? word << (9 - 4 * n) : word >> 3;
    return __hmul2(as_halves((signs & 0x80008000) | (rest & 0x0E000E00)), __float2half2_rn(0x1p15f));
}

template <typename T> DEVICE T load_as(const void *address) {
    return *static_cast<const T *>(address);
}

DEVICE void prefetch(const void *address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

#if __CUDA_ARCH__ >= 900

/* True in one lane of the warp. */
DEVICE bool elected(void) {
    uint32_t chosen;
    asm volatile("{\n\t.reg .pred one;\n\telect.sync _|one, 0xFFFFFFFF;\n\tselp.u32 %0, 1, 0, one;\n}"
                 : "=r"(chosen));
    return chosen;
}

/* Makes this thread's writes to shared memory visible to the tensor cores and the copy engine. */
DEVICE void publish_shared(void) {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/* Until the mbarrier at `address` has completed that phase. */
DEVICE void await_phase(uint32_t address, uint32_t phase) {
    asm volatile(
        "{\n\t.reg .pred done;\n"
        "again:\n\tmbarrier.try_wait.parity.shared.b64 done, [%0], %1;\n\t@!done bra again;\n}" ::"r"(
            address),
        "r"(phase % 2)
        : "memory");
}

#endif

/* A warp brings `bytes`, a multiple of 16, as far as L2. */
DEVICE void prefetch_run(const uint8_t *from, uint32_t bytes) {
#if __CUDA_ARCH__ >= 900
    if (bytes && elected())
        asm volatile("{\n\t.reg .b64 once;\n\tcreatepolicy.fractional.L2::evict_first.b64 once;\n\t"
                     "cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, once;\n}" ::"l"(from),
                     "r"(bytes));
#else
    for (uint32_t at = lane_id() * 64; at < bytes; at += WARP * 64) prefetch(from + at);
#endif
}

DEVICE uint8_t *dynamic_shared(void) {
    extern __shared__ uint4 dynamic[];
    return (uint8_t *)dynamic;
}

DEVICE void prefetch_near(const void *address) {
    asm volatile("prefetch.global.L1 [%0];" ::"l"(address) : "memory");
}

DEVICE uint32_t shared_address(const void *pointer) {
    return (uint32_t)__cvta_generic_to_shared(pointer);
}

/* Starts a copy of 16 bytes to shared memory. */
DEVICE void copy_async(uint32_t to, const void *from) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
}

/* As copy_async, but it reads nothing and stores zeros unless `valid`. */
DEVICE void copy_async_or_zero(uint32_t to, const void *from, bool valid) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(valid ? 16 : 0)
                 : "memory");
}

DEVICE void commit_copies(void) {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

/* Until all but the thread's latest `PENDING` commits have landed. */
template <int PENDING> DEVICE void await_copies(void) {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

/* Four 8 x 8 matrices of halves. Lane i gives the address of row i % 8 of matrix i / 8. */
DEVICE uint4 load_matrices(uint32_t address) {
    uint4 m;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                 : "r"(address)
                 : "memory");
    return m;
}

DEVICE uint4 load_matrices_transposed(uint32_t address) {
    uint4 m;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                 : "r"(address)
                 : "memory");
    return m;
}

/* c[16][8] += a[16][16] b[16][8]. Lane 4 g + t holds columns 2 t and 2 t + 1 of rows g and g + 8 of c. */
DEVICE void mma(float c[4], uint4 a, uint32_t b0, uint32_t b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}
