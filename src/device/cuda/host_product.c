/* A vector's eight lanes stand for eight of a warp's: the four groups of a span, in two rows. So the codes
 * and the headers are read as kernels/span.cuh and kernels/formats.cuh read them. */
#include "device/cuda/host_product.h"

#include <math.h>

void host_spans_set(HostSpan *spans, uint32_t first, const float values[TILE_ROWS]) {
    const float rounder = 0x1.8p23f; /* a sum with it has no fraction */
    HostSpan *span = &spans[first / SPAN_WIDTH];
    uint32_t group = first / GROUP_WIDTH % SPAN_GROUPS, half = first % GROUP_WIDTH / TILE_ROWS;
    float largest = 0x1p-100f, all = 0;
    for (uint32_t i = 0; i < TILE_ROWS; i++) largest = MAX(largest, fabsf(values[i])), all += values[i];
    float factor = INT16_MAX / largest;
    int32_t sum = 0;
    for (uint32_t i = 0; i < TILE_ROWS; i++) {
        int16_t level = isfinite(all) ? (int16_t)(values[i] * factor + rounder - rounder) : 0;
        sum += span->pairs[(half * TILE_ROWS + i) / 2][group][i % 2] = level;
    }
    span->scales[half][group] = isfinite(all) ? largest / INT16_MAX : NAN;
    span->sums[half][group] = (float)sum;
}

#ifdef __x86_64__
#include <immintrin.h>

#define WIDE __attribute__((target("avx2,fma,f16c")))
#define INLINE static inline __attribute__((always_inline)) WIDE
#define UNROLL _Pragma("GCC unroll 32")

enum { WARP = 32, MOST_WORDS = 16, LINE = 64, FETCH_AHEAD = 4096 };

typedef enum Header { SCALED, BASED, UNEVEN_LEVELS, FLOAT_LEVELS, AFFINE, SIGNED, NIBBLES } Header;

typedef struct Layout {
    int bits, zero;
    Header header;
    size_t header_bytes;
} Layout;

/* For each half of a group: weight = scale code + offset. */
typedef struct Scales {
    __m256 scale[GROUP_HALVES], offset[GROUP_HALVES];
} Scales;

INLINE __m256 load_apart(const uint8_t *low, size_t distance) {
    return _mm256_loadu2_m128((const float *)(low + distance), (const float *)low);
}

/* Every word of the lanes from `lane` on. */
INLINE void load_words(int count, const uint8_t *span, size_t lane, __m256i *words) {
    UNROLL for (int first = 0; first < count; first += 4) {
        const uint8_t *part = span + (size_t)first * 4 * WARP;
        bool four = first + 4 <= count;
        size_t parts = four ? 4 : 2;
        __m256 v[4];
        UNROLL for (size_t t = 0; t < parts; t++) {
            v[t] = four ? load_apart(part + 16 * (lane + t), 64) : load_apart(part + 8 * lane + 16 * t, 32);
        }
        UNROLL for (int half = 0; half < 1 + four; half++) {
            __m256 a = !four  ? v[0]
                       : half ? _mm256_shuffle_ps(v[0], v[1], 0xEE)
                              : _mm256_shuffle_ps(v[0], v[1], 0x44);
            __m256 b = !four  ? v[1]
                       : half ? _mm256_shuffle_ps(v[2], v[3], 0xEE)
                              : _mm256_shuffle_ps(v[2], v[3], 0x44);
            words[first + 2 * half] = (__m256i)_mm256_shuffle_ps(a, b, 0x88);
            words[first + 2 * half + 1] = (__m256i)_mm256_shuffle_ps(a, b, 0xDD);
        }
    }
}

INLINE __m256i bits_at(__m256i x, int at, int count, int to) {
    __m256i moved = at >= to ? _mm256_srli_epi32(x, at - to) : _mm256_slli_epi32(x, to - at);
    return at + count == 32 && to == 0 ? moved
                                       : _mm256_and_si256(moved, _mm256_set1_epi32(((1 << count) - 1) << to));
}

/* Each byte of `places` names a byte of the same lane, or with its top bit set a zero. */
INLINE __m256i shuffle_bytes(__m256i x, uint32_t places) {
    __m256i lanes =
        _mm256_set_epi64x(0x0C0C0C0C08080808, 0x0404040400000000, 0x0C0C0C0C08080808, 0x0404040400000000);
    return _mm256_shuffle_epi8(x, _mm256_add_epi8(lanes, _mm256_set1_epi32((int)places)));
}

