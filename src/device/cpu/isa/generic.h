/* Vectors without intrinsics, for any architecture: the compiler uses what the target's baseline has. These
 * are also the contracts for the other instruction sets. No pointer need be aligned. */
#pragma once

#include <math.h>

#include "device/cpu/isa/vector.h"
#include "quant/half.h"

enum {
    LANES = 4,
    /* Rows of a float product's tile when it is a whole strip wide, and when it is half of one. */
    WIDE_TILE_ROWS = 1,
    NARROW_TILE_ROWS = 4,
    DOT_TILE_ROWS = 2, /* of a quantised product's tile, which is always a strip wide */
    /* Whether a running dot product is kept as two 16-bit sums a lane. They wrap, and must end in range. */
    DOT_IS_NARROW = true,
    DOT_IS_SIGNED = false /* whether it takes levels as signed bytes */
};

typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef uint32_t Ints __attribute__((vector_size(4 * LANES)));

typedef int32_t SignedInts __attribute__((vector_size(4 * LANES)));
typedef uint16_t Shorts __attribute__((vector_size(4 * LANES)));
typedef int16_t SignedShorts __attribute__((vector_size(4 * LANES)));

/* Stops the compiler from loading a vector again for each use. */
#define KEEP_IN_REGISTER(x) (void)(x)

INLINE Ints vi_set(int32_t x) {
    return (Ints){0} + (uint32_t)x;
}

INLINE Ints vi_load(const void *from) {
    Ints x;
    memcpy(&x, from, sizeof x);
    return x;
}

#define vi_add(a, b) ((a) + (b))
#define vi_and(a, b) ((a) & (b))
#define vi_shift_left(x, bits) ((x) << (bits))
#define vi_shift_right(x, bits) ((x) >> (bits))
#define vi_shift_right_signed(x, bits) ((Ints)((SignedInts)(x) >> (bits)))
#define vf_from_bits(x) ((Floats)(x))
#define vf_to_bits(x) ((Ints)(x))
#define vf_from_ints(x) __builtin_convertvector((SignedInts)(x), Floats)

#define vf_set(x) vf_from_bits(vi_set((int32_t)float_to_bits(x)))
#define vf_load(from) vf_from_bits(vi_load(from))
#define vf_add(a, b) ((a) + (b))
#define vf_sub(a, b) ((a) - (b))
#define vf_mul(a, b) ((a) * (b))
#define vf_div(a, b) ((a) / (b))
/* Rounded once or twice. */
#define vf_fma(a, b, c) ((a) * (b) + (c))

INLINE Floats choose(SignedInts condition, Floats yes, Floats no) {
    return (Floats)((condition & (SignedInts)yes) | (~condition & (SignedInts)no));
}

/* Both give b if either is NaN. */
INLINE Floats vf_max(Floats a, Floats b) {
    return choose(a > b, a, b);
}

INLINE Floats vf_min(Floats a, Floats b) {
    return choose(a < b, a, b);
}

INLINE float vf_sum(Floats x) {
    return (x[0] + x[2]) + (x[1] + x[3]);
}

INLINE float vf_largest(Floats x) {
    return MAX(MAX(x[0], x[2]), MAX(x[1], x[3]));
}

INLINE bool vf_any_greater(Floats a, Floats b) {
    SignedInts greater = a > b;
    return greater[0] | greater[1] | greater[2] | greater[3];
}

INLINE Ints vi_load_u16(const void *from) {
    const uint16_t *halves = from;
    return (Ints){halves[0], halves[1], halves[2], halves[3]};
}

INLINE Floats vf_load_f16(const void *from) {
    Ints half = vi_load_u16(from);
    SignedInts rest = (SignedInts)(half & 0x7FFF);
    SignedInts normal = ((rest << 13) + (112 << 23)) | ((rest >= 0x7C00) & 0x7F800000);
    Floats magnitude = choose(rest < 0x400, vf_from_ints(rest) * 0x1p-24f, (Floats)normal);
    return vf_from_bits(vf_to_bits(magnitude) | (half & 0x8000) << 16);
}

INLINE Floats vf_load_bf16(const void *from) {
    return vf_from_bits(vi_load_u16(from) << 16);
}

/* Sixteen bytes, repeated to fill the vector. */
#define vi_load_table vi_load

/* Replaces each byte of `at`, which is under 16, with that byte of such a table. */
static __attribute__((noinline)) Ints vi_look_up(Ints table, Ints at) {
    uint8_t *bytes = (uint8_t *)&at;
    for (size_t i = 0; i < sizeof at; i++) bytes[i] = ((const uint8_t *)&table)[bytes[i]];
    return at;
}

INLINE void vf_store(float *to, Floats x) {
    memcpy(to, &x, sizeof x);
}

#include "device/cpu/isa/four_lanes.h"

static inline void vf_store_f16(uint16_t *to, Floats x) {
    for (size_t i = 0; i < LANES; i++) to[i] = f16_from_float(x[i]);
}

/* A running dot product of each lane's four unsigned `codes` with the four signed bytes of x. */
INLINE Ints dot_start(Ints codes, Ints x) {
    Shorts even = (Shorts)((SignedShorts)((Shorts)x << 8) >> 8), odd = (Shorts)((SignedShorts)x >> 8);
    return (Ints)(((Shorts)codes & 255) * even + ((Shorts)codes >> 8) * odd);
}

INLINE Ints dot_add(Ints dot, Ints codes, Ints x) {
    return (Ints)((Shorts)dot + (Shorts)dot_start(codes, x));
}

/* The sum so far, times `factor`, which is 1 unless DOT_IS_NARROW. */
INLINE Ints dot_total(Ints dot, int16_t factor) {
    return (Ints)((((SignedInts)(dot << 16) >> 16) + ((SignedInts)dot >> 16)) * factor);
}

#include "device/cpu/isa/plain_groups.h"
