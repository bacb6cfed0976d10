/* The integer sums of quantised_tile.h on Intel's matrix unit. An unpacked panel already has the layout of
 * its right operand, and sixteen QuantGroups that of its left. The sums are exact and are scaled by the same
 * code, so the bits are those of the vector kernels. */
#pragma once

enum { MATRIX_ROWS = 16 };

typedef struct TileShapes {
    _Alignas(64) uint8_t palette;
    uint8_t unused[15];
    uint16_t bytes[16];
    uint8_t rows[16];
} TileShapes;

/* Some compilers do not know that the tile instructions touch memory. */
#define TILE_FENCE(object) __asm__ volatile("" : : "r"(object) : "memory")

/* Tiles 0 to 3 hold each panel's sums, 4 the activations, and 5 and 6 the panels' levels in turn. */
INLINE void prepare_tiles(Summing summing, size_t rows) {
    if (rows < MATRIX_ROWS) return;
    uint8_t words = (uint8_t)part_words(summing);
    TileShapes shapes = {.palette = 1,
                         .bytes = {64, 64, 64, 64, 4 * words, 64, 64},
                         .rows = {16, 16, 16, 16, 16, words, words}};
    TILE_FENCE(&shapes);
    _tile_loadconfig(&shapes);
    TILE_FENCE(&shapes);
}

/* Tiles in use would be saved at every switch of threads, and keep the core from its deepest sleep. */
INLINE void release_tiles(size_t rows) {
    if (rows >= MATRIX_ROWS) _tile_release();
}

typedef struct MatrixTotals {
    Ints of[2][STRIP_PANELS][MATRIX_ROWS]; /* [part] */
} MatrixTotals;

#define MULTIPLY_PANEL(panel, tile)                                                                          \
    _tile_zero(panel);                                                                                       \
    _tile_loadd(tile, weights[panel].levels[0] + first, sizeof(Ints));                                       \
    _tile_dpbsud(panel, 4, tile)

INLINE void multiply_matrices(Summing summing, const Unpacked *weights, const QuantGroup *x,
                              MatrixTotals *totals) {
    _Static_assert(STRIP_PANELS == 4, "a tile for each panel");
    TILE_FENCE(totals);
    UNROLL for (size_t part = 0; part < part_count(summing); part++) {
        size_t first = part * part_words(summing);
        _tile_loadd(4, x->words + first, sizeof *x);
        MULTIPLY_PANEL(0, 5);
        MULTIPLY_PANEL(1, 6);
        MULTIPLY_PANEL(2, 5);
        MULTIPLY_PANEL(3, 6);
        _tile_stored(0, totals->of[part][0], sizeof(Ints));
        _tile_stored(1, totals->of[part][1], sizeof(Ints));
        _tile_stored(2, totals->of[part][2], sizeof(Ints));
        _tile_stored(3, totals->of[part][3], sizeof(Ints));
    }
    TILE_FENCE(totals);
}

INLINE void scale_matrices(Summing summing, const Spans *spans, const QuantGroup *x,
                           const MatrixTotals *totals, StripRow *sums, int32_t *places) {
    ROLLED for (size_t r = 0; r < MATRIX_ROWS; r++) {
        const QuantGroup row = x[r];
        *places &= row.outlier_at;
        UNROLL for (size_t p = 0; p < STRIP_PANELS; p++) {
            Floats term = {0};
            UNROLL for (size_t part = 0; part < part_count(summing); part++) {
                Ints total = totals->of[part][p][r];
                if (summing == SUM_CENTRED_HALVES) total = vi_add(total, vi_set(row.centring[part]));
                add_part(summing, &term, total, &spans[p], &row, part);
            }
            sums[r][p] = vf_fma(term, vf_set(row.scale), sums[r][p]);
        }
    }
}

/* Takes all the whole tiles of rows, and returns how many rows that is. The matrix unit works one tile ahead
 * of the vector units. */
INLINE size_t add_matrix_tiles(Summing summing, const Unpacked *weights, const QuantGroup *x, size_t rows,
                               StripRow *sums, int32_t *places) {
    size_t tiles = rows / MATRIX_ROWS;
    if (!tiles) return 0;
    MatrixTotals totals[2];
    Spans spans[STRIP_PANELS];
    UNROLL for (size_t p = 0; p < STRIP_PANELS; p++) spans[p] = weights[p].spans;
    multiply_matrices(summing, weights, x, &totals[0]);
    for (size_t tile = 0; tile < tiles; tile++, x += MATRIX_ROWS, sums += MATRIX_ROWS) {
        if (tile + 1 < tiles) multiply_matrices(summing, weights, x + MATRIX_ROWS, &totals[(tile + 1) % 2]);
        scale_matrices(summing, spans, x, &totals[tile % 2], sums, places);
    }
    return tiles * MATRIX_ROWS;
}
