/* The block layouts of quantised formats, as GGUF stores them. Every `d` and `dmin` is a half. */
#pragma once

#include <stdint.h>

/* Weight j = d q[j]. */
typedef struct BlockQ8_0 {
    uint16_t d;
    int8_t q[32];
} BlockQ8_0;

/* Byte j holds weight j in its low nibble and weight j + 16 in its high one. Weight = d (nibble - 8). */
typedef struct BlockQ4_0 {
    uint16_t d;
    uint8_t q[16];
} BlockQ4_0;

/* Nibbles as in Q4_0. Weight = d nibble + base. */
typedef struct BlockQ4_1 {
    uint16_t d, base;
    uint8_t q[16];
} BlockQ4_1;

/* As Q4_0, with bit j of `high` as the fifth bit of weight j. Weight = d (code - 16). */
typedef struct BlockQ5_0 {
    uint16_t d;
    uint8_t high[4];
    uint8_t q[16];
} BlockQ5_0;

/* Codes as in Q5_0. Weight = d code + base. */
typedef struct BlockQ5_1 {
    uint16_t d, base;
    uint8_t high[4];
    uint8_t q[16];
} BlockQ5_1;

/* Weight 128 h + 32 p + j (p < 4, j < 32) is bits 2 p and 2 p + 1 of q[32 h + j]. Each 16 weights have a
 * scale (low nibble) and a min. Weight = d scale code - dmin min. */
typedef struct BlockQ2_K {
    uint8_t scales[16];
    uint8_t q[64];
    uint16_t d, dmin;
} BlockQ2_K;

/* Codes as in Q2_K, with bit g of high[j] as the third bit of weight 32 g + j. Scale i is nibble i / 8 of
 * low_scales[i % 8] below bits 2 (i / 4) of high_scales[i % 4]. Weight = d (scale - 32) (code - 4). */
typedef struct BlockQ3_K {
    uint8_t high[32];
    uint8_t q[64];
    uint8_t low_scales[8], high_scales[4];
    uint16_t d;
} BlockQ3_K;

/* Eight groups of 32 weights. Byte 32 p + j of q holds weight j of group 2 p (low nibble) and of group
 * 2 p + 1 (high). Weight = d scale nibble - dmin min, with the group's pair from k_scale_and_min. */
typedef struct BlockQ4_K {
    uint16_t d, dmin;
    uint8_t scales[12];
    uint8_t q[128];
} BlockQ4_K;

/* As Q4_K, with bit g of high[j] as the fifth bit of weight j of group g. */
typedef struct BlockQ5_K {
    uint16_t d, dmin;
    uint8_t scales[12];
    uint8_t high[32];
    uint8_t q[128];
} BlockQ5_K;

/* Weight i = 128 h + 32 p + j (p < 4, j < 32) takes its low four bits from nibble p / 2 of
 * low[64 h + 32 (p % 2) + j], and its top two from bits 2 p of high[32 h + j].
 * Weight = d scales[i / 16] (code - 32). */
typedef struct BlockQ6_K {
    uint8_t low[128];
    uint8_t high[64];
    int8_t scales[16];
    uint16_t d;
} BlockQ6_K;

/* From here on, a run of fields that is not said to lie otherwise fills each byte from its lowest bit up. */

/* Nibbles as in Q4_0, each choosing one of sixteen uneven levels. */
typedef BlockQ4_0 BlockIQ4_NL;

/* Eight groups, each with nibbles as in IQ4_NL. Weight = d (scale - 32) level. */
typedef struct BlockIQ4_XS {
    uint16_t d;
    uint8_t high_scales[2], low_scales[4];
    uint8_t q[8][16];
} BlockIQ4_XS;

/* Nibbles as in Q4_0, each an E2M1 float. Weight = 2^(exponent - 127) float. */
typedef struct BlockMXFP4 {
    uint8_t exponent;
    uint8_t q[16];
} BlockMXFP4;

