/* Where unpacked weights meet quantised activations. Nothing here knows a format. */
#pragma once

#include "device/cpu/kernels/strip.h"

enum { BYTE_CENTRE = 128 };

/* How a group is summed. Each half or whole gives an exact integer, and with DOT_IS_NARROW no 16-bit sum may
 * leave its range on the way. With activations of at most 127, the bound is on the levels: */
typedef enum Summing {
    SUM_WHOLE,          /* up to 16:   16 * 16 * 127 = 32,512 */
    SUM_WHOLE_BY_FOURS, /* up to 32, widened after four words */
    SUM_NIBBLES,        /* within 128 of BYTE_CENTRE, in place of an offset; the nibbles apart */
    SUM_HALVES,         /* up to 32, each half with its own scale and offset */
    SUM_CENTRED_HALVES, /* within 32 of CODE_CENTRE, which the sum takes off in place of an offset */
    SUM_HALVES_BY_ONES  /* up to 128, widened after every word */
} Summing;

#define SUMMINGS(X)                                                                                          \
    X(WHOLE, whole)                                                                                          \
    X(WHOLE_BY_FOURS, whole_by_fours) X(NIBBLES, nibbles) X(HALVES, halves)                                  \
        X(CENTRED_HALVES, centred_halves) X(HALVES_BY_ONES, halves_by_ones)

INLINE size_t part_count(Summing summing) {
    return summing >= SUM_HALVES ? 2 : 1;
}

/* What is taken off each level, exactly, by the kinds that have no use for an offset. */
INLINE int centre_of(Summing summing) {
    return summing == SUM_CENTRED_HALVES ? CODE_CENTRE : summing == SUM_NIBBLES ? BYTE_CENTRE : 0;
}

INLINE size_t plane_count(Summing summing) {
    return summing == SUM_NIBBLES ? 2 : 1;
}

/* How many words go into one running dot product. */
INLINE size_t run_words(Summing summing) {
    if (summing == SUM_HALVES_BY_ONES) return 1;
    return summing == SUM_WHOLE || summing == SUM_NIBBLES ? GROUP_WORDS : GROUP_WORDS / 2;
}

/* One group of one panel, ready to meet activations: weight = scale level + offset. */
typedef struct Unpacked {
    Ints levels[2][GROUP_WORDS]; /* [plane][word] */
    Floats scale[2], offset[2];  /* [part] */
} Unpacked;

/* Some panels and some rows. The counts are constants. */
typedef struct Tile {
    const Unpacked *weights;
    size_t panels;
    const QuantGroup *x;
    size_t rows;
} Tile;

typedef Ints TileInts[DOT_TILE_ROWS][STRIP_PANELS];

INLINE void multiply_run(Summing summing, Tile tile, size_t plane, size_t first, TileInts dots) {
    size_t words = run_words(summing);
    UNROLL for (size_t step = 0; step < words; step++) {
        size_t i = first + step;
        UNROLL for (size_t p = 0; p < tile.panels; p++) {
            Ints levels = tile.weights[p].levels[plane][i];
            UNROLL for (size_t r = 0; r < tile.rows; r++) {
                Ints word = vi_set(tile.x[r].words[i]);
                if (step)
                    dots[r][p] = dot_add(dots[r][p], levels, word);
                else if (summing == SUM_CENTRED_HALVES)
                    dots[r][p] = dot_add(vi_set(tile.x[r].centring[i / 4]), levels, word);
                else
                    dots[r][p] = dot_start(levels, word);
            }
        }
    }
}

INLINE void multiply_part(Summing summing, Tile tile, size_t part, TileInts totals) {
    size_t words = GROUP_WORDS / part_count(summing), runs = words / run_words(summing);
    size_t planes = plane_count(summing);
    UNROLL for (size_t i = 0; i < runs * planes; i++) {
        TileInts dots;
        multiply_run(summing, tile, i / runs, part * words + i % runs * run_words(summing), dots);
        UNROLL for (size_t r = 0; r < tile.rows; r++) {
            UNROLL for (size_t p = 0; p < tile.panels; p++) {
                Ints total = dot_total(dots[r][p], i < runs ? 1 : 16);
                totals[r][p] = i ? vi_add(totals[r][p], total) : total;
            }
        }
    }
}

INLINE Floats multiply_add(Floats a, Floats b, Floats sum, bool first) {
    return first ? vf_mul(a, b) : vf_fma(a, b, sum);
}

