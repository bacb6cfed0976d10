/* Takes a block of any quantised format apart. Only these functions know where a file keeps its bits. */
#pragma once

#include <string.h>

#include "quant/blocks.h"
#include "quant/scheme.h"

/* A block with nothing squeezed. A format sets only the members that its Scheme has a use for. */
typedef struct SplitBlock {
    uint8_t codes[MAX_BLOCK_WEIGHTS];
    uint16_t points[MAX_BLOCK_WEIGHTS / 4];
    uint8_t signs[MAX_BLOCK_WEIGHTS / 8]; /* a bit for each weight, lowest first */
    uint8_t scales[MAX_SPANS_IN_BLOCK], mins[MAX_SPANS_IN_BLOCK];
    uint16_t d, dmin;
} SplitBlock;

/* Of weight i. */
SCHEME_INLINE uint8_t stored_code(const Scheme *scheme, const SplitBlock *block, size_t i) {
    if (scheme->coding != CODING_GRID) return block->codes[i];
    uint32_t point = scheme->grid[block->points[i / scheme->point_weights]];
    bool negative = block->signs[i / 8] >> i % 8 & 1;
    return (point >> grid_nibble(i % scheme->point_weights) & 7) | (negative ? GRID_SIGN : 0);
}

/* Field i of a run whose fields fill each byte from its lowest bit up. `bits` divides eight. */
SCHEME_INLINE uint8_t field_at(const uint8_t *run, unsigned bits, size_t i) {
    return run[i * bits / 8] >> i * bits % 8 & ((1 << bits) - 1);
}

/* The first `count` fields of such a run. */
SCHEME_INLINE void split_run(const uint8_t *restrict run, unsigned bits, size_t count,
                             uint8_t *restrict out) {
    for (size_t i = 0; i < count * bits / 8; i++)
        for (size_t k = 0; k < 8 / bits; k++) out[8 / bits * i + k] = field_at(run + i, bits, k);
}

/* The lowest field of each of `count` bytes, then the next of each, and so on. */
SCHEME_INLINE void split_planes(const uint8_t *restrict bytes, unsigned bits, size_t count,
                                uint8_t *restrict out) {
    for (size_t j = 0; j < count; j++)
        for (size_t k = 0; k < 8 / bits; k++) out[count * k + j] = field_at(bytes + j, bits, k);
}

/* Puts `tops` above the low `bits` bits of each field. */
SCHEME_INLINE void join_tops(uint8_t *restrict fields, unsigned bits, const uint8_t *restrict tops,
                             size_t count) {
    for (size_t i = 0; i < count; i++) fields[i] |= (uint8_t)(tops[i] << bits);
}

static inline void split_q8_0(const BlockQ8_0 *block, SplitBlock *restrict out) {
    out->d = block->d;
    for (size_t j = 0; j < 32; j++) out->codes[j] = (uint8_t)(block->q[j] + 128);
}

static inline void split_q4_0(const BlockQ4_0 *block, SplitBlock *restrict out) {
    out->d = block->d;
    split_planes(block->q, 4, 16, out->codes);
}

static inline void split_q4_1(const BlockQ4_1 *block, SplitBlock *restrict out) {
    out->d = block->d;
    out->dmin = block->base;
    split_planes(block->q, 4, 16, out->codes);
}

/* The four low bits of `bits`, each moved to the bottom of its own byte. */
static inline uint32_t spread_bits(uint32_t bits) {
    return (bits & 15) * 0x00204081 & 0x01010101;
}

/* As split_run does for single bits, but faster. */
SCHEME_INLINE void split_bits(const uint8_t *restrict run, size_t count, uint8_t *restrict out) {
    for (size_t i = 0; i < count / 8; i++) {
        uint32_t words[2] = {spread_bits(run[i]), spread_bits(run[i] >> 4)};
        memcpy(out + 8 * i, words, sizeof words);
    }
}

static inline void split_fives(const uint8_t *nibbles, const uint8_t *high, SplitBlock *restrict out) {
    uint8_t tops[32];
    split_planes(nibbles, 4, 16, out->codes);
    split_bits(high, 32, tops);
    join_tops(out->codes, 4, tops, 32);
}

static inline void split_q5_0(const BlockQ5_0 *block, SplitBlock *restrict out) {
    out->d = block->d;
    split_fives(block->q, block->high, out);
}

static inline void split_q5_1(const BlockQ5_1 *block, SplitBlock *restrict out) {
    out->d = block->d;
    out->dmin = block->base;
    split_fives(block->q, block->high, out);
}

/* 256 fields of `bits` bits, from planes of `width` bytes. */
SCHEME_INLINE void split_k_planes(const uint8_t *bytes, unsigned bits, size_t width, uint8_t *restrict out) {
    for (size_t at = 0; at < 32 * bits; at += width)
        split_planes(bytes + at, bits, width, out + at * 8 / bits);
}

