/* Quantised weights times quantised activations, for every Packing. Each group of each panel is unpacked once
 * and then meets all the rows, so decode, verification, experts and prefill share one kernel and its bits. */
#pragma once

#include "device/cpu/kernels/strip.h"

enum { VECTOR_BYTES = 4 * LANES };

/* One block's scales: weight = scale code + offset. There are two scales a group with SCALING_BY_SIXTEENS. */
typedef struct BlockScales {
    Floats scale[2 * MAX_BLOCK_GROUPS], offset[MAX_BLOCK_GROUPS];
} BlockScales;

/* A group is summed in one or two parts, each an exact integer, so that no 16-bit sum can leave its range.
 * With activations of at most 127, a lane's two sums reach:
 *     4 bits, whole                      16 * 15 * 127 = 30,480
 *     5 bits, in halves                   8 * 31 * 127 = 31,496
 *     6 bits, in halves and centred       8 * 32 * 127 = 32,512
 *     8 bits, low and high nibbles apart  as 4 bits */
typedef enum Parts { PARTS_WHOLE, PARTS_HALVES, PARTS_CENTRED_HALVES, PARTS_NIBBLES } Parts;

INLINE Parts parts_of(Packing packing) {
    if (packing.scaling == SCALING_BY_SIXTEENS) return PARTS_CENTRED_HALVES;
    if (!DOT_IS_NARROW || packing.bits <= 4) return PARTS_WHOLE;
    return packing.bits == 8 ? PARTS_NIBBLES : PARTS_HALVES;
}

INLINE size_t part_count(Parts parts) {
    return parts == PARTS_WHOLE ? 1 : 2;
}

INLINE size_t part_steps(Parts parts) {
    return parts == PARTS_HALVES || parts == PARTS_CENTRED_HALVES ? GROUP_WORDS / 2 : GROUP_WORDS;
}

INLINE size_t word_of_step(Parts parts, size_t part, size_t step) {
    return (part * part_steps(parts) + step) % GROUP_WORDS;
}

/* The bits `mask` of each byte, after moving `shift` places down, or up if that is negative. */
INLINE Ints byte_field(Ints x, int shift, int32_t mask) {
    Ints moved = shift > 0 ? vi_shift_right(x, shift) : shift < 0 ? vi_shift_left(x, -shift) : x;
    return vi_and(moved, vi_set(mask * 0x01010101));
}

INLINE Ints stored_word(const uint8_t *words, size_t index) {
    return vi_load(words + index * VECTOR_BYTES);
}

/* Undoes the squeezing that packing.h describes. */
INLINE Ints code_word(const uint8_t *words, uint32_t bits, size_t i) {
    if (bits == 8) return stored_word(words, i);
    if (bits == 6) {
        size_t first = i / 4 * 3;
        if (i % 4 < 3) return byte_field(stored_word(words, first + i % 4), 0, 63);
        Ints low = byte_field(stored_word(words, first), 6, 3);
        Ints middle = byte_field(stored_word(words, first + 1), 4, 12);
        return vi_or(vi_or(low, middle), byte_field(stored_word(words, first + 2), 2, 48));
    }
    Ints low = byte_field(stored_word(words, i / 2), i % 2 ? 4 : 0, 15);
    return bits == 4 ? low : vi_or(low, byte_field(stored_word(words, 4), (int)i - 4, 16));
}

INLINE Floats lane_byte(Ints word, size_t index) {
    return vf_from_ints(vi_and(vi_shift_right(word, 8 * (int)index), vi_set(255)));
}

INLINE void read_scales(const uint8_t *block, Packing packing, BlockScales *out) {
    fetch_run(block, block_scale_bytes(packing) * LANES, FETCH_AHEAD);
    Floats d = vf_load_f16(block);
    if (packing.scaling == SCALING_PLAIN) {
        out->scale[0] = d;
        out->offset[0] = vf_mul(d, vf_set(-(float)(1 << (packing.bits - 1))));
    } else if (packing.scaling == SCALING_WITH_MINS) {
        Floats minus_dmin = vf_sub(vf_set(0), vf_load_f16(block + 2 * LANES));
        UNROLL for (size_t g = 0; g < MAX_BLOCK_GROUPS; g++) {
            out->scale[g] = vf_mul(d, lane_byte(code_word(block + 4 * LANES, 6, g / 4), g % 4));
            out->offset[g] = vf_mul(minus_dmin, lane_byte(code_word(block + 4 * LANES, 6, 2 + g / 4), g % 4));
        }
    } else {
        UNROLL for (size_t i = 0; i < 2 * MAX_BLOCK_GROUPS; i++) {
            out->scale[i] = vf_mul(d, vf_load_i8(block + (2 + i) * LANES));
        }
    }
}

