/* How WebGPU keeps weights. A matrix is tiles of PACK_ROWS rows, and a tile is units of UNIT_INPUTS inputs,
 * both padded with zeros. In a unit every word is stored [row], so that neighbouring threads, which have a
 * row each, read together.
 *
 * A row's unit is four groups of 32 weights, and then a header. Floats lie in order. Codes are eight words
 * c[i] of four, one to a byte: each of a group's first `low_bits` words takes that many bits of the next 8 /
 * low_bits of them, lowest first, and `top_bits` more words take the rest alike. The header is each block's d
 * and dmin, as halves, and then a byte for each span's scale and for each min. Trits take two bits, and a
 * grid's weights four. */
#pragma once

#include "checkpoint/matrix.h"
#include "quant/scheme.h"
#include "tier/slots.h"

enum { UNIT_INPUTS = 128 };

typedef struct Packing {
    const Scheme *scheme; /* NULL for floats */
    uint32_t low_bits, top_bits;
    uint32_t scales_at, mins_at; /* bytes of the header */
    uint32_t unit_words;         /* of one row */
} Packing;

Packing packing_of(Format format);
uint64_t packed_tile_bytes(const Matrix *matrix);
uint64_t packed_matrix_bytes(const Matrix *matrix);

/* Makes whole tiles of `rows` rows as the file has them. */
void pack_rows(const Matrix *matrix, const uint8_t *bytes, uint32_t rows, uint32_t *tiles);
