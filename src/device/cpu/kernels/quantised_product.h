/* Quantised weights times quantised activations, for every Scheme. Each group of each panel is unpacked once
 * and then meets all the rows, so decode, verification, experts and prefill share one kernel and its bits. */
#pragma once

#include "device/cpu/kernels/quantised_tile.h"
#include "device/cpu/kernels/unpack.h"

SCHEME_INLINE Summing summing_of(const Scheme *scheme) {
    bool whole = group_spans(scheme) == 1;
    if (!DOT_IS_NARROW && whole) return SUM_WHOLE;
    if (scheme->centre == CODE_CENTRE) return SUM_CENTRED_HALVES;
    if (!DOT_IS_NARROW) return SUM_HALVES;
    if (scheme->top_level > 32) return scheme->top_level > 128 ? SUM_NIBBLES : SUM_HALVES_BY_ONES;
    return !whole ? SUM_HALVES : scheme->top_level > 16 ? SUM_WHOLE_BY_FOURS : SUM_WHOLE;
}

/* Levels that do not fit a signed byte are all around BYTE_CENTRE, so flipping the top bit takes it off. */
SCHEME_INLINE bool is_flipped(const Scheme *scheme) {
    return DOT_IS_SIGNED && scheme->top_level > 127;
}

/* The part of each byte's level that goes into one plane. */
SCHEME_INLINE Words plane_of(const Scheme *scheme, Words levels, size_t plane) {
    if (summing_of(scheme) == SUM_NIBBLES) return byte_field(levels, 4 * (int)plane, 15);
    return is_flipped(scheme) ? levels ^ 0x80808080 : levels;
}

SCHEME_INLINE Ints levels_of(const Scheme *scheme, Words codes, size_t plane) {
    if (!scheme->levels) return (Ints)plane_of(scheme, codes, plane);
    return vi_look_up((Ints)plane_of(scheme, (Words)vi_load_table(scheme->levels), plane), (Ints)codes);
}

SCHEME_INLINE void set_spans(const Scheme *scheme, const Group *group, Spans *out) {
    size_t parts = part_count(summing_of(scheme));
    SCHEME_UNROLL for (size_t part = 0; part < parts; part++) {
        out->scale[part] = group->scale[part % group_spans(scheme)];
        if (centre_of(summing_of(scheme))) continue;
        out->offset[part] = is_flipped(scheme) ? vf_set(0) : group->offset[part % group_spans(scheme)];
    }
}

/* What add_tile adds, for one panel and one row. The levels never leave the registers. */
SCHEME_INLINE Floats add_lone_group(const Scheme *scheme, const Group *group, const QuantGroup *x,
                                    Floats sum) {
    Summing summing = summing_of(scheme);
    size_t planes = plane_count(summing);
    Spans spans;
    set_spans(scheme, group, &spans);
    Ints dots[2] = {0}, total = {0};
    Floats term = {0};
    SCHEME_UNROLL for (size_t i = 0; i < GROUP_WORDS; i++) {
        SCHEME_UNROLL for (size_t plane = 0; plane < planes; plane++) {
            dots[plane] = add_word(summing, &dots[plane], levels_of(scheme, group->codes[i], plane), x, i);
            if ((i + 1) % run_words(summing) == 0) total = add_run(summing, &total, dots[plane], plane, i);
        }
        if ((i + 1) % part_words(summing) == 0)
            add_part(summing, &term, total, &spans, x, i / part_words(summing));
    }
    return vf_fma(term, vf_set(x->scale), sum);
}

/* The blocks that start `at` bytes into a strip's panels. */
typedef struct Blocks {
    const Strip *strip;
    size_t at;
    BlockHead heads[STRIP_PANELS];
} Blocks;

/* Returns whether the row has an outlier in these blocks. */
SCHEME_INLINE bool add_lone_row(const Scheme *scheme, const Blocks *blocks, const QuantGroup *x,
                                Floats *restrict sums) {
    int32_t places = NO_OUTLIER;
    size_t groups = block_groups(scheme);
    ROLLED for (size_t i = 0; i < groups; i++) {
        SCHEME_UNROLL for (size_t p = 0; p < STRIP_PANELS; p++) {
            Group group;
            read_group(scheme, blocks->strip->weights[p] + blocks->at, &blocks->heads[p], i, &group);
            sums[p] = add_lone_group(scheme, &group, &x[i], sums[p]);
        }
        places &= x[i].outlier_at;
    }
    return places != NO_OUTLIER;
}

