#include "device/cpu/kernels.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The compiler's test also asks whether the system saves the registers, but not every one knows these two. */
static bool has_f16c(void) {
    unsigned a, b, c, d;
    return __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C);
}

static bool has_avx_vnni(void) {
    unsigned a, b, c, d;
    return __get_cpuid_count(7, 1, &a, &b, &c, &d) && (a & bit_AVXVNNI);
}

/* Linux saves the tile registers only for a process that has asked. */
static bool has_amx(void) {
#ifdef __linux__
    enum { TILES_AND_BF16 = 1 << 24 | 1 << 22, REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    unsigned a, b, c, d;
    return __get_cpuid_count(7, 0, &a, &b, &c, &d) && (d & TILES_AND_BF16) == TILES_AND_BF16 &&
           __builtin_cpu_supports("avx512bf16") &&
           syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
#else
    return false;
#endif
}
#endif

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

size_t usable_kernels(const Kernels *tables[MAX_VARIANTS]) {
    size_t count = 0;
#ifdef __wasm__
    tables[count++] = &kernels_wasm;
#else
    tables[count++] = &kernels_generic;
#endif
#ifdef __x86_64__
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !has_f16c()) return count;
    tables[count++] = &kernels_avx2;
    if (has_avx_vnni()) tables[count++] = &kernels_avx2_vnni;
    if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
        !__builtin_cpu_supports("avx512vl") || !__builtin_cpu_supports("avx512dq"))
        return count;
    tables[count++] = &kernels_avx512;
    if (!__builtin_cpu_supports("avx512vnni")) return count;
    tables[count++] = &kernels_avx512_vnni;
    if (has_amx()) tables[count++] = &kernels_amx;
#elif defined(__aarch64__) && defined(__linux__)
    if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) tables[count++] = &kernels_neon;
#endif
    return count;
}
