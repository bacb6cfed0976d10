#include "device/cpu/packing.h"

#include "base/size.h"
#include "quant/split.h"

/* Writes one lane's fields, one after another. */
typedef struct LaneWriter {
    uint8_t *at;
    size_t lane, lanes;
    uint64_t stream; /* bits that do not yet fill a word */
    uint32_t stream_bits;
} LaneWriter;

SCHEME_INLINE void put(LaneWriter *writer, const void *field, size_t size) {
    memcpy(writer->at + writer->lane * size, field, size);
    writer->at += writer->lanes * size;
}

SCHEME_INLINE void put_word(LaneWriter *writer, uint32_t word) {
    put(writer, &word, sizeof word);
}

SCHEME_INLINE void put_bits(LaneWriter *writer, uint32_t field, uint32_t bits) {
    writer->stream |= (uint64_t)field << writer->stream_bits;
    writer->stream_bits += bits;
    if (writer->stream_bits < 32) return;
    put_word(writer, (uint32_t)writer->stream);
    writer->stream >>= 32;
    writer->stream_bits -= 32;
}

SCHEME_INLINE void end_stream(LaneWriter *writer, const Scheme *scheme) {
    uint32_t rest = (uint32_t)writer->stream;
    put(writer, &rest, stream_bytes(scheme) % 4);
    writer->stream = writer->stream_bits = 0;
}

SCHEME_INLINE uint32_t code_word(const uint8_t *codes, size_t index) {
    uint32_t word;
    memcpy(&word, codes + 4 * index, sizeof word);
    return word;
}

/* `bits` bits of each of `count` code words, from bit `first` up, squeezed into one word. */
SCHEME_INLINE uint32_t squeeze(const uint8_t *codes, size_t count, uint32_t first, uint32_t bits) {
    uint32_t word = 0, mask = ((1u << bits) - 1) * 0x01010101;
    for (size_t i = 0; i < count; i++) word |= (code_word(codes, i) >> first & mask) << i * bits;
    return word;
}

/* Four words of six bits a byte, each made of 6 / bits code words. */
SCHEME_INLINE void put_sixes(LaneWriter *writer, const uint8_t *codes, uint32_t bits) {
    size_t each = 6 / bits;
    uint32_t last = squeeze(codes + 12 * each, each, 0, bits);
    for (size_t j = 0; j < 3; j++)
        put_word(writer, squeeze(codes + 4 * j * each, each, 0, bits) | (last << (6 - 2 * j) & 0xC0C0C0C0));
}

SCHEME_INLINE void put_group(LaneWriter *writer, uint32_t bits, const uint8_t *codes) {
    if (bits % 3 == 0) {
        for (size_t i = 0; i < bits / 3; i++) put_sixes(writer, codes + 16 * i, bits);
        return;
    }
    uint32_t low = bits == 5 ? 4 : bits, each = 8 / low;
    for (size_t i = 0; i < GROUP_WORDS; i += each) put_word(writer, squeeze(codes + 4 * i, each, 0, low));
    if (bits == 5) put_word(writer, squeeze(codes, GROUP_WORDS, 4, 1));
}

/* The least fraction of 256, in each byte, whose digits are the first `count` code words. */
SCHEME_INLINE uint32_t trit_word(const uint8_t *codes, size_t count) {
    uint32_t numbers = 0, word = 0;
    for (size_t i = 0; i < TRITS_IN_BYTE; i++) numbers = 3 * numbers + (i < count ? code_word(codes, i) : 0);
    for (size_t at = 0; at < 32; at += 8) word |= ((numbers >> at & 255) * 256 + 242) / 243 << at;
    return word;
}

SCHEME_INLINE void put_trits(LaneWriter *writer, const Scheme *scheme, const uint8_t *codes) {
    size_t words = scheme->weights / 4, i = 0;
    for (; i + 2 < words; i += TRITS_IN_BYTE) put_word(writer, trit_word(codes + 4 * i, words - i));
    if (i >= words) return;
    uint32_t pairs = squeeze(codes + 4 * i, 2, 0, 2);
    uint16_t half = (uint16_t)(pairs | pairs >> 12);
    put(writer, &half, sizeof half);
}

SCHEME_INLINE uint32_t group_extras(const Scheme *scheme, const SplitBlock *block, size_t group) {
    uint32_t extras = 0, spans = group_spans(scheme), points = group_points(scheme);
    for (size_t i = 0; i < spans; i++) extras |= block->scales[group * spans + i] << i * scheme->scale_bits;
    for (size_t i = 0; i < points; i++)
        extras |=
            block->points[group * points + i] >> 8 << (extras_points_at(scheme) + i * (scheme->bits - 8));
    for (size_t i = 0; i < shared_signs(scheme); i++)
        extras |= (block->signs[4 * group + i] & 1) << (extras_signs_at(scheme) + i);
    return extras;
}

