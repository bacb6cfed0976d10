#include "device/cpu/packing.h"

#include "base/size.h"
#include "device/cpu/fetch.h"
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

/* One word of each of four neighbouring lanes. */
typedef uint32_t Quad __attribute__((vector_size(16), aligned(1), may_alias));

enum { QUAD_LANES = sizeof(Quad) / sizeof(uint32_t) };

/* The writer is the first lane's. */
SCHEME_INLINE void put_quad(LaneWriter *writer, Quad words) {
    ((Quad *)writer->at)[writer->lane / QUAD_LANES] = words;
    writer->at += writer->lanes * sizeof(uint32_t);
}

/* Turns four code words of each lane's block, from byte `at` on, into four quads. */
SCHEME_INLINE void transpose(const SplitBlock *blocks, size_t at, Quad *out) {
    Quad pairs[QUAD_LANES];
    for (size_t lane = 0; lane < QUAD_LANES; lane += 2) {
        Quad a = *(const Quad *)(blocks[lane].codes + at), b = *(const Quad *)(blocks[lane + 1].codes + at);
        pairs[lane] = (Quad){a[0], b[0], a[1], b[1]};
        pairs[lane + 1] = (Quad){a[2], b[2], a[3], b[3]};
    }
    for (size_t half = 0; half < 2; half++) {
        Quad a = pairs[half], b = pairs[half + 2];
        out[2 * half] = (Quad){a[0], a[1], b[0], b[1]};
        out[2 * half + 1] = (Quad){a[2], a[3], b[2], b[3]};
    }
}

/* `count` code words of `bits` bits a byte, squeezed into one word. */
SCHEME_INLINE Quad squeeze(const Quad *codes, size_t count, uint32_t bits) {
    Quad words = {0};
    for (size_t i = 0; i < count; i++) words |= codes[i] << i * bits;
    return words;
}

/* Four words of six bits a byte, each made of 6 / bits code words. */
SCHEME_INLINE void put_sixes(LaneWriter *writer, const Quad *codes, uint32_t bits) {
    size_t each = 6 / bits;
    Quad last = squeeze(codes + 3 * each, each, bits);
    for (size_t j = 0; j < 3; j++)
        put_quad(writer, squeeze(codes + j * each, each, bits) | (last << (6 - 2 * j) & 0xC0C0C0C0));
}

