#include "device/webgpu/packing.h"

#include "base/size.h"
#include "quant/split.h"

enum { GROUP_INPUTS = 32, UNIT_GROUPS = UNIT_INPUTS / GROUP_INPUTS, MOST_HEADER_WORDS = 8 };

typedef struct Splitter {
    const Scheme *scheme;
    void (*split)(const void *block, SplitBlock *out); /* with all its codes */
} Splitter;

#define DEFINE_SPLIT(NAME, name, ...)                                                                        \
    static void open_##name(const void *block, SplitBlock *out) {                                            \
        split_##name(block, out);                                                                            \
        for (size_t i = 0; scheme_##name.coding == CODING_GRID && i < scheme_##name.weights; i++)            \
            out->codes[i] = stored_code(&scheme_##name, out, i);                                             \
    }
QUANTISED_FORMATS(DEFINE_SPLIT)

#define LIST_SPLITTER(NAME, name, ...) [FORMAT_##NAME] = {&scheme_##name, open_##name},
static const Splitter splitters[FORMAT_COUNT] = {QUANTISED_FORMATS(LIST_SPLITTER)};

static uint32_t factor_bytes(const Scheme *s) {
    return s->scaling != SCALING_LINEAR ? 0 : s->has_mins ? 4 : 2;
}

Packing packing_of(Format format) {
    const Scheme *s = splitters[format].scheme;
    uint32_t bits = !s                          ? 8 * format_traits(format)->block_bytes
                    : s->coding == CODING_BITS  ? s->bits
                    : s->coding == CODING_TRITS ? 2
                                                : 4;
    Packing p = {s, 1u << (31 - __builtin_clz(bits)), .unit_words = UNIT_GROUPS * bits};
    p.top_bits = bits - p.low_bits;
    if (!s) return p;
    uint32_t fields = s->scale_bits ? UNIT_INPUTS / s->span : 0;
    p.scales_at = MAX(UNIT_INPUTS / s->weights, 1) * factor_bytes(s);
    p.mins_at = p.scales_at + fields;
    p.unit_words += (uint32_t)ceil_div(p.mins_at + s->has_mins * fields, 4);
    return p;
}

uint64_t packed_tile_bytes(const Matrix *matrix) {
    return ceil_div(matrix->inputs, UNIT_INPUTS) * packing_of(matrix->format).unit_words * PACK_ROWS *
           sizeof(uint32_t);
}

uint64_t packed_matrix_bytes(const Matrix *matrix) {
    return ceil_div(matrix->outputs, PACK_ROWS) * packed_tile_bytes(matrix);
}

/* A unit's floats are its words, one after another. */
static void pack_floats(const uint8_t *row, size_t bytes, uint32_t *words) {
    for (size_t at = 0; at + 4 <= bytes; at += 4) memcpy(words + at / 4 * PACK_ROWS, row + at, 4);
    if (bytes % 4) memcpy(words + bytes / 4 * PACK_ROWS, row + bytes - 2, 2);
}

static inline void pack_plane(const uint32_t codes[8], uint32_t skipped, uint32_t bits, uint32_t *words) {
    uint32_t mask = ((1u << bits) - 1) * 0x01010101;
    for (size_t word = 0, i = 0; word < bits; word++) {
        uint32_t packed = 0;
        for (uint32_t at = 0; at < 8; at += bits) packed |= (codes[i++] >> skipped & mask) << at;
        words[word * PACK_ROWS] = packed;
    }
}

/* Group `own` of the block is group `number` of the unit. */
static void pack_group(const Packing *p, const SplitBlock *block, size_t own, size_t number, uint32_t *unit,
                       uint8_t *header) {
    const Scheme *s = p->scheme;
    uint32_t codes[8], *words = unit + number * (p->low_bits + p->top_bits) * PACK_ROWS;
    memcpy(codes, block->codes + own * GROUP_INPUTS, sizeof codes);
    if (p->low_bits == 4)
        pack_plane(codes, 0, 4, words); /* the commonest, unrolled */
    else
        pack_plane(codes, 0, p->low_bits, words);
    pack_plane(codes, p->low_bits, p->top_bits, words + (size_t)p->low_bits * PACK_ROWS);
    uint8_t *factors = header + number * GROUP_INPUTS / s->weights * factor_bytes(s);
    if (s->scaling == SCALING_LINEAR) memcpy(factors, &block->d, 2);
    if (s->has_mins) memcpy(factors + 2, &block->dmin, 2);
    for (size_t spans = s->span == GROUP_INPUTS ? 1 : 2, i = 0; s->scale_bits && i < spans; i++) {
        header[p->scales_at + number * spans + i] = block->scales[own * spans + i];
        if (s->has_mins) header[p->mins_at + number * spans + i] = block->mins[own * spans + i];
    }
}

static void pack_codes(const Packing *p, const Matrix *matrix, const uint8_t *row, uint32_t *unit) {
    size_t groups = matrix->inputs / GROUP_INPUTS, block_groups = p->scheme->weights / GROUP_INPUTS,
           own = block_groups;
    size_t code_words = (size_t)UNIT_GROUPS * (p->low_bits + p->top_bits),
           block_bytes = format_traits(matrix->format)->block_bytes;
    SplitBlock block = {0};
    for (size_t first = 0; first < groups; first += UNIT_GROUPS, unit += (size_t)p->unit_words * PACK_ROWS) {
        uint32_t header[MOST_HEADER_WORDS] = {0};
        for (size_t number = 0; number < MIN(groups - first, UNIT_GROUPS); number++) {
            if (own == block_groups)
                splitters[matrix->format].split(row, &block), row += block_bytes, own = 0;
            pack_group(p, &block, own++, number, unit, (uint8_t *)header);
        }
        for (size_t word = code_words; word < p->unit_words; word++)
            unit[word * PACK_ROWS] = header[word - code_words];
    }
}

void pack_rows(const Matrix *matrix, const uint8_t *bytes, uint32_t rows, uint32_t *tiles) {
    Packing p = packing_of(matrix->format);
    size_t row_bytes = matrix_row_bytes(matrix), tile_words = packed_tile_bytes(matrix) / sizeof *tiles;
    memset(tiles, 0, ceil_div(rows, PACK_ROWS) * tile_words * sizeof *tiles);
    for (size_t row = 0; row < rows; row++, bytes += row_bytes) {
        uint32_t *own = tiles + row / PACK_ROWS * tile_words + row % PACK_ROWS;
        if (p.scheme)
            pack_codes(&p, matrix, bytes, own);
        else
            pack_floats(bytes, row_bytes, own);
    }
}