SCHEME_INLINE uint32_t sign_word(const uint8_t *signs) {
    uint32_t word = 0;
    for (size_t k = 0; k < 4; k++) word |= (spread_bits(signs[k]) | spread_bits(signs[k] >> 4) << 4) << k;
    return word;
}

SCHEME_INLINE void put_grid(LaneWriter *writer, const Scheme *scheme, const SplitBlock *block) {
    uint32_t extras[MAX_BLOCK_GROUPS], hidden = scheme->signing == SIGNS_EVEN ? PARITY_BITS : 0;
    for (size_t group = 0; group < block_groups(scheme); group++) {
        extras[group] = group_extras(scheme, block, group);
        put_bits(writer, extras[group] >> hidden, streamed_extras(scheme));
    }
    end_stream(writer, scheme);
    const uint16_t *points = block->points;
    for (size_t group = 0; group < block_groups(scheme); group++) {
        for (size_t i = 0; i < group_points(scheme); i += 4, points += 4)
            put(writer, (uint8_t[]){points[0], points[1], points[2], points[3]}, 4);
        if (has_sign_word(scheme))
            put_word(writer, sign_word(block->signs + 4 * group) ^ (extras[group] & ((1 << hidden) - 1)));
    }
}

SCHEME_INLINE void put_bits_of_block(LaneWriter *writer, const Scheme *scheme, const SplitBlock *block) {
    size_t scales = scheme->scale_bits ? scheme_spans(scheme) : 0, mins = scheme->has_mins ? scales : 0;
    for (size_t i = 0; i < scales; i++) put_bits(writer, block->scales[i], scheme->scale_bits);
    for (size_t i = 0; i < mins; i++) put_bits(writer, block->mins[i], scheme->scale_bits);
    end_stream(writer, scheme);
    for (size_t group = 0; group < block_groups(scheme); group++)
        put_group(writer, scheme->bits, block->codes + group * GROUP_WEIGHTS);
}

SCHEME_INLINE void put_block(LaneWriter *writer, const Scheme *scheme, const SplitBlock *block) {
    if (scheme->scaling == SCALING_LINEAR) put(writer, &block->d, sizeof block->d);
    if (scheme->has_mins) put(writer, &block->dmin, sizeof block->dmin);
    switch (scheme->coding) {
    case CODING_BITS: put_bits_of_block(writer, scheme, block); break;
    case CODING_TRITS: put_trits(writer, scheme, block->codes); break;
    case CODING_GRID: put_grid(writer, scheme, block); break;
    }
}

typedef void PackRow(const void *row, size_t blocks, uint8_t *panel, size_t lane, size_t lanes);

#define DEFINE_PACK(NAME, name, ...)                                                                         \
    static void pack_##name(const void *row, size_t blocks, uint8_t *panel, size_t lane, size_t lanes) {     \
        LaneWriter writer = {panel, lane, lanes};                                                            \
        for (const Block##NAME *block = row; blocks--; block++) {                                            \
            SplitBlock split;                                                                                \
            split_##name(block, &split);                                                                     \
            put_block(&writer, &scheme_##name, &split);                                                      \
        }                                                                                                    \
    }
QUANTISED_FORMATS(DEFINE_PACK)

static void pack_halves(const void *row, size_t count, uint8_t *panel, size_t lane, size_t lanes) {
    LaneWriter writer = {panel, lane, lanes};
    for (size_t i = 0; i < count; i++) put(&writer, (const uint8_t *)row + 2 * i, 2);
}

static void pack_floats(const void *row, size_t count, uint8_t *panel, size_t lane, size_t lanes) {
    LaneWriter writer = {panel, lane, lanes};
    for (size_t i = 0; i < count; i++) put(&writer, (const uint8_t *)row + 4 * i, 4);
}

#define LIST_PACK(NAME, name, ...) [FORMAT_##NAME] = pack_##name,
static PackRow *const pack_row[FORMAT_COUNT] = {[FORMAT_F32] = pack_floats,
                                                [FORMAT_F16] = pack_halves,
                                                [FORMAT_BF16] = pack_halves,
                                                QUANTISED_FORMATS(LIST_PACK)};

void pack_panel(Format format, uint32_t inputs, uint32_t lanes, const void *rows, void *panel) {
    const FormatTraits *traits = format_traits(format);
    size_t blocks = inputs / traits->block_weights;
    for (size_t lane = 0; lane < lanes; lane++)
        pack_row[format]((const uint8_t *)rows + lane * blocks * traits->block_bytes, blocks, panel, lane,
                         lanes);
}