/* One group of one panel, ready to meet activations. */
typedef struct Unpacked {
    Ints codes[2][GROUP_WORDS]; /* [part][step] */
    Floats scale[2], offset;
} Unpacked;

INLINE void unpack_group(const uint8_t *words, Packing packing, const BlockScales *scales, size_t group,
                         Unpacked *out) {
    Parts parts = parts_of(packing);
    fetch_run(words, packing.bits * VECTOR_BYTES, FETCH_AHEAD);
    UNROLL for (size_t part = 0; part < part_count(parts); part++) {
        UNROLL for (size_t step = 0; step < part_steps(parts); step++) {
            Ints word = code_word(words, packing.bits, word_of_step(parts, part, step));
            out->codes[part][step] = parts == PARTS_NIBBLES ? byte_field(word, 4 * (int)part, 15) : word;
        }
        out->scale[part] = scales->scale[parts == PARTS_CENTRED_HALVES ? 2 * group + part : group];
    }
    if (parts == PARTS_NIBBLES) out->scale[1] = vf_mul(out->scale[1], vf_set(16));
    if (parts != PARTS_CENTRED_HALVES) out->offset = scales->offset[group];
}

/* Adds one group to a tile of sums, which lie [row][STRIP_PANELS]. `panels` and `rows` are constants. */
INLINE void add_tile(Parts parts, const Unpacked *weights, size_t panels, const QuantGroup *x, size_t rows,
                     Floats *sums) {
    bool centred = parts == PARTS_CENTRED_HALVES;
    Floats terms[DOT_TILE_ROWS][STRIP_PANELS];
    UNROLL for (size_t part = 0; part < part_count(parts); part++) {
        Ints dots[DOT_TILE_ROWS][STRIP_PANELS];
        UNROLL for (size_t step = 0; step < part_steps(parts); step++) {
            UNROLL for (size_t p = 0; p < panels; p++) {
                Ints codes = weights[p].codes[part][step];
                UNROLL for (size_t r = 0; r < rows; r++) {
                    Ints word = vi_set(x[r].words[word_of_step(parts, part, step)]);
                    dots[r][p] = step      ? dot_add(dots[r][p], codes, word)
                                 : centred ? dot_add(vi_set(x[r].centring[part]), codes, word)
                                           : dot_start(codes, word);
                }
            }
        }
        UNROLL for (size_t r = 0; r < rows; r++) {
            Floats x_sum = vf_set(x[r].sum), x_scale = vf_set(x[r].scale);
            UNROLL for (size_t p = 0; p < panels; p++) {
                Floats dot = dot_total(dots[r][p]), scale = weights[p].scale[part], *term = &terms[r][p];
                *term = part      ? vf_fma(dot, scale, *term)
                        : centred ? vf_mul(dot, scale)
                                  : vf_fma(dot, scale, vf_mul(weights[p].offset, x_sum));
                Floats *sum = &sums[r * STRIP_PANELS + p];
                if (part + 1 == part_count(parts)) *sum = vf_fma(*term, x_scale, *sum);
            }
        }
    }
}

/* Adds one row's outlier, times the one weight that it meets in each panel. */
INLINE void add_outlier(Parts parts, const Unpacked *weights, const QuantGroup *x, Floats *sums) {
    size_t word = (size_t)x->outlier_at / 4, part = word / part_steps(parts), step = word % part_steps(parts);
    size_t byte = (size_t)x->outlier_at % 4;
    UNROLL for (size_t p = 0; p < STRIP_PANELS; p++) {
        const Unpacked *w = &weights[p];
        Floats code = lane_byte(w->codes[part][step], byte);
        Floats weight = parts == PARTS_CENTRED_HALVES
                            ? vf_mul(vf_sub(code, vf_set(CODE_CENTRE)), w->scale[part])
                            : vf_fma(code, w->scale[part], w->offset);
        if (parts == PARTS_NIBBLES) weight = vf_fma(lane_byte(w->codes[1][step], byte), w->scale[1], weight);
        sums[p] = vf_fma(weight, vf_set(x->outlier), sums[p]);
    }
}