/* Adds to all 256 codes, above their low `low_bits` bits, fields from planes of 32 bytes. */
SCHEME_INLINE void join_k_tops(const uint8_t *high, unsigned bits, unsigned low_bits,
                               SplitBlock *restrict out) {
    uint8_t tops[256];
    split_k_planes(high, bits, 32, tops);
    join_tops(out->codes, low_bits, tops, 256);
}

static inline void split_q2_k(const BlockQ2_K *block, SplitBlock *restrict out) {
    out->d = block->d;
    out->dmin = block->dmin;
    for (size_t i = 0; i < 16; i++) {
        out->scales[i] = block->scales[i] & 15;
        out->mins[i] = block->scales[i] >> 4;
    }
    split_k_planes(block->q, 2, 32, out->codes);
}

static inline void split_q3_k(const BlockQ3_K *block, SplitBlock *restrict out) {
    uint8_t tops[16];
    out->d = block->d;
    split_planes(block->low_scales, 4, 8, out->scales);
    split_planes(block->high_scales, 2, 4, tops);
    join_tops(out->scales, 4, tops, 16);
    split_k_planes(block->q, 2, 32, out->codes);
    join_k_tops(block->high, 1, 2, out);
}

static inline void split_k_scales(const uint8_t *packed, SplitBlock *restrict out) {
    for (unsigned group = 0; group < 8; group++) {
        ScaleAndMin pair = k_scale_and_min(packed, group);
        out->scales[group] = pair.scale;
        out->mins[group] = pair.min;
    }
}

static inline void split_q4_k(const BlockQ4_K *block, SplitBlock *restrict out) {
    out->d = block->d;
    out->dmin = block->dmin;
    split_k_scales(block->scales, out);
    split_k_planes(block->q, 4, 32, out->codes);
}

static inline void split_q5_k(const BlockQ5_K *block, SplitBlock *restrict out) {
    out->d = block->d;
    out->dmin = block->dmin;
    split_k_scales(block->scales, out);
    split_k_planes(block->q, 4, 32, out->codes);
    join_k_tops(block->high, 1, 4, out);
}

static inline void split_q6_k(const BlockQ6_K *block, SplitBlock *restrict out) {
    out->d = block->d;
    for (size_t i = 0; i < 16; i++) out->scales[i] = (uint8_t)(block->scales[i] + 128);
    split_k_planes(block->low, 4, 64, out->codes);
    join_k_tops(block->high, 2, 4, out);
}

static inline void split_iq4_nl(const BlockIQ4_NL *block, SplitBlock *restrict out) {
    split_q4_0(block, out);
}

static inline void split_iq4_xs(const BlockIQ4_XS *block, SplitBlock *restrict out) {
    out->d = block->d;
    for (size_t i = 0; i < 8; i++) {
        out->scales[i] =
            (uint8_t)(field_at(block->low_scales, 4, i) | field_at(block->high_scales, 2, i) << 4);
        split_planes(block->q[i], 4, 16, out->codes + 32 * i);
    }
}

static inline void split_mxfp4(const BlockMXFP4 *block, SplitBlock *restrict out) {
    out->scales[0] = block->exponent;
    split_planes(block->q, 4, 16, out->codes);
}

/* A scale has no sign, and the one NaN is read as zero. */
static inline void split_nvfp4(const BlockNVFP4 *block, SplitBlock *restrict out) {
    for (size_t i = 0; i < 4; i++) {
        out->scales[i] = block->scales[i] == 0x7F ? 0 : block->scales[i] & 0x7F;
        split_planes(block->q[i], 4, 8, out->codes + 16 * i);
    }
}

static inline void split_q1_0(const BlockQ1_0 *block, SplitBlock *restrict out) {
    out->d = block->d;
    split_bits(block->q, 128, out->codes);
}

/* As split_run does for pairs of bits, but faster. */
SCHEME_INLINE void split_pairs(const uint8_t *restrict run, size_t count, uint8_t *restrict out) {
    for (size_t i = 0; i < count / 4; i++) {
        uint32_t nibbles = run[i] | (uint32_t)run[i] << 12, word = (nibbles | nibbles << 6) & 0x03030303;
        memcpy(out + 4 * i, &word, sizeof word);
    }
}

static inline void split_q2_0(const BlockQ2_0 *block, SplitBlock *restrict out) {
    out->d = block->d;
    split_pairs(block->q, 64, out->codes);
}

static inline void split_pq2_0(const BlockPQ2_0 *block, SplitBlock *restrict out) {
    out->d = block->d;
    split_pairs(block->q, 128, out->codes);
}

static inline void split_tq2_0(const BlockTQ2_0 *block, SplitBlock *restrict out) {
    out->d = block->d;
    split_k_planes(block->q, 2, 32, out->codes);
}

