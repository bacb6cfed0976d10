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
