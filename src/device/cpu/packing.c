#include "device/cpu/packing.h"

#include <string.h>

#include "quant/blocks.h"

/* One row's block, with nothing squeezed. `scales` holds eight scales and eight mins, or sixteen scales. */
typedef struct SplitBlock {
    uint8_t codes[MAX_BLOCK_GROUPS * GROUP_WEIGHTS];
    uint8_t scales[16];
    uint16_t d, dmin;
} SplitBlock;

static inline void split_nibbles(const uint8_t *restrict bytes, size_t count, uint8_t *restrict codes) {
    for (size_t j = 0; j < count; j++) {
        codes[j] = bytes[j] & 15;
        codes[count + j] = bytes[j] >> 4;
    }
}

static inline void split_k_block(const uint8_t *scales, const uint8_t *nibbles, SplitBlock *restrict out) {
    for (unsigned group = 0; group < 8; group++) {
        ScaleAndMin pair = k_scale_and_min(scales, group);
        out->scales[group] = pair.scale;
        out->scales[8 + group] = pair.min;
    }
    for (size_t pair = 0; pair < 4; pair++) split_nibbles(nibbles + 32 * pair, 32, out->codes + 64 * pair);
}

static inline void split_q8_0(const BlockQ8_0 *block, SplitBlock *restrict out) {
    out->d = block->d;
    for (size_t j = 0; j < 32; j++) out->codes[j] = (uint8_t)(block->q[j] + 128);
}

static inline void split_q4_0(const BlockQ4_0 *block, SplitBlock *restrict out) {
    out->d = block->d;
    split_nibbles(block->q, 16, out->codes);
}

static inline void split_q4_k(const BlockQ4_K *block, SplitBlock *restrict out) {
    out->d = block->d;
    out->dmin = block->dmin;
    split_k_block(block->scales, block->q, out);
}

static inline void split_q5_k(const BlockQ5_K *block, SplitBlock *restrict out) {
    out->d = block->d;
    out->dmin = block->dmin;
    split_k_block(block->scales, block->q, out);
    for (size_t group = 0; group < 8; group++) {
        uint8_t bit = (uint8_t)(1 << group);
        for (size_t j = 0; j < 32; j++) out->codes[32 * group + j] |= block->high[j] & bit ? 16 : 0;
    }
}

static inline void split_q6_k(const BlockQ6_K *block, SplitBlock *restrict out) {
    out->d = block->d;
    memcpy(out->scales, block->scales, sizeof out->scales);
    for (size_t half = 0; half < 2; half++) {
        uint8_t *codes = out->codes + 128 * half;
        split_nibbles(block->low + 64 * half, 64, codes);
        for (size_t j = 0; j < 32; j++) {
            uint8_t high = block->high[32 * half + j];
            codes[j] |= (high << 4) & 48;
            codes[32 + j] |= (high << 2) & 48;
            codes[64 + j] |= high & 48;
            codes[96 + j] |= (high >> 2) & 48;
        }
    }
}

/* Writes one lane's fields, one after another. */
typedef struct LaneWriter {
    uint8_t *at;
    size_t lane, lanes;
} LaneWriter;

static inline void put(LaneWriter *writer, const void *field, size_t size) {
    memcpy(writer->at + writer->lane * size, field, size);
    writer->at += writer->lanes * size;
}

static inline void put_word(LaneWriter *writer, uint32_t word) {
    put(writer, &word, sizeof word);
}

static inline uint32_t code_word(const uint8_t *codes, size_t index) {
    uint32_t word;
    memcpy(&word, codes + 4 * index, sizeof word);
    return word;
}

/* Sixteen six-bit codes. */
static inline void put_sixes(LaneWriter *writer, const uint8_t *codes) {
    for (size_t j = 0; j < 3; j++)
        put_word(writer, code_word(codes, j) | ((code_word(codes, 3) << (6 - 2 * j)) & 0xC0C0C0C0));
}

static inline void put_group(LaneWriter *writer, uint32_t bits, const uint8_t *codes) {
    if (bits == 8) {
        for (size_t j = 0; j < GROUP_WORDS; j++) put_word(writer, code_word(codes, j));
    } else if (bits == 6) {
        put_sixes(writer, codes);
        put_sixes(writer, codes + 16);
    } else {
        for (size_t j = 0; j < GROUP_WORDS; j += 2)
            put_word(writer, (code_word(codes, j) & 0x0F0F0F0F) | (code_word(codes, j + 1) & 0x0F0F0F0F)
                                                                      << 4);
    }
    if (bits == 5) {
        uint32_t top = 0;
        for (size_t i = 0; i < GROUP_WORDS; i++) top |= ((code_word(codes, i) >> 4) & 0x01010101) << i;
        put_word(writer, top);
    }
}

static inline void put_block(LaneWriter *writer, Packing packing, const SplitBlock *block) {
    put(writer, &block->d, sizeof block->d);
    if (packing.scaling == SCALING_WITH_MINS) {
        put(writer, &block->dmin, sizeof block->dmin);
        put_sixes(writer, block->scales);
    } else if (packing.scaling == SCALING_BY_SIXTEENS) {
        for (size_t i = 0; i < 16; i++) put(writer, &block->scales[i], 1);
    }
    for (size_t group = 0; group < block_groups(packing); group++)
        put_group(writer, packing.bits, block->codes + group * GROUP_WEIGHTS);
}

#define DEFINE_PACK(format, name, bits, scaling)                                                             \
    static void pack_##name(const uint8_t *row, size_t blocks, size_t block_bytes, LaneWriter writer) {      \
        for (size_t i = 0; i < blocks; i++) {                                                                \
            SplitBlock block;                                                                                \
            split_##name((const void *)(row + i * block_bytes), &block);                                     \
            put_block(&writer, (Packing){bits, scaling}, &block);                                            \
        }                                                                                                    \
    }
QUANTISED_FORMATS(DEFINE_PACK)

static void pack_floats(const uint8_t *row, size_t count, size_t size, LaneWriter writer) {
    if (size == 2)
        for (size_t i = 0; i < count; i++) put(&writer, row + 2 * i, 2);
    else
        for (size_t i = 0; i < count; i++) put(&writer, row + 4 * i, 4);
}

typedef void PackRow(const uint8_t *row, size_t blocks, size_t block_bytes, LaneWriter writer);

#define LIST_QUANTISED(format, name, bits, scaling) [format] = pack_##name,
#define LIST_FLOATS(format, name) [format] = pack_floats,
static PackRow *const pack_row[FORMAT_COUNT] = {QUANTISED_FORMATS(LIST_QUANTISED) FLOAT_FORMATS(LIST_FLOATS)};

void pack_panel(Format format, uint32_t inputs, uint32_t lanes, const void *rows, void *panel) {
    const FormatTraits *traits = format_traits(format);
    size_t blocks = inputs / traits->block_weights;
    for (size_t lane = 0; lane < lanes; lane++) {
        const uint8_t *row = (const uint8_t *)rows + lane * blocks * traits->block_bytes;
        pack_row[format](row, blocks, traits->block_bytes, (LaneWriter){panel, lane, lanes});
    }
}
