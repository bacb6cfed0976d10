/* Hopper's warpgroup products: four warps multiply their A fragments by a B that stays in shared memory. */
#pragma once

#include "device/cuda/kernels/common.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/* For rows of 128 bytes, swizzled, in runs of eight that start at multiples of 1024. */
DEVICE uint64_t warpgroup_descriptor(uint32_t address) {
    return (address & 0x3FFFF) >> 4 | 1ull << 16 | (1024ull >> 4) << 32 | 1ull << 62;
}

DEVICE void warpgroup_begin(void) {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

DEVICE void warpgroup_commit(void) {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

DEVICE void warpgroup_await(void) {
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
}

/* A barrier of a block's warps, at which arriving and waiting are two steps. */
struct SplitBarrier {
    uint32_t address;

    METHOD void start(uint32_t warps) {
        __shared__ uint64_t state;
        address = shared_address(&state);
        if (threadIdx.x == 0)
            asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address), "r"(warps) : "memory");
        __syncthreads();
    }

    METHOD void arrive(void) const {
        __syncwarp();
        if (lane_id() == 0) asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address) : "memory");
    }

    /* Until every warp has made arrival number `round`. */
    METHOD void await(uint32_t round) const { await_phase(address, round); }
};

/* Keeps the compiler from moving a register's uses across the steps above. */
DEVICE void pin(float (&c)[16][4]) {
#pragma unroll
    for (int i = 0; i < 64; i++) asm volatile("" : "+f"(c[i / 4][i % 4])::"memory");
}

DEVICE void pin(uint4 &a) {
    asm volatile("" : "+r"(a.x), "+r"(a.y), "+r"(a.z), "+r"(a.w)::"memory");
}

#define SUMS_4(i) "+f"(c[i][0]), "+f"(c[i][1]), "+f"(c[i][2]), "+f"(c[i][3])
#define SUMS_16(i) SUMS_4(i), SUMS_4(i + 1), SUMS_4(i + 2), SUMS_4(i + 3)

/* c[n] += a b, laid out as by `mma` for each eight columns. */
DEVICE void warpgroup_mma(float (&c)[16][4], uint4 a, uint64_t b) {
    asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 "
                 "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
                 "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "
                 "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "
                 "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}, "
                 "{%64, %65, %66, %67}, %68, 1, 1, 1, 0;"
                 : SUMS_16(0), SUMS_16(4), SUMS_16(8), SUMS_16(12)
                 : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b));
}

#undef SUMS_4
#undef SUMS_16

#endif