/* Pair p of each lane's group, as two half-words. Uneven levels have 128 added. */
INLINE __m256i pair_of(Layout layout, const __m256i *words, int p) {
    if (layout.bits == 8) return shuffle_bytes(words[p / 2], 0x80018000u + 0x00020002u * (uint32_t)(p % 2));
    Fields fields = fields_of(layout.bits, p);
    __m256i codes = {0};
    UNROLL for (int k = 0; k < 2; k++) {
        Field f = fields.of[k];
        __m256i moved = f.at >= f.first ? _mm256_srli_epi16(words[f.word], f.at - f.first)
                                        : _mm256_slli_epi16(words[f.word], f.first - f.at);
        if (!f.count) continue;
        codes |= f.at + f.count == 16 && !f.first
                     ? moved
                     : _mm256_and_si256(moved, _mm256_set1_epi16((short)(((1 << f.count) - 1) << f.first)));
    }
    if (layout.header != FLOAT_LEVELS && layout.header != UNEVEN_LEVELS) return codes;
    static const uint32_t levels[2][4] = {{0x3F2D1801, 0x766A5D4F, 0xA6998D81, 0xF1D9C5B5},
                                          {0x83828180, 0x8C888684, 0x7D7E7F80, 0x74787A7C}};
    __m256i table =
        _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)levels[layout.header == FLOAT_LEVELS]));
    return _mm256_shuffle_epi8(table, codes | _mm256_set1_epi16(INT16_MIN));
}

/* Each lane's half-word, where a row has one for each of its eight groups. */
INLINE __m128i half_words(const uint8_t *headers, size_t row, size_t span) {
    const uint8_t *first = headers + 16 * row + 8 * span;
    return _mm_unpacklo_epi64(_mm_loadl_epi64((const void *)first),
                              _mm_loadl_epi64((const void *)(first + 16)));
}

/* Each lane's byte, where a row has four in a run. */
INLINE __m256i own_bytes(const uint8_t *first, size_t row_bytes) {
    return _mm256_cvtepu8_epi32(_mm_unpacklo_epi32(_mm_loadu_si32(first), _mm_loadu_si32(first + row_bytes)));
}

/* The half that each lane's row has. */
INLINE __m256 row_half(const uint8_t *first, size_t row_bytes) {
    __m128i both = _mm_unpacklo_epi64(_mm_loadu_si16(first), _mm_loadu_si16(first + row_bytes));
    return _mm256_cvtph_ps(_mm_shufflehi_epi16(_mm_shufflelo_epi16(both, 0), 0));
}

INLINE Scales affine_scales(const uint8_t *header, size_t span) {
    __m256 values[2];
    UNROLL for (size_t i = 0; i < 2; i++) {
        __m256i bytes = own_bytes(header + 4 + 4 * i, 16), nibbles = own_bytes(header + 12, 16);
        __m256i field = span ? _mm256_or_si256(bits_at(nibbles, 4 * (int)i, 4, 0), bits_at(bytes, 6, 2, 4))
                             : bits_at(bytes, 0, 6, 0);
        values[i] = _mm256_cvtepi32_ps(field) * row_half(header + 2 * i, 16);
    }
    return (Scales){{values[0], values[0]}, {-values[1], -values[1]}};
}

INLINE Scales based_scales(const uint8_t *header) {
    __m256i both = (__m256i)load_apart(header, 32);
    __m256i halves = _mm256_permute4x64_epi64(
        _mm256_packus_epi32(bits_at(both, 0, 16, 0), bits_at(both, 16, 16, 0)), 0xD8);
    __m256 scale = _mm256_cvtph_ps(_mm256_castsi256_si128(halves)),
           base = _mm256_cvtph_ps(_mm256_extracti128_si256(halves, 1));
    return (Scales){{scale, scale}, {base, base}};
}

INLINE Scales read_scales(Layout layout, const uint8_t *headers, size_t row, size_t span) {
    if (layout.header == BASED) return based_scales(headers + 32 * row + 16 * span);
    if (layout.header == AFFINE) return affine_scales(headers + 16 * row, span);
    const uint8_t *last = headers + (size_t)16 * TILE_ROWS + row * (layout.header_bytes - 16);
    Scales s;
    UNROLL for (int half = 0; half < GROUP_HALVES; half++) {
        if (layout.header == FLOAT_LEVELS) {
            s.scale[half] = (__m256)_mm256_slli_epi32(own_bytes(headers + 8 * row + 4 * span, 8), 23) * 0.5f;
        } else if (layout.header == SIGNED || layout.header == NIBBLES) {
            __m256i byte = bits_at(_mm256_cvtepu16_epi32(half_words(headers, row, span)), 8 * half, 8, 0);
            s.scale[half] = layout.header == SIGNED
                                ? (_mm256_cvtepi32_ps(byte) - 128) * row_half(last, 2)
                                : _mm256_cvtepi32_ps(bits_at(byte, 0, 4, 0)) * row_half(last, 4);
            if (layout.header == NIBBLES)
                s.offset[half] = _mm256_cvtepi32_ps(bits_at(byte, 4, 4, 0)) * -row_half(last + 2, 4);
        } else {
            s.scale[half] = _mm256_cvtph_ps(half_words(headers, row, span));
        }
        if (layout.header != NIBBLES) s.offset[half] = s.scale[half] * (float)-layout.zero;
    }
    return s;
}

