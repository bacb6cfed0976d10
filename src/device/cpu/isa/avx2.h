/* Sixteen registers of eight lanes. generic.h has the contracts. */
#pragma once

#include "device/cpu/isa/x86.h"

enum { LANES = 8, WIDE_TILE_ROWS = 2, NARROW_TILE_ROWS = 6, DOT_TILE_ROWS = 2 };

typedef __m256 Floats;
typedef __m256i Ints;

#define vf_set _mm256_set1_ps
#define vf_load _mm256_loadu_ps
#define vf_store _mm256_storeu_ps
#define vf_add _mm256_add_ps
#define vf_sub _mm256_sub_ps
#define vf_mul _mm256_mul_ps
#define vf_div _mm256_div_ps
#define vf_fma _mm256_fmadd_ps
#define vf_max _mm256_max_ps
#define vf_min _mm256_min_ps
#define vf_sum sum_of_eight
#define vf_largest largest_of_eight
#define vf_from_ints _mm256_cvtepi32_ps
#define vf_from_bits _mm256_castsi256_ps
#define vf_to_bits _mm256_castps_si256
#define vi_set _mm256_set1_epi32
#define vi_add _mm256_add_epi32
#define vi_and _mm256_and_si256
#define vi_shift_left _mm256_slli_epi32
#define vi_shift_right _mm256_srli_epi32
#define vi_shift_right_signed _mm256_srai_epi32
#define vi_look_up _mm256_shuffle_epi8

INLINE Ints first_lanes(size_t count) {
    return _mm256_cmpgt_epi32(vi_set((int32_t)count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

INLINE Floats vf_load_part(const float *from, size_t count) {
    return _mm256_maskload_ps(from, first_lanes(count));
}

INLINE Floats vf_load_f16(const void *from) {
    return _mm256_cvtph_ps(_mm_loadu_si128(from));
}

/* The broadcast is a plain load, so this takes one vector instruction where widening and shifting take two.
 */
INLINE Floats vf_load_bf16(const void *from) {
    Ints spread = _mm256_setr_epi16(-1, 0x100, -1, 0x302, -1, 0x504, -1, 0x706, -1, 0x908, -1, 0xB0A, -1,
                                    0xD0C, -1, 0xF0E);
    return vf_from_bits(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128(from)), spread));
}

INLINE Ints vi_load_u8(const void *from) {
    return _mm256_cvtepu8_epi32(_mm_loadl_epi64(from));
}

INLINE Ints vi_load_u16(const void *from) {
    return _mm256_cvtepu16_epi32(_mm_loadu_si128(from));
}

INLINE Ints vi_load_table(const void *from) {
    return _mm256_broadcastsi128_si256(_mm_loadu_si128(from));
}

/* Before the cores that have VNNI, the gather instruction is slower than a load for each lane. */
INLINE Ints vi_gather(const uint32_t *table, const void *at) {
    if (HAS_VNNI) return _mm256_i32gather_epi32((const int *)table, _mm256_loadu_si256(at), sizeof *table);
    const uint32_t *lanes = at;
#define LANE(i) vf_from_bits(vi_set((int32_t)table[lanes[i]]))
#define PAIR(i) _mm256_blend_ps(LANE(i), LANE((i) + 1), 0xAA)
#define FOUR(i) _mm256_blend_ps(PAIR(i), PAIR((i) + 2), 0xCC)
    return vf_to_bits(_mm256_blend_ps(FOUR(0), FOUR(4), 0xF0));
#undef LANE
#undef PAIR
#undef FOUR
}

/* Masked stores are very slow on AMD. */
INLINE void vf_store_part(float *to, size_t count, Floats x) {
    if (count == LANES)
        vf_store(to, x);
    else
        _mm256_maskstore_ps(to, first_lanes(count), x);
}

INLINE void vf_store_f16(uint16_t *to, Floats x) {
    _mm_storeu_si128((__m128i *)to, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

INLINE bool vf_any_greater(Floats a, Floats b) {
    return _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_GT_OQ));
}

INLINE Ints vi_load(const void *from) {
    return _mm256_loadu_si256(from);
}

#if HAS_VNNI
#define dot_add _mm256_dpbusd_avx_epi32
#define dot_total(dot, factor) (dot)

INLINE Ints dot_start(Ints codes, Ints x) {
    return dot_add(vi_set(0), codes, x);
}
#else
#define dot_start _mm256_maddubs_epi16

INLINE Ints dot_add(Ints dot, Ints codes, Ints x) {
    ADD_BYTE_PAIRS(dot, codes, x);
    return dot;
}

INLINE Ints dot_total(Ints dot, int16_t factor) {
    return _mm256_madd_epi16(dot, _mm256_set1_epi16(factor));
}
#endif
