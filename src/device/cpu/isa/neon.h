/* Thirty-two registers of four lanes, with the dot products of Armv8.2. generic.h has the contracts. */
#pragma once

#include <arm_neon.h>
#include <string.h>

#include "device/cpu/isa/vector.h"
#include "quant/half.h"

enum { LANES = 4, WIDE_TILE_ROWS = 6, NARROW_TILE_ROWS = 6, DOT_TILE_ROWS = 4 };
enum { DOT_IS_NARROW = false, DOT_IS_SIGNED = true };

typedef float32x4_t Floats;
typedef int32x4_t Ints;

#define KEEP_IN_REGISTER(x) (void)(x)

#define vf_set vdupq_n_f32
#define vf_load vld1q_f32
#define vf_store vst1q_f32
#define vf_add vaddq_f32
#define vf_sub vsubq_f32
#define vf_mul vmulq_f32
#define vf_div vdivq_f32
#define vf_fma(a, b, c) vfmaq_f32(c, a, b)
#define vf_sum vaddvq_f32
#define vf_largest vmaxvq_f32
#define vf_from_ints vcvtq_f32_s32
#define vf_from_bits vreinterpretq_f32_s32
#define vf_to_bits vreinterpretq_s32_f32
#define vi_set vdupq_n_s32
#define vi_add vaddq_s32
#define vi_and vandq_s32
#define vi_load_table vi_load
#define vi_shift_left(x, bits) ((Ints)((uint32x4_t)(x) << (bits)))
#define vi_shift_right(x, bits) ((Ints)((uint32x4_t)(x) >> (bits)))
#define vi_shift_right_signed(x, bits) ((x) >> (bits))
#define vi_look_up(table, at) ((Ints)vqtbl1q_u8((uint8x16_t)(table), (uint8x16_t)(at)))
#define dot_add(dot, levels, x) vdotq_s32(dot, (int8x16_t)(levels), (int8x16_t)(x))
#define dot_start(levels, x) dot_add(vi_set(0), levels, x)
#define dot_total(dot, factor) (dot)

/* The instructions of these names would give NaN for a NaN in `a`. */
INLINE Floats vf_max(Floats a, Floats b) {
    return vbslq_f32(vcgtq_f32(a, b), a, b);
}

INLINE Floats vf_min(Floats a, Floats b) {
    return vbslq_f32(vcltq_f32(a, b), a, b);
}

INLINE bool vf_any_greater(Floats a, Floats b) {
    return vmaxvq_u32(vcgtq_f32(a, b));
}

INLINE Ints vi_load(const void *from) {
    return (Ints)vld1q_u8(from);
}

INLINE Ints vi_load_u16(const void *from) {
    return (Ints)vmovl_u16(vld1_u16(from));
}

INLINE Floats vf_load_f16(const void *from) {
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from)));
}

INLINE Floats vf_load_bf16(const void *from) {
    return (Floats)vshll_n_u16(vld1_u16(from), 16);
}

INLINE void vf_store_f16(uint16_t *to, Floats x) {
    vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32(x)));
}

#include "device/cpu/isa/four_lanes.h"

/* Compared as integers, so that a NaN wins. */
INLINE float largest_magnitude(const float *x) {
    Ints four = vi_set(0);
    UNROLL for (size_t i = 0; i < GROUP_WEIGHTS; i += LANES) four =
        vmaxq_s32(four, vf_to_bits(vabsq_f32(vf_load(x + i))));
    return float_from_bits((uint32_t)vmaxvq_s32(four));
}

INLINE int16x8_t round_eight(const float *x, float factor) {
    Ints low = vcvtnq_s32_f32(vmulq_n_f32(vf_load(x), factor));
    return vqmovn_high_s32(vqmovn_s32(low), vcvtnq_s32_f32(vmulq_n_f32(vf_load(x + LANES), factor)));
}

INLINE void quantise_group(const float *x, float magnitude, QuantGroup *out) {
    float inverse = 127 / MAX(magnitude, SMALLEST_MAGNITUDE);
    UNROLL for (size_t half = 0; half < 2; half++, x += GROUP_WEIGHTS / 2) {
        int8x16_t bytes = vqmovn_high_s16(vqmovn_s16(round_eight(x, inverse)), round_eight(x + 8, inverse));
        vst1q_s32(out->words + half * GROUP_WORDS / 2, (Ints)bytes);
        int32_t sum = vaddlvq_s8(bytes);
        out->half_sums[half] = (float)sum;
        out->centring[half] = -CODE_CENTRE * sum;
    }
    out->sum = out->half_sums[0] + out->half_sums[1];
    out->scale = magnitude * (1.0f / 127);
}