/* Returns the place of the next codes. */
SCHEME_INLINE uint8_t *split_trits(const uint8_t *restrict bytes, size_t count, size_t digits,
                                   uint8_t *restrict out) {
    for (uint8_t power = 1; digits--; power *= 3, out += count)
        for (size_t j = 0; j < count; j++) out[j] = (uint8_t)((uint8_t)(bytes[j] * power) * 3 >> 8);
    return out;
}

static inline void split_tq1_0(const BlockTQ1_0 *block, SplitBlock *restrict out) {
    out->d = block->d;
    uint8_t *codes = split_trits(block->first, 32, 5, out->codes);
    split_trits(block->last, 4, 4, split_trits(block->second, 16, 5, codes));
}

static inline void split_ptq1_0(const BlockPTQ1_0 *block, SplitBlock *restrict out) {
    out->d = block->d;
    uint8_t *codes = split_trits(block->first, 16, 5, out->codes);
    split_trits(block->last, 2, 4, split_trits(block->second, 8, 5, codes));
}

static inline uint8_t even_signs(uint32_t seven) {
    return (uint8_t)((seven & 127) | __builtin_parity(seven & 127) << 7);
}

static inline void split_signs_and_scale(const uint8_t *rest, size_t group, SplitBlock *restrict out) {
    uint32_t word;
    memcpy(&word, rest, sizeof word);
    for (size_t k = 0; k < 4; k++) out->signs[4 * group + k] = even_signs(word >> 7 * k);
    out->scales[group] = word >> 28;
}

/* Each point is a byte of `low` below `bits` bits of `high`. */
SCHEME_INLINE void split_points(const uint8_t *low, const uint8_t *high, unsigned bits, size_t count,
                                SplitBlock *restrict out) {
    for (size_t i = 0; i < count; i++) out->points[i] = (uint16_t)(low[i] | field_at(high, bits, i) << 8);
}

static inline void split_iq2_xxs(const BlockIQ2_XXS *block, SplitBlock *restrict out) {
    out->d = block->d;
    for (size_t group = 0; group < 8; group++) {
        for (size_t k = 0; k < 4; k++) out->points[4 * group + k] = block->groups[group].points[k];
        split_signs_and_scale(block->groups[group].rest, group, out);
    }
}

static inline void split_iq2_xs(const BlockIQ2_XS *block, SplitBlock *restrict out) {
    out->d = block->d;
    for (size_t i = 0; i < 32; i++) {
        out->points[i] = block->q[i] & 511;
        out->signs[i] = even_signs(block->q[i] >> 9);
    }
    split_run(block->scales, 4, 16, out->scales);
}

static inline void split_iq2_s(const BlockIQ2_S *block, SplitBlock *restrict out) {
    out->d = block->d;
    split_points(block->points, block->high_points, 2, 32, out);
    memcpy(out->signs, block->signs, sizeof out->signs);
    split_run(block->scales, 4, 16, out->scales);
}

static inline void split_iq3_xxs(const BlockIQ3_XXS *block, SplitBlock *restrict out) {
    out->d = block->d;
    for (size_t i = 0; i < 64; i++) out->points[i] = block->points[i];
    for (size_t group = 0; group < 8; group++) split_signs_and_scale(block->rest[group], group, out);
}

static inline void split_iq3_s(const BlockIQ3_S *block, SplitBlock *restrict out) {
    out->d = block->d;
    split_points(block->points, block->high_points, 1, 64, out);
    memcpy(out->signs, block->signs, sizeof out->signs);
    split_run(block->scales, 4, 8, out->scales);
}

static inline void split_iq1_s(const BlockIQ1_S *block, SplitBlock *restrict out) {
    out->d = block->d;
    for (size_t i = 0; i < 32; i++) {
        uint16_t rest = block->rest[i / 4];
        out->points[i] = (uint16_t)(block->points[i] | (rest >> 3 * (i % 4) & 7) << 8);
        out->signs[i] = rest >> 15 ? 255 : 0;
        out->scales[i / 4] = rest >> 12 & 7;
    }
}

static inline void split_iq1_m(const BlockIQ1_M *block, SplitBlock *restrict out) {
    out->d = 0;
    for (size_t i = 0; i < 4; i++) out->d |= (uint16_t)(block->scales[i] >> 12 << 4 * i);
    for (size_t i = 0; i < 16; i++) out->scales[i] = block->scales[i / 4] >> 3 * (i % 4) & 7;
    for (size_t i = 0; i < 32; i++) {
        uint8_t rest = field_at(block->rest, 4, i);
        out->points[i] = (uint16_t)(block->points[i] | (rest & 7) << 8);
        out->signs[i] = rest >> 3 ? 255 : 0;
    }
}