SCHEME_INLINE void put_group(LaneWriter *writer, uint32_t bits, const SplitBlock *blocks, size_t group) {
    Quad codes[GROUP_WORDS], tops[GROUP_WORDS];
    for (size_t i = 0; i < GROUP_WORDS; i += 4) transpose(blocks, group * GROUP_WEIGHTS + 4 * i, codes + i);
    if (bits % 3 == 0) {
        for (size_t i = 0; i < bits / 3; i++) put_sixes(writer, codes + 4 * i, bits);
        return;
    }
    uint32_t low = bits == 5 ? 4 : bits, each = 8 / low;
    for (size_t i = 0; bits == 5 && i < GROUP_WORDS; i++)
        tops[i] = codes[i] >> 4 & 0x01010101, codes[i] &= 0x0F0F0F0F;
    for (size_t i = 0; i < GROUP_WORDS; i += each) put_quad(writer, squeeze(codes + i, each, low));
    if (bits == 5) put_quad(writer, squeeze(tops, GROUP_WORDS, 1));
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
    uint32_t pairs = code_word(codes, i) | code_word(codes, i + 1) << 2;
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

SCHEME_INLINE void put_scales(LaneWriter *writer, const Scheme *scheme, const SplitBlock *block) {
    size_t scales = scheme->scale_bits ? scheme_spans(scheme) : 0, mins = scheme->has_mins ? scales : 0;
#pragma GCC unroll 16
    for (size_t i = 0; i < scales; i++) put_bits(writer, block->scales[i], scheme->scale_bits);
#pragma GCC unroll 16
    for (size_t i = 0; i < mins; i++) put_bits(writer, block->mins[i], scheme->scale_bits);
    end_stream(writer, scheme);
}

/* Writes a block of four lanes, from `lane` on, and returns its end. */
SCHEME_INLINE uint8_t *put_blocks(uint8_t *at, size_t lane, size_t lanes, const Scheme *scheme,
                                  const SplitBlock *blocks) {
    LaneWriter writer;
    for (size_t i = QUAD_LANES; i-- > 0;) {
        const SplitBlock *block = &blocks[i];
        writer = (LaneWriter){at, lane + i, lanes};
        if (scheme->scaling == SCALING_LINEAR) put(&writer, &block->d, sizeof block->d);
        if (scheme->has_mins) put(&writer, &block->dmin, sizeof block->dmin);
        switch (scheme->coding) {
        case CODING_BITS: put_scales(&writer, scheme, block); break;
        case CODING_TRITS: put_trits(&writer, scheme, block->codes); break;
        case CODING_GRID: put_grid(&writer, scheme, block); break;
        }
    }
    for (size_t group = 0; scheme->coding == CODING_BITS && group < block_groups(scheme); group++)
        put_group(&writer, scheme->bits, blocks, group);
    return writer.at;
}

/* Panels are packed in order, from memory that a disk has just written to memory that is long out of use. */
SCHEME_INLINE void fetch_next(const void *rows, const void *panel, size_t from, size_t bytes) {
    for (size_t at = from; at < from + bytes; at += CACHE_LINE) {
        fetch(rows, (ptrdiff_t)at);
        fetch(panel, (ptrdiff_t)at);
    }
}

typedef void Pack(const void *rows, size_t blocks, uint8_t *panel, size_t lanes);

#define DEFINE_PACK(NAME, name, ...)                                                                         \
    static void pack_##name(const void *rows, size_t blocks, uint8_t *panel, size_t lanes) {                 \
        const Block##NAME *from = rows;                                                                      \
        size_t ahead = lanes * blocks * sizeof *from, part = QUAD_LANES * sizeof *from;                      \
        for (size_t lane = 0; lane < lanes; lane += QUAD_LANES) {                                            \
            uint8_t *at = panel;                                                                             \
            for (size_t block = 0; block < blocks; block++, ahead += part) {                                 \
                SplitBlock split[QUAD_LANES];                                                                \
                fetch_next(rows, panel, ahead, part);                                                        \
                for (size_t i = 0; i < QUAD_LANES; i++)                                                      \
                    split_##name(&from[(lane + i) * blocks + block], &split[i]);                             \
                at = put_blocks(at, lane, lanes, &scheme_##name, split);                                     \
            }                                                                                                \
        }                                                                                                    \
    }
QUANTISED_FORMATS(DEFINE_PACK)

SCHEME_INLINE void interleave(const uint8_t *rows, size_t count, size_t size, uint8_t *panel, size_t lanes) {
    for (size_t lane = 0; lane < lanes; lane++) {
        LaneWriter writer = {panel, lane, lanes};
        for (size_t i = 0; i < count; i++, rows += size) put(&writer, rows, size);
    }
}

static void pack_halves(const void *rows, size_t count, uint8_t *panel, size_t lanes) {
    interleave(rows, count, 2, panel, lanes);
}

static void pack_floats(const void *rows, size_t count, uint8_t *panel, size_t lanes) {
    interleave(rows, count, 4, panel, lanes);
}

#define LIST_PACK(NAME, name, ...) [FORMAT_##NAME] = pack_##name,
static Pack *const packs[FORMAT_COUNT] = {[FORMAT_F32] = pack_floats,
                                          [FORMAT_F16] = pack_halves,
                                          [FORMAT_BF16] = pack_halves,
                                          QUANTISED_FORMATS(LIST_PACK)};

void pack_panel(Format format, uint32_t inputs, uint32_t lanes, const void *rows, void *panel) {
    packs[format](rows, inputs / format_traits(format)->block_weights, panel, lanes);
}