/* Adds one group to the tile's sums, which lie [row][STRIP_PANELS]. */
INLINE void add_tile(Summing summing, Tile tile, Floats *sums) {
    Floats terms[DOT_TILE_ROWS][STRIP_PANELS];
    size_t parts = part_count(summing);
    bool centred = centre_of(summing);
    UNROLL for (size_t part = 0; part < parts; part++) {
        TileInts totals;
        multiply_part(summing, tile, part, totals);
        UNROLL for (size_t r = 0; r < tile.rows; r++) {
            Floats x_sum = vf_set(parts == 1 ? tile.x[r].sum : tile.x[r].half_sums[part]);
            Floats x_scale = vf_set(tile.x[r].scale);
            UNROLL for (size_t p = 0; p < tile.panels; p++) {
                Floats dot = vf_from_ints(totals[r][p]), *sum = &sums[r * STRIP_PANELS + p];
                const Unpacked *w = &tile.weights[p];
                if (summing == SUM_NIBBLES) dot = vf_fma(x_sum, vf_set(-BYTE_CENTRE), dot);
                Floats term = part ? terms[r][p] : dot;
                if (!centred) term = multiply_add(w->offset[part], x_sum, term, part == 0);
                term = terms[r][p] = multiply_add(dot, w->scale[part], term, part == 0 && centred);
                if (part + 1 == parts) *sum = vf_fma(term, x_scale, *sum);
            }
        }
    }
}

INLINE Floats level_at(const Ints *words, size_t at) {
    int bits_above = 24 - 8 * (int)(at % 4);
    Ints on_top = vi_shift_left(words[at / 4], bits_above);
    return vf_from_ints(DOT_IS_SIGNED ? vi_shift_right_signed(on_top, 24) : vi_shift_right(on_top, 24));
}

/* Adds one row's outlier, times the one weight that it meets in each panel. */
INLINE void add_outlier(Summing summing, const Unpacked *weights, const QuantGroup *x, Floats *sums) {
    size_t at = (size_t)x->outlier_at, part = at * part_count(summing) / GROUP_WEIGHTS;
    UNROLL for (size_t p = 0; p < STRIP_PANELS; p++) {
        const Unpacked *w = &weights[p];
        Floats level = level_at(w->levels[0], at);
        if (summing == SUM_NIBBLES) level = vf_fma(level_at(w->levels[1], at), vf_set(16), level);
        Floats weight = centre_of(summing)
                            ? vf_mul(vf_sub(level, vf_set((float)centre_of(summing))), w->scale[part])
                            : vf_fma(level, w->scale[part], w->offset[part]);
        sums[p] = vf_fma(weight, vf_set(x->outlier), sums[p]);
    }
}

/* Takes tiles of `height` rows, a constant, for as long as they fit. Returns the row that it reached. */
INLINE size_t add_tiles(Summing summing, const Unpacked *weights, const QuantGroup *x, size_t row,
                        size_t rows, size_t height, Floats *sums) {
    for (; row + height <= rows; row += height) {
        add_tile(summing, (Tile){weights, STRIP_PANELS, &x[row], height}, &sums[row * STRIP_PANELS]);
        UNROLL for (size_t i = 0; i < height; i++) {
            if (__builtin_expect(x[row + i].outlier_at != NO_OUTLIER, false))
                add_outlier(summing, weights, &x[row + i], &sums[(row + i) * STRIP_PANELS]);
        }
    }
    return row;
}

/* The inner loops of prefill, which all formats share. Out of line, each has the registers to itself. */
#define DEFINE_ADD_ROWS(SUMMING, name)                                                                       \
    static __attribute__((noinline, unused)) void add_rows_##name(                                           \
        const Unpacked *weights, const QuantGroup *x, size_t rows, Floats *sums) {                           \
        size_t row = add_tiles(SUM_##SUMMING, weights, x, 0, rows, DOT_TILE_ROWS, sums);                     \
        add_tiles(SUM_##SUMMING, weights, x, row, rows, 1, sums);                                            \
    }
SUMMINGS(DEFINE_ADD_ROWS)

#define CALL_ADD_ROWS(SUMMING, name)                                                                         \
    if (summing == SUM_##SUMMING) add_rows_##name(weights, x, rows, sums);

INLINE void add_rows(Summing summing, const Unpacked weights[STRIP_PANELS], const QuantGroup *x, size_t rows,
                     Floats *sums) {
    SUMMINGS(CALL_ADD_ROWS)
}