/* Takes tiles of `height` rows, a constant, for as long as they fit. Returns the row that it reached. */
INLINE size_t add_tiles(Parts parts, const Unpacked *weights, const QuantGroup *x, size_t row, size_t rows,
                        size_t height, Floats *sums) {
    for (; row + height <= rows; row += height) {
        add_tile(parts, weights, STRIP_PANELS, &x[row], height, &sums[row * STRIP_PANELS]);
        UNROLL for (size_t i = 0; i < height; i++) {
            if (__builtin_expect(x[row + i].outlier_at != NO_OUTLIER, false))
                add_outlier(parts, weights, &x[row + i], &sums[(row + i) * STRIP_PANELS]);
        }
    }
    return row;
}

/* The inner loop of prefill, which all formats share. Out of line, it has the registers to itself. */
static __attribute__((noinline)) void add_rows(Parts parts, const Unpacked weights[STRIP_PANELS],
                                               const QuantGroup *x, size_t rows, Floats *sums) {
    UNROLL for (Parts constant = PARTS_WHOLE; constant <= PARTS_NIBBLES; constant++) {
        if (parts != constant) continue;
        size_t row = add_tiles(constant, weights, x, 0, rows, DOT_TILE_ROWS, sums);
        add_tiles(constant, weights, x, row, rows, 1, sums);
    }
}

/* The group that starts `at` bytes into each panel. A lone row's codes never leave the registers. */
INLINE void add_group(const Strip *strip, size_t at, Packing packing, const BlockScales *scales, size_t group,
                      const QuantGroup *x, size_t rows, bool single, Floats *sums) {
    if (single && __builtin_expect(x->outlier_at == NO_OUTLIER, true)) {
        UNROLL for (size_t p = 0; p < STRIP_PANELS; p++) {
            Unpacked weights;
            unpack_group(strip->weights[p] + at, packing, &scales[p], group, &weights);
            add_tile(parts_of(packing), &weights, 1, x, 1, &sums[p]);
        }
        return;
    }
    Unpacked weights[STRIP_PANELS];
    UNROLL for (size_t p = 0; p < STRIP_PANELS; p++) {
        unpack_group(strip->weights[p] + at, packing, &scales[p], group, &weights[p]);
    }
    add_rows(parts_of(packing), weights, x, rows, sums);
}

INLINE void multiply_strip(const Product *product, const Strip *strip, Packing packing, bool single) {
    size_t rows = single ? 1 : product->rows;
    Floats sums[BLOCK_ROWS * STRIP_PANELS];
    for (size_t i = 0; i < rows * STRIP_PANELS; i++) sums[i] = vf_set(0);
    const QuantGroup *x = product->groups, *end = x + product->inputs / GROUP_WEIGHTS * rows;
    for (size_t at = 0; x < end;) {
        BlockScales scales[STRIP_PANELS];
        for (size_t p = 0; p < STRIP_PANELS; p++) read_scales(strip->weights[p] + at, packing, &scales[p]);
        at += block_scale_bytes(packing) * LANES;
        ROLLED for (size_t group = 0; group < block_groups(packing); group++) {
            add_group(strip, at, packing, scales, group, x, rows, single, sums);
            at += packing.bits * VECTOR_BYTES;
            x += rows;
        }
    }
    for (size_t p = 0; p < STRIP_PANELS; p++)
        for (size_t r = 0; strip->out[p] && r < rows; r++)
            vf_store(strip->out[p] + r * product->out_stride, sums[r * STRIP_PANELS + p]);
}

INLINE void multiply_quantised(const Product *product, Packing packing) {
    for (size_t index = 0; index < strip_count(product); index++) {
        Strip strip = strip_at(product, index);
        if (product->rows == 1)
            multiply_strip(product, &strip, packing, true);
        else
            multiply_strip(product, &strip, packing, false);
    }
}

#define DEFINE_QUANTISED_PRODUCT(format, name, bits, scaling)                                                \
    static void project_##name(const Product *product) {                                                     \
        multiply_quantised(product, (Packing){bits, scaling});                                               \
    }
QUANTISED_FORMATS(DEFINE_QUANTISED_PRODUCT)
