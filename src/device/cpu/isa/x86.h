/* What AVX2 and AVX-512 share. A file defines HAS_VNNI as true or false before it includes either. */
#pragma once

#include <immintrin.h>

#include "device/cpu/isa/vector.h"

enum { DOT_IS_NARROW = !HAS_VNNI, DOT_IS_SIGNED = false };

#define KEEP_IN_REGISTER(x) __asm__("" : "+v"(x))

/* Adds to `dot` the products of neighbouring bytes, in pairs. As intrinsics, GCC reorders a chain of these to
 * do every multiplication first, and spills the products. */
#define ADD_BYTE_PAIRS(dot, codes, x)                                                                        \
    do {                                                                                                     \
        __typeof__(dot) pairs;                                                                               \
        __asm__("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0" : "+v"(dot), "=v"(pairs) : "v"(codes), "v"(x)); \
    } while (0)

INLINE float sum_of_eight(__m256 x) {
    __m128 four = _mm_add_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
    __m128 two = _mm_add_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)));
}

INLINE float largest_of_eight(__m256 x) {
    __m128 four = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
    __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)));
}

/* Compared as integers, so that a NaN wins. */
INLINE float largest_magnitude(const float *x) {
    __m256i eight = _mm256_setzero_si256(), no_sign = _mm256_set1_epi32(INT32_MAX);
    UNROLL for (size_t i = 0; i < GROUP_WEIGHTS; i += 8) {
        eight =
            _mm256_max_epi32(eight, _mm256_and_si256(_mm256_castps_si256(_mm256_loadu_ps(x + i)), no_sign));
    }
    __m128i four = _mm_max_epi32(_mm256_castsi256_si128(eight), _mm256_extracti128_si256(eight, 1));
    __m128i two = _mm_max_epi32(four, _mm_shuffle_epi32(four, 0x4E));
    return _mm_cvtss_f32(_mm_castsi128_ps(_mm_max_epi32(two, _mm_shuffle_epi32(two, 0xB1))));
}

INLINE void quantise_group(const float *x, float magnitude, QuantGroup *out) {
    __m256 inverse = _mm256_set1_ps(127 / MAX(magnitude, SMALLEST_MAGNITUDE));
    __m256i ints[4];
    UNROLL for (size_t i = 0; i < 4; i++) {
        ints[i] = _mm256_cvtps_epi32(_mm256_mul_ps(_mm256_loadu_ps(x + 8 * i), inverse));
    }
    /* Packing works within each 128 bits, so the words then need putting back in order. */
    __m256i bytes =
        _mm256_packs_epi16(_mm256_packs_epi32(ints[0], ints[1]), _mm256_packs_epi32(ints[2], ints[3]));
    bytes = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    _mm256_storeu_si256((__m256i *)out->words, bytes);

    __m256i pairs = _mm256_maddubs_epi16(_mm256_set1_epi8(1), bytes);
    pairs = _mm256_add_epi16(pairs, _mm256_shuffle_epi32(pairs, 0x4E));
    pairs = _mm256_add_epi16(pairs, _mm256_shuffle_epi32(pairs, 0xB1));
    __m128i halves = _mm_unpacklo_epi32(_mm256_castsi256_si128(pairs), _mm256_extracti128_si256(pairs, 1));
    __m128i centre = _mm_set1_epi16(-CODE_CENTRE), sums = _mm_madd_epi16(halves, _mm_set1_epi16(1));
    _mm_storel_epi64((__m128i *)out->centring,
                     DOT_IS_NARROW ? _mm_mullo_epi16(halves, centre) : _mm_madd_epi16(halves, centre));
    _mm_storel_epi64((__m128i *)out->half_sums, _mm_castps_si128(_mm_cvtepi32_ps(sums)));
    out->sum = (float)_mm_cvtsi128_si32(_mm_add_epi32(sums, _mm_srli_epi64(sums, 32)));
    out->scale = magnitude * (1.0f / 127);
}
