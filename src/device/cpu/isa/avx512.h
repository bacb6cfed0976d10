/* Thirty-two registers of sixteen lanes. generic.h has the contracts. */
#pragma once

#include "device/cpu/isa/x86.h"

enum { LANES = 16, WIDE_TILE_ROWS = 6, NARROW_TILE_ROWS = 6, DOT_TILE_ROWS = 4 };

typedef __m512 Floats;
typedef __m512i Ints;

#define vf_set _mm512_set1_ps
#define vf_load _mm512_loadu_ps
#define vf_store _mm512_storeu_ps
#define vf_add _mm512_add_ps
#define vf_sub _mm512_sub_ps
#define vf_mul _mm512_mul_ps
#define vf_div _mm512_div_ps
#define vf_fma _mm512_fmadd_ps
#define vf_max _mm512_max_ps
#define vf_min _mm512_min_ps
#define vf_from_ints _mm512_cvtepi32_ps
#define vf_from_bits _mm512_castsi512_ps
#define vf_to_bits _mm512_castps_si512
#define vi_set _mm512_set1_epi32
#define vi_load _mm512_loadu_si512
#define vi_add _mm512_add_epi32
#define vi_and _mm512_and_si512
#define vi_shift_left _mm512_slli_epi32
#define vi_shift_right _mm512_srli_epi32
#define vi_shift_right_signed _mm512_srai_epi32
#define vi_look_up _mm512_shuffle_epi8

INLINE __mmask16 first_lanes(size_t count) {
    return (__mmask16)((1u << count) - 1);
}

INLINE Floats vf_load_part(const float *from, size_t count) {
    return _mm512_maskz_loadu_ps(first_lanes(count), from);
}

INLINE Floats vf_load_f16(const void *from) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(from));
}

INLINE Floats vf_load_bf16(const void *from) {
    return vf_from_bits(vi_shift_left(_mm512_cvtepu16_epi32(_mm256_loadu_si256(from)), 16));
}

INLINE Ints vi_load_u8(const void *from) {
    return _mm512_cvtepu8_epi32(_mm_loadu_si128(from));
}

INLINE Ints vi_load_u16(const void *from) {
    return _mm512_cvtepu16_epi32(_mm256_loadu_si256(from));
}

INLINE Ints vi_load_table(const void *from) {
    return _mm512_broadcast_i32x4(_mm_loadu_si128(from));
}

INLINE Ints vi_gather(const uint32_t *table, const void *at) {
    return _mm512_i32gather_epi32(vi_load(at), table, sizeof *table);
}

INLINE void vf_store_part(float *to, size_t count, Floats x) {
    _mm512_mask_storeu_ps(to, first_lanes(count), x);
}

INLINE void vf_store_f16(uint16_t *to, Floats x) {
    _mm256_storeu_si256((__m256i *)to, _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

INLINE float vf_sum(Floats x) {
    return sum_of_eight(_mm256_add_ps(_mm512_castps512_ps256(x), _mm512_extractf32x8_ps(x, 1)));
}

INLINE float vf_largest(Floats x) {
    return largest_of_eight(_mm256_max_ps(_mm512_castps512_ps256(x), _mm512_extractf32x8_ps(x, 1)));
}

INLINE bool vf_any_greater(Floats a, Floats b) {
    return _mm512_cmp_ps_mask(a, b, _CMP_GT_OQ);
}

#if HAS_VNNI
#define dot_add _mm512_dpbusd_epi32
#define dot_total(dot, factor) (dot)

INLINE Ints dot_start(Ints codes, Ints x) {
    return dot_add(vi_set(0), codes, x);
}
#else
#define dot_start _mm512_maddubs_epi16

INLINE Ints dot_add(Ints dot, Ints codes, Ints x) {
    ADD_BYTE_PAIRS(dot, codes, x);
    return dot;
}

INLINE Ints dot_total(Ints dot, int16_t factor) {
    return _mm512_madd_epi16(dot, _mm512_set1_epi16(factor));
}
#endif
