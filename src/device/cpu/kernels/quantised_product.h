/* Quantised weights times quantised activations, for every Scheme. Each group of each panel is unpacked once
 * and then meets all the rows, so decode, verification, experts and prefill share one kernel and its bits. */
#pragma once

#include "device/cpu/kernels/quantised_tile.h"
#include "device/cpu/kernels/unpack.h"

INLINE Summing summing_of(const Scheme *scheme) {
    bool whole = group_spans(scheme) == 1;
    if (!DOT_IS_NARROW && whole) return SUM_WHOLE;
    if (scheme->centre == CODE_CENTRE) return SUM_CENTRED_HALVES;
    if (!DOT_IS_NARROW) return SUM_HALVES;
    if (scheme->top_level > 32) return scheme->top_level > 128 ? SUM_NIBBLES : SUM_HALVES_BY_ONES;
    return !whole ? SUM_HALVES : scheme->top_level > 16 ? SUM_WHOLE_BY_FOURS : SUM_WHOLE;
}

/* Levels that do not fit a signed byte are all around BYTE_CENTRE, so flipping the top bit takes it off. */
INLINE bool is_flipped(const Scheme *scheme) {
    return DOT_IS_SIGNED && scheme->top_level > 127;
}

/* The part of each byte's level that goes into one plane. */
INLINE Words plane_of(const Scheme *scheme, Words levels, size_t plane) {
    if (summing_of(scheme) == SUM_NIBBLES) return byte_field(levels, 4 * (int)plane, 15);
    return is_flipped(scheme) ? levels ^ 0x80808080 : levels;
}

INLINE void unpack_group(const Scheme *scheme, const uint8_t *block, const BlockHead *head, size_t group,
                         Unpacked *out) {
    Summing summing = summing_of(scheme);
    Group stored;
    read_group(scheme, block, head, group, &stored);
    size_t planes = plane_count(summing), parts = part_count(summing);
    UNROLL for (size_t plane = 0; plane < planes; plane++) {
        UNROLL for (size_t i = 0; i < GROUP_WORDS; i++) {
            if (scheme->levels) {
                Words table = plane_of(scheme, (Words)vi_load_table(scheme->levels), plane);
                out->levels[plane][i] = vi_look_up((Ints)table, (Ints)stored.codes[i]);
            } else {
                out->levels[plane][i] = (Ints)plane_of(scheme, stored.codes[i], plane);
            }
        }
    }
    UNROLL for (size_t part = 0; part < parts; part++) {
        out->scale[part] = stored.scale[part % group_spans(scheme)];
        if (centre_of(summing)) continue;
        out->offset[part] = is_flipped(scheme) ? vf_set(0) : stored.offset[part % group_spans(scheme)];
    }
}

/* One group of the block that starts `at` bytes into each panel. A lone row's levels never leave the
 * registers.
 */
INLINE void add_group(const Scheme *scheme, const Strip *strip, size_t at, const BlockHead *heads,
                      size_t group, const QuantGroup *x, size_t rows, Floats *sums) {
    if (__builtin_expect(rows == 1 && x->outlier_at == NO_OUTLIER, true)) {
        ROLLED for (size_t p = 0; p < STRIP_PANELS; p++) {
            Unpacked weights;
            unpack_group(scheme, strip->weights[p] + at, &heads[p], group, &weights);
            add_tile(summing_of(scheme), (Tile){&weights, 1, x, 1}, &sums[p]);
        }
        return;
    }
    Unpacked weights[STRIP_PANELS];
    ROLLED for (size_t p = 0; p < STRIP_PANELS; p++) {
        unpack_group(scheme, strip->weights[p] + at, &heads[p], group, &weights[p]);
    }
    add_rows(summing_of(scheme), weights, x, rows, sums);
}

INLINE void add_strip(const Scheme *scheme, const Product *product, Strip strip, Floats *sums) {
    size_t rows = product->rows, groups = block_groups(scheme);
    const QuantGroup *x = product->groups, *end = x + product->inputs / GROUP_WEIGHTS * rows;
    for (size_t at = 0; x < end; at += head_bytes(scheme) + codes_bytes(scheme) * LANES) {
        BlockHead heads[STRIP_PANELS];
        ROLLED for (size_t p = 0; p < STRIP_PANELS; p++) read_head(scheme, strip.weights[p] + at, &heads[p]);
        ROLLED for (size_t group = 0; group < groups; group++, x += rows) {
            add_group(scheme, &strip, at, heads, group, x, rows, sums);
        }
    }
}

typedef void AddStrip(const Product *product, const Strip *strip, Floats *sums);

static __attribute__((noinline)) void multiply_quantised(const Product *product, AddStrip *add_one) {
    for (size_t index = 0; index < strip_count(product); index++) {
        Strip strip = strip_at(product, index);
        Floats sums[BLOCK_ROWS * STRIP_PANELS];
        for (size_t i = 0; i < product->rows * STRIP_PANELS; i++) sums[i] = vf_set(0);
        add_one(product, &strip, sums);
        for (size_t p = 0; p < STRIP_PANELS; p++)
            for (size_t r = 0; strip.out[p] && r < product->rows; r++)
                vf_store(strip.out[p] + r * product->out_stride, sums[r * STRIP_PANELS + p]);
    }
}

#define DEFINE_QUANTISED_PRODUCT(NAME, name, ...)                                                            \
    static void add_strip_##name(const Product *product, const Strip *strip, Floats *sums) {                 \
        add_strip(&scheme_##name, product, *strip, sums);                                                    \
    }                                                                                                        \
    static void project_##name(const Product *product) {                                                     \
        multiply_quantised(product, add_strip_##name);                                                       \
    }
QUANTISED_FORMATS(DEFINE_QUANTISED_PRODUCT)
