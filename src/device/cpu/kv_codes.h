/* A page of one KV head in a compact format: the keys' half, and then the values'.
 *
 * A half is its codes and then its scales, [span][entry]. The keys' codes are [byte][entry] and the values'
 * [entry][byte], so in each a vector's lanes are the outputs of its product. Four-bit codes share a byte with
 * the one 16 places on. No two entries share a byte, so threads may store them at once. */
#pragma once

#include "base/size.h"
#include "program/tail.h"

enum { INT8_SPAN = 64, FP4_SPAN = 16 };

typedef struct KvHalf {
    KvFormat format;
    uint32_t width, span; /* in values; each span has a scale */
    uint32_t entry_bytes; /* of codes */
    size_t scales_at, bytes;
} KvHalf;

typedef struct CodedPage {
    KvHalf keys, values;
} CodedPage;

/* What a code stands for, before its scale:
 *   KV_INT8  itself, as a signed byte. The scale is an F16.
 *   KV_FP8   a sign, four bits of exponent and three of fraction, from 2^-15 to 1.875. The scale is an F16.
 *   KV_FP4   a level below. The scale is the eight bits that follow an F16's sign. */
static const int8_t fp4_levels[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
enum { FP8_LEAST_BITS = 112 << 23, FP4_SCALE_SHIFT = 7 };

/* The byte of an entry that holds value `i`, and whether it is in the upper four bits. */
static inline size_t code_byte(KvFormat format, size_t i) {
    return format == KV_FP4 ? i / 32 * 16 + i % 16 : i;
}

static inline bool code_is_high(size_t i) {
    return i & 16;
}

/* For a coarse state, that of its ring. */
CodedPage coded_page(const State *state);

/* Rounds one head's key and value, which have been rotated, into an entry. */
void store_codes(const CodedPage *layout, uint8_t *page, size_t entry, const float *key, const float *value);