/* Four runs of 16 E2M1 floats, low nibbles first, each with an unsigned E4M3 scale. */
typedef struct BlockNVFP4 {
    uint8_t scales[4];
    uint8_t q[4][8];
} BlockNVFP4;

/* A set bit is +d, and a clear one -d. */
typedef struct BlockQ1_0 {
    uint16_t d;
    uint8_t q[16];
} BlockQ1_0;

/* Two bits a weight. Weight = d (code - 1), as in the next four. */
typedef BlockQ1_0 BlockQ2_0;

typedef struct BlockPQ2_0 {
    uint16_t d;
    uint8_t q[32];
} BlockPQ2_0;

/* Codes as in Q2_K. */
typedef struct BlockTQ2_0 {
    uint8_t q[64];
    uint16_t d;
} BlockTQ2_0;

/* A byte over 256 is a fraction whose first base-3 digits are codes: five of them, or four in `last`. Each
 * array gives all its bytes' first digits, then their second, and so on. */
typedef struct BlockTQ1_0 {
    uint8_t first[32], second[16], last[4];
    uint16_t d;
} BlockTQ1_0;

typedef struct BlockPTQ1_0 {
    uint8_t first[16], second[8], last[2];
    uint16_t d;
} BlockPTQ1_0;

/* The rest number points of a grid (grids.h), each the magnitudes of eight weights, or four in IQ3. Where
 * eight weights have seven sign bits, the eighth makes the count of negative weights even. */

/* `rest` is four times seven signs, then four bits of scale. */
typedef struct BlockIQ2_XXS {
    uint16_t d;
    struct {
        uint8_t points[4], rest[4];
    } groups[8];
} BlockIQ2_XXS;

/* Each q is nine bits of point, then seven signs. */
typedef struct BlockIQ2_XS {
    uint16_t d;
    uint16_t q[32];
    uint8_t scales[8];
} BlockIQ2_XS;

typedef struct BlockIQ2_S {
    uint16_t d;
    uint8_t points[32], signs[32], high_points[8], scales[8];
} BlockIQ2_S;

/* `rest` is as in IQ2_XXS. */
typedef struct BlockIQ3_XXS {
    uint16_t d;
    uint8_t points[64], rest[8][4];
} BlockIQ3_XXS;

typedef struct BlockIQ3_S {
    uint16_t d;
    uint8_t points[64], high_points[8], signs[32], scales[4];
} BlockIQ3_S;

/* Points are of -1, 0 and 1, all moved an eighth up or down. A group's `rest` is the top three bits of each
 * point, three bits of scale, and a bit for down. */
typedef struct BlockIQ1_S {
    uint16_t d;
    uint8_t points[32];
    uint16_t rest[8];
} BlockIQ1_S;

/* Each point has a nibble of `rest`: its top three bits, and its own bit for down. Each of `scales` is four
 * three-bit scales, then a nibble of d, lowest first. */
typedef struct BlockIQ1_M {
    uint8_t points[32], rest[16];
    uint16_t scales[4];
} BlockIQ1_M;

typedef struct ScaleAndMin {
    uint8_t scale, min;
} ScaleAndMin;

/* Groups 0 to 3 keep six bits in bytes 0-3 (scales) and 4-7 (mins). Groups 4 to 7 keep their low nibbles in
 * bytes 8-11, and their top two bits above those of the group four below. */
static inline ScaleAndMin k_scale_and_min(const uint8_t packed[12], unsigned group) {
    unsigned i = group % 4;
    ScaleAndMin pair = {(uint8_t)(packed[i] & 63), (uint8_t)(packed[4 + i] & 63)};
    if (group >= 4) {
        pair.scale = (uint8_t)((packed[8 + i] & 15) | (packed[i] >> 6 << 4));
        pair.min = (uint8_t)((packed[8 + i] >> 4) | (packed[4 + i] >> 6 << 4));
    }
    return pair;
}
