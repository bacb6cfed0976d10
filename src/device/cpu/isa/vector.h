/* What the vector headers share. generic.h documents the operations that each of them defines. */
#pragma once

#include "device/cpu/kernels.h"

/* Tile sizes and formats are passed as constants to inlined code, whose loops then unroll into registers. */
#define INLINE static inline __attribute__((always_inline))
#ifdef __clang__
/* Given a count, Clang unrolls by it before inlining has made the bounds constant. */
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define UNROLL _Pragma("GCC unroll 16")
#endif
/* For a loop whose bounds come from a Scheme, which is not constant where SCHEME_INLINE does not inline. */
#ifdef __SANITIZE_ADDRESS__
#define SCHEME_UNROLL
#else
#define SCHEME_UNROLL UNROLL
#endif
#define ROLLED _Pragma("GCC unroll 1")

/* Keeps 127 over a group's largest magnitude finite. Smaller activations round towards zero. */
#define SMALLEST_MAGNITUDE 1e-30f
