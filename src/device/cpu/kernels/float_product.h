/* Float weights times float activations. Each output is one chain of multiply-adds in the order of the
 * inputs, so the shape of the tile does not change its bits. Attention is two such products. */
#pragma once

#include "device/cpu/kernels/strip.h"

enum { MAX_TILE_ROWS = 6 };

/* What attention asks of a product beyond a projection. */
typedef struct FloatOptions {
    bool accumulate; /* add to what `out` holds */
    ptrdiff_t ahead; /* bytes from the weights being read to those to fetch */
} FloatOptions;

INLINE Floats load_weights(const uint8_t *from, Format format) {
    if (format == FORMAT_F32) return vf_load((const float *)from);
    return format == FORMAT_F16 ? vf_load_f16(from) : vf_load_bf16(from);
}

/* `panels` and `rows` are constants. */
INLINE void multiply_tile(const Product *product, Format format, FloatOptions options, const Strip *strip,
                          size_t first_panel, size_t panels, size_t first_row, size_t rows) {
    const uint8_t *const *weights = strip->weights + first_panel;
    float *const *out = strip->out + first_panel;
    size_t step = (format == FORMAT_F32 ? 4 : 2) * (size_t)LANES, stride = product->float_stride;
    const float *x = product->floats + first_row * stride;
    Floats sums[MAX_TILE_ROWS][STRIP_PANELS];
    UNROLL for (size_t p = 0; p < panels; p++) {
        UNROLL for (size_t r = 0; r < rows; r++) {
            sums[r][p] = options.accumulate && out[p]
                             ? vf_load(out[p] + (first_row + r) * product->out_stride)
                             : vf_set(0);
        }
    }
    /* Only the first rows find the weights outside the cache. */
    size_t next_fetch = first_row ? SIZE_MAX : 0;
    for (size_t at = 0, end = product->inputs * step; at < end; at += step, x++) {
        Floats w[STRIP_PANELS];
        if (__builtin_expect(at == next_fetch, false)) {
            UNROLL for (size_t p = 0; p < panels; p++) fetch(weights[p] + at, options.ahead);
            next_fetch += CACHE_LINE;
        }
        UNROLL for (size_t p = 0; p < panels; p++) w[p] = load_weights(weights[p] + at, format);
        UNROLL for (size_t r = 0; r < rows; r++) {
            Floats input = vf_set(x[r * stride]);
            UNROLL for (size_t p = 0; p < panels; p++) sums[r][p] = vf_fma(w[p], input, sums[r][p]);
        }
    }
    UNROLL for (size_t p = 0; p < panels; p++) {
        UNROLL for (size_t r = 0; r < rows; r++) {
            if (out[p]) vf_store(out[p] + (first_row + r) * product->out_stride, sums[r][p]);
        }
    }
}

/* `rows` is a constant. A tile too tall for the registers takes the strip in halves. */
INLINE void multiply_rows(const Product *product, Format format, FloatOptions options, const Strip *strip,
                          size_t first_row, size_t rows) {
    size_t panels = rows <= WIDE_TILE_ROWS ? STRIP_PANELS : STRIP_PANELS / 2;
    ROLLED for (size_t first = 0; first < STRIP_PANELS; first += panels) {
        if (strip->out[first]) multiply_tile(product, format, options, strip, first, panels, first_row, rows);
    }
}

INLINE void multiply_floats(const Product *product, Format format, FloatOptions options) {
    size_t tiles = ceil_div(product->rows, NARROW_TILE_ROWS);
    for (size_t index = 0; index < strip_count(product); index++) {
        Strip strip = strip_at(product, index);
        for (size_t tile = 0, row = 0; tile < tiles; tile++) {
            size_t rows = ceil_div(product->rows - row, tiles - tile);
            UNROLL for (size_t height = 1; height <= NARROW_TILE_ROWS; height++) {
                if (rows == height) multiply_rows(product, format, options, &strip, row, height);
            }
            row += rows;
        }
    }
}

#define DEFINE_FLOAT_PRODUCT(NAME, name)                                                                     \
    static void project_##name(const Product *product) {                                                     \
        multiply_floats(product, FORMAT_##NAME, (FloatOptions){false, FETCH_AHEAD});                         \
    }
FLOAT_FORMATS(DEFINE_FLOAT_PRODUCT)