SCHEME_INLINE void unpack_groups(const Scheme *scheme, const Blocks *blocks, size_t index,
                                 Unpacked *restrict out) {
    size_t planes = plane_count(summing_of(scheme));
    ROLLED for (size_t p = 0; p < STRIP_PANELS; p++) {
        Group group;
        read_group(scheme, blocks->strip->weights[p] + blocks->at, &blocks->heads[p], index, &group);
        SCHEME_UNROLL for (size_t i = 0; i < GROUP_WORDS * planes; i++) {
            out[p].levels[i % planes][i / planes] = levels_of(scheme, group.codes[i / planes], i % planes);
        }
        set_spans(scheme, &group, &out[p].spans);
    }
}

/* Outliers have sums of their own, so it does not matter when they are added. */
typedef struct StripSums {
    StripRow groups[BLOCK_ROWS], outliers[BLOCK_ROWS];
} StripSums;

/* Gathered first, they cost one unforeseen branch in all, and not one each. */
INLINE uint64_t rows_with_outliers(const QuantGroup *x, size_t rows) {
    uint64_t found = 0;
    while (rows--) found = 2 * found + (x[rows].outlier_at >= 0);
    return found;
}

SCHEME_INLINE void add_strip(const Scheme *scheme, const Product *product, const Strip *strip,
                             StripSums *sums) {
    size_t rows = product->rows, groups = block_groups(scheme);
    const QuantGroup *x = product->groups, *end = x + product->inputs / GROUP_WEIGHTS * rows;
    Blocks blocks;
    blocks.strip = strip;
    for (blocks.at = 0; x < end; blocks.at += head_bytes(scheme) + codes_bytes(scheme) * LANES) {
        ROLLED for (size_t p = 0; p < STRIP_PANELS; p++) {
            const uint8_t *block = strip->weights[p] + blocks.at;
            read_head(scheme, block, &blocks.heads[p]);
        }
        if (rows == 1 && !add_lone_row(scheme, &blocks, x, sums->groups[0])) {
            x += groups;
            continue;
        }
        ROLLED for (size_t group = 0; group < groups; group++, x += rows) {
            if (rows == 1 && x->outlier_at == NO_OUTLIER) continue;
            Unpacked weights[STRIP_PANELS];
            unpack_groups(scheme, &blocks, group, weights);
            if (rows > 1 && !add_rows(summing_of(scheme), weights, x, rows, sums->groups)) continue;
            for (uint64_t left = rows_with_outliers(x, rows); left; left &= left - 1) {
                int row = __builtin_ctzll(left);
                add_outlier(summing_of(scheme), weights, &x[row], sums->outliers[row]);
            }
        }
    }
}

typedef void AddStrip(const Product *product, const Strip *strip, StripSums *sums);

static __attribute__((noinline)) void multiply_quantised(const Product *product, AddStrip *add_one) {
    for (size_t index = 0; index < strip_count(product); index++) {
        Strip strip = strip_at(product, index);
        StripSums sums;
        for (size_t r = 0; r < product->rows; r++) {
            for (size_t p = 0; p < STRIP_PANELS; p++) {
                sums.groups[r][p] = sums.outliers[r][p] = vf_set(0);
                if (strip.out[p]) fetch(strip.out[p] + r * product->out_stride, 0);
            }
        }
        add_one(product, &strip, &sums);
        for (size_t p = 0; p < STRIP_PANELS; p++)
            for (size_t r = 0; strip.out[p] && r < product->rows; r++)
                vf_store(strip.out[p] + r * product->out_stride,
                         vf_add(sums.groups[r][p], sums.outliers[r][p]));
    }
}

#ifdef HAS_AMX
#include "device/cpu/isa/amx.h"
#else
#define DEFINE_MATRIX_PRODUCT(name)                                                                          \
    INLINE bool try_matrices_##name(const Product *product) {                                                \
        return (void)product, false;                                                                         \
    }
#endif

#define DEFINE_QUANTISED_PRODUCT(NAME, name, ...)                                                            \
    DEFINE_MATRIX_PRODUCT(name)                                                                              \
    static void add_strip_##name(const Product *product, const Strip *strip, StripSums *sums) {              \
        add_strip(&scheme_##name, product, strip, sums);                                                     \
    }                                                                                                        \
    static void project_##name(const Product *product) {                                                     \
        if (!try_matrices_##name(product)) multiply_quantised(product, add_strip_##name);                    \
    }
QUANTISED_FORMATS(DEFINE_QUANTISED_PRODUCT)