INLINE __m256 both_rows(const void *groups) {
    return _mm256_broadcast_ps(groups);
}

INLINE __m256 add_groups(Layout layout, const __m256i *words, Scales s, const HostSpan *x, __m256 sum) {
    UNROLL for (int half = 0; half < GROUP_HALVES; half++) {
        __m256i dot = {0};
        UNROLL for (int p = half * TILE_ROWS / 2; p < (half + 1) * TILE_ROWS / 2; p++) {
            dot = _mm256_add_epi32(
                dot, _mm256_madd_epi16(pair_of(layout, words, p), (__m256i)both_rows(x->pairs[p])));
        }
        __m256 term = _mm256_fmadd_ps(_mm256_cvtepi32_ps(dot), s.scale[half],
                                      both_rows(x->sums[half]) * s.offset[half]);
        sum = _mm256_fmadd_ps(term, both_rows(x->scales[half]), sum);
    }
    return sum;
}

INLINE void multiply(Layout layout, const uint8_t *unit, uint32_t units, const HostSpan *x, float *out) {
    size_t span_bytes = (size_t)8 * layout.bits * WARP,
           unit_bytes = 2 * span_bytes + TILE_ROWS * layout.header_bytes;
    __m256 sums[TILE_ROWS / 2] = {0};
    for (; units--; unit += unit_bytes, x += 2) {
        for (size_t step = 0; step < TILE_ROWS / 2; step++) {
            size_t span = step / 4, row = step % 4 * 2, share = ceil_div(unit_bytes / LINE, TILE_ROWS / 2);
            for (size_t line = step * share; line < (step + 1) * share; line++)
                __builtin_prefetch(unit + FETCH_AHEAD + line * LINE, 0, 2);
            __m256i words[MOST_WORDS];
            load_words(2 * layout.bits, unit + span * span_bytes, SPAN_GROUPS * row, words);
            UNROLL for (size_t r = 0; r < 2; r++, row += TILE_ROWS / 2) {
                Scales scales = read_scales(layout, unit + 2 * span_bytes, row, span);
                sums[row / 2] = add_groups(layout, words + r * layout.bits, scales, &x[span], sums[row / 2]);
            }
        }
    }
    for (size_t row = 0; row < TILE_ROWS; row++) {
        const float *lanes = (const float *)sums + SPAN_GROUPS * row;
        out[row] = lanes[0] + lanes[1] + lanes[2] + lanes[3];
    }
}

// clang-format off
#define LAYOUTS(X) \
    X(Q8_0, 8, 128, SCALED, 16) X(Q4_0, 4, 8, SCALED, 16) X(Q5_0, 5, 16, SCALED, 16) \
    X(Q4_1, 4, 0, BASED, 32) X(Q5_1, 5, 0, BASED, 32) \
    X(Q4_K, 4, 0, AFFINE, 16) X(Q5_K, 5, 0, AFFINE, 16) X(Q6_K, 6, 32, SIGNED, 18) X(Q3_K, 3, 4, SIGNED, 18) \
    X(Q2_K, 2, 0, NIBBLES, 20) X(IQ4_NL, 4, 128, UNEVEN_LEVELS, 16) X(MXFP4, 4, 128, FLOAT_LEVELS, 8)
// clang-format on

#define DEFINE_PRODUCT(NAME, ...)                                                                            \
    static WIDE void multiply_##NAME(const uint8_t *tile, uint32_t units, const HostSpan *x, float *out) {   \
        multiply((Layout){__VA_ARGS__}, tile, units, x, out);                                                \
    }
LAYOUTS(DEFINE_PRODUCT)

#define LIST_PRODUCT(NAME, ...) [FORMAT_##NAME] = multiply_##NAME,

HostProduct *host_product_for(Format format) {
    static HostProduct *const products[FORMAT_COUNT] = {LAYOUTS(LIST_PRODUCT)[FORMAT_IQ4_XS] =
                                                            multiply_IQ4_NL};
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? products[format] : NULL;
}
#else
HostProduct *host_product_for(Format format) {
    (void)format;
    return NULL;
}
#endif
