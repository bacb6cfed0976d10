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
    X(WHOLE_BY_FOURS, whole_by_fours)                                                                        \
    X(NIBBLES, nibbles) X(HALVES, halves) X(CENTRED_HALVES, centred_halves) X(HALVES_BY_ONES, halves_by_ones)

INLINE size_t part_count(Summing summing) {
    return summing >= SUM_HALVES ? 2 : 1;
}

INLINE size_t part_words(Summing summing) {
    return GROUP_WORDS / part_count(summing);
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

/* For each part of a group: weight = scale level + offset. */
typedef struct Spans {
    Floats scale[2], offset[2];
} Spans;

typedef Floats StripRow[STRIP_PANELS];

/* One group of one panel, ready to meet activations. */
typedef struct Unpacked {
    Ints levels[2][GROUP_WORDS]; /* [plane][word] */
    Spans spans;
} Unpacked;

/* Adds word i to a running dot product, which starts afresh with each run. */
INLINE Ints add_word(Summing summing, const Ints *dot, Ints levels, const QuantGroup *x, size_t i) {
    Ints word = vi_set(x->words[i]);
    if (i % run_words(summing)) return dot_add(*dot, levels, word);
    return summing == SUM_CENTRED_HALVES ? dot_add(vi_set(x->centring[i / 4]), levels, word)
                                         : dot_start(levels, word);
}

/* Widens a run that has ended at word i, and adds it to its part's total. */
INLINE Ints add_run(Summing summing, const Ints *total, Ints dot, size_t plane, size_t i) {
    Ints wide = dot_total(dot, plane ? 16 : 1);
    return plane || i % part_words(summing) >= run_words(summing) ? vi_add(*total, wide) : wide;
}

INLINE Floats multiply_add(Floats a, Floats b, const Floats *sum, bool first) {
    return first ? vf_mul(a, b) : vf_fma(a, b, *sum);
}

/* Adds a part's total to the group's term, which is in units of the activations' scale. */
INLINE void add_part(Summing summing, Floats *term, Ints total, const Spans *spans, const QuantGroup *x,
                     size_t part) {
    Floats dot = vf_from_ints(total), x_sum = vf_set(part_count(summing) == 1 ? x->sum : x->half_sums[part]);
    bool centred = centre_of(summing);
    if (summing == SUM_NIBBLES) dot = vf_fma(x_sum, vf_set(-BYTE_CENTRE), dot);
    if (!centred) *term = multiply_add(spans->offset[part], x_sum, term, part == 0);
    *term = multiply_add(dot, spans->scale[part], term, part == 0 && centred);
}

/* One run of one plane, for every panel and `rows` rows. */
INLINE void multiply_run(Summing summing, const Unpacked *weights, const QuantGroup *x, size_t rows,
                         size_t plane, size_t first, Ints totals[DOT_TILE_ROWS][STRIP_PANELS]) {
    Ints dots[DOT_TILE_ROWS][STRIP_PANELS];
    size_t words = run_words(summing);
    UNROLL for (size_t step = 0; step < words; step++) {
        UNROLL for (size_t p = 0; p < STRIP_PANELS; p++) {
            Ints levels = weights[p].levels[plane][first + step];
            KEEP_IN_REGISTER(levels);
            UNROLL for (size_t r = 0; r < rows; r++) {
                dots[r][p] = add_word(summing, &dots[r][p], levels, &x[r], first + step);
            }
        }
    }
    UNROLL for (size_t r = 0; r < rows; r++) {
        UNROLL for (size_t p = 0; p < STRIP_PANELS; p++) {
            totals[r][p] = add_run(summing, &totals[r][p], dots[r][p], plane, first + words - 1);
        }
    }
}

/* Adds one group to `rows` rows of sums, a constant. */
INLINE void add_tile(Summing summing, const Unpacked *weights, const QuantGroup *x, size_t rows,
                     StripRow *sums) {
    Floats terms[DOT_TILE_ROWS][STRIP_PANELS];
    size_t parts = part_count(summing), runs = part_words(summing) / run_words(summing),
           planes = plane_count(summing);
    UNROLL for (size_t part = 0; part < parts; part++) {
        Ints totals[DOT_TILE_ROWS][STRIP_PANELS];
        UNROLL for (size_t i = 0; i < runs * planes; i++) {
            multiply_run(summing, weights, x, rows, i / runs, (part * runs + i % runs) * run_words(summing),
                         totals);
        }
        UNROLL for (size_t r = 0; r < rows; r++) {
            const QuantGroup row = x[r]; /* as far as the compiler knows, writing a sum may change x */
            UNROLL for (size_t p = 0; p < STRIP_PANELS; p++) {
                add_part(summing, &terms[r][p], totals[r][p], &weights[p].spans, &row, part);
                if (part + 1 == parts) sums[r][p] = vf_fma(terms[r][p], vf_set(row.scale), sums[r][p]);
            }
        }
    }
}

/* Returns whether any of the rows has an outlier. */
INLINE bool add_tiles(Summing summing, const Unpacked *weights, const QuantGroup *x, size_t rows,
                      StripRow *sums) {
    int32_t places = NO_OUTLIER;
    /* The first part's terms take registers while the second is summed. */
    size_t height = part_count(summing) == 2 ? MIN(DOT_TILE_ROWS, 2) : DOT_TILE_ROWS;
    for (; rows >= height; rows -= height, sums += height) {
        add_tile(summing, weights, x, height, sums);
        UNROLL for (size_t r = 0; r < height; r++) places &= x++->outlier_at;
    }
    for (; rows; rows--, sums++) {
        add_tile(summing, weights, x, 1, sums);
        places &= x++->outlier_at;
    }
    return places != NO_OUTLIER;
}

/* The inner loops of prefill, which all formats share. Out of line, each has the registers to itself. */
#define DEFINE_ADD_ROWS(SUMMING, name)                                                                       \
    static __attribute__((noinline, unused)) bool add_rows_##name(                                           \
        const Unpacked *weights, const QuantGroup *x, size_t rows, StripRow *sums) {                         \
        return add_tiles(SUM_##SUMMING, weights, x, rows, sums);                                             \
    }
SUMMINGS(DEFINE_ADD_ROWS)

#define CALL_ADD_ROWS(SUMMING, name)                                                                         \
    if (summing == SUM_##SUMMING) return add_rows_##name(weights, x, rows, sums);

INLINE bool add_rows(Summing summing, const Unpacked weights[STRIP_PANELS], const QuantGroup *x, size_t rows,
                     StripRow *sums) {
    SUMMINGS(CALL_ADD_ROWS)
    return false;
}

INLINE Floats level_at(const Ints *words, size_t at) {
    Ints on_top = vi_shift_left(words[at / 4], 24 - 8 * (int)(at % 4));
    return vf_from_ints(DOT_IS_SIGNED ? vi_shift_right_signed(on_top, 24) : vi_shift_right(on_top, 24));
}

/* Adds one row's outlier, times the one weight that it meets in each panel. */
static __attribute__((noinline)) void add_outlier(Summing summing, const Unpacked weights[STRIP_PANELS],
                                                  const QuantGroup *x, StripRow sums) {
    size_t at = (size_t)x->outlier_at, part = part_count(summing) == 2 && at >= GROUP_WEIGHTS / 2;
    UNROLL for (size_t p = 0; p < STRIP_PANELS; p++) {
        const Unpacked *w = &weights[p];
        Floats level = level_at(w->levels[0], at), scale = w->spans.scale[part];
        if (summing == SUM_NIBBLES) level = vf_fma(level_at(w->levels[1], at), vf_set(16), level);
        Floats weight = centre_of(summing) ? vf_mul(vf_sub(level, vf_set((float)centre_of(summing))), scale)
                                           : vf_fma(level, scale, w->spans.offset[part]);
        sums[p] = vf_fma(weight, vf_set(x->outlier), sums[p]);
    }
}
