/* Quantised products of prefill rows on Intel's matrix unit.
 *
 * Its integer sums would have to leave the tiles after every group, to be scaled, which takes longer than the
 * vector units' whole product. So both sides are widened to BF16 with their scales, a chunk of inputs at a
 * time, and the sums stay in the tiles for the whole chunk. */
#pragma once

enum {
    MATRIX_ROWS = 16,
    FEWEST_MATRIX_ROWS = 12, /* that repay the widening */
    CHUNK_GROUPS = MAX_BLOCK_GROUPS,
    RUN_PANELS = 32 /* that meet a chunk of activations, once it is widened */
};

/* A group of sixteen rows of activations, or of a panel's weights with each line holding two inputs. */
typedef struct Operand {
    Ints lines[MATRIX_ROWS];
} Operand;

typedef struct TileShapes {
    _Alignas(64) uint8_t palette;
    uint8_t unused[15];
    uint16_t bytes[16];
    uint8_t rows[16];
} TileShapes;

/* Some compilers do not know that the tile instructions touch memory. */
#define TILE_FENCE(object) __asm__ volatile("" : : "r"(object) : "memory")

/* Moves byte `from` of each lane to byte `to` of that lane of `into`, and `count` - 1 more after it. */
INLINE Ints move_bytes(Ints into, Ints x, int from, int to, int count) {
    Ints places = _mm512_set4_epi32(0x0C0C0C0C, 0x08080808, 0x04040404, 0);
    places = vi_add(places, vi_set((from + (from + 1) * 0x100) << 8 * to));
    return _mm512_mask_shuffle_epi8(into, 0x1111111111111111ull * ((1u << count) - 1) << to, x, places);
}

/* A level becomes a float by being laid into the mantissa of a power of two, which the offset takes off. */
SCHEME_INLINE void widen_group(const Scheme *scheme, const Group *group, Operand *out) {
    int place = scheme->top_level < 128 ? 2 : 1;
    Floats power = vf_set(place == 2 ? 128 : 32768);
    SCHEME_UNROLL for (int line = 0; line < MATRIX_ROWS; line++) {
        size_t span = 2 * (size_t)line / scheme->span;
        Floats scale = group->scale[span], offset = _mm512_fnmadd_ps(power, scale, group->offset[span]);
        Ints levels = levels_of(scheme, group->codes[line / 2], 0), rounded[2];
        SCHEME_UNROLL for (int i = 0; i < 2; i++) {
            Floats level = vf_from_bits(move_bytes(vf_to_bits(power), levels, line % 2 * 2 + i, place, 1));
            rounded[i] = vi_add(vf_to_bits(vf_fma(level, scale, offset)), vi_set(0x8000));
        }
        out->lines[line] = move_bytes(rounded[1], rounded[0], 2, 0, 2);
    }
}

/* `count` groups of a panel, from its group `first` on. */
SCHEME_INLINE void widen_weights(const Scheme *scheme, const uint8_t *panel, size_t first, size_t count,
                                 Operand *restrict out) {
    size_t groups = block_groups(scheme), bytes = head_bytes(scheme) + (size_t)codes_bytes(scheme) * LANES;
    for (const uint8_t *block = panel + first / groups * bytes; count; block += bytes, count -= groups) {
        BlockHead head;
        read_head(scheme, block, &head);
        ROLLED for (size_t i = 0; i < groups; i++) {
            Group group;
            read_group(scheme, block, &head, i, &group);
            widen_group(scheme, &group, out++);
        }
    }
}

typedef void WidenWeights(const uint8_t *panel, size_t first, size_t count, Operand *out);

INLINE Ints widen_activations(const QuantGroup *x) {
    Floats halves[2];
    uint32_t outlier = x->outlier_at == NO_OUTLIER ? 0 : 1u << x->outlier_at;
    UNROLL for (size_t i = 0; i < 2; i++) {
        Ints levels = _mm512_cvtepi8_epi32(_mm_loadu_si128((const __m128i *)x->words + i));
        halves[i] = _mm512_mask_mul_ps(vf_set(x->outlier), (__mmask16) ~(outlier >> LANES * i),
                                       vf_from_ints(levels), vf_set(x->scale));
    }
    return (Ints)_mm512_cvtne2ps_pbh(halves[1], halves[0]);
}

typedef struct Chunk {
    size_t groups, tiles; /* the second of rows */
    Operand x[BLOCK_ROWS / MATRIX_ROWS][CHUNK_GROUPS], weights[2][CHUNK_GROUPS];
} Chunk;

typedef Floats PanelSums[BLOCK_ROWS];

/* Two panels by one or two tiles of rows. Tiles 0 to 3 hold the sums, 4 and 5 the activations, and 6 and 7
 * the weights. */
INLINE void multiply_square(const Chunk *chunk, size_t tile, bool tall, PanelSums sums[2]) {
    Floats *left = sums[0] + tile * MATRIX_ROWS, *right = sums[1] + tile * MATRIX_ROWS;
    _tile_loadd(0, left, sizeof(Floats));
    _tile_loadd(1, right, sizeof(Floats));
    if (tall) {
        _tile_loadd(2, left + MATRIX_ROWS, sizeof(Floats));
        _tile_loadd(3, right + MATRIX_ROWS, sizeof(Floats));
    }
    for (size_t group = 0; group < chunk->groups; group++) {
        _tile_loadd(4, &chunk->x[tile][group], sizeof(Ints));
        _tile_loadd(6, &chunk->weights[0][group], sizeof(Ints));
        _tile_dpbf16ps(0, 4, 6);
        _tile_loadd(7, &chunk->weights[1][group], sizeof(Ints));
        _tile_dpbf16ps(1, 4, 7);
        if (!tall) continue;
        _tile_loadd(5, &chunk->x[tile + 1][group], sizeof(Ints));
        _tile_dpbf16ps(2, 5, 6);
        _tile_dpbf16ps(3, 5, 7);
    }
    _tile_stored(0, left, sizeof(Floats));
    _tile_stored(1, right, sizeof(Floats));
    if (!tall) return;
    _tile_stored(2, left + MATRIX_ROWS, sizeof(Floats));
    _tile_stored(3, right + MATRIX_ROWS, sizeof(Floats));
}

static void multiply_run_of_panels(const Product *product, WidenWeights *widen, size_t first_panel,
                                   size_t panels) {
    Chunk chunk;
    PanelSums sums[RUN_PANELS];
    size_t groups = product->inputs / GROUP_WEIGHTS, rows = product->rows;
    size_t padded = round_up(rows, MATRIX_ROWS);
    chunk.tiles = padded / MATRIX_ROWS;
    for (size_t p = 0; p < round_up(panels, 2); p++) memset(sums[p], 0, padded * sizeof(Floats));
    for (size_t first = 0; first < groups; first += chunk.groups) {
        chunk.groups = MIN(groups - first, CHUNK_GROUPS);
        for (size_t group = 0; group < chunk.groups; group++)
            for (size_t r = 0; r < padded; r++)
                chunk.x[r / MATRIX_ROWS][group].lines[r % MATRIX_ROWS] =
                    r < rows ? widen_activations(product->groups + (first + group) * rows + r) : vi_set(0);
        for (size_t p = 0; p < panels; p += 2) {
            for (size_t i = 0; i < 2; i++)
                widen(product->weights + (first_panel + MIN(p + i, panels - 1)) * product->panel_bytes, first,
                      chunk.groups, chunk.weights[i]);
            TILE_FENCE(&chunk);
            TILE_FENCE(sums);
            for (size_t tile = 0; tile + 1 < chunk.tiles; tile += 2)
                multiply_square(&chunk, tile, true, sums + p);
            if (chunk.tiles % 2) multiply_square(&chunk, chunk.tiles - 1, false, sums + p);
            TILE_FENCE(sums);
        }
    }
    for (size_t r = 0; r < rows; r++)
        for (size_t p = 0; p < panels; p++)
            vf_store(product->out + r * product->out_stride + (first_panel + p) * LANES, sums[p][r]);
}

/* Returns false if the product is the vector units' to do. Tiles left in use would be saved at every switch
 * of threads. */
static __attribute__((noinline)) bool multiply_matrices(const Product *product, WidenWeights *widen) {
    static const TileShapes shapes = {
        .palette = 1, .bytes = {64, 64, 64, 64, 64, 64, 64, 64}, .rows = {16, 16, 16, 16, 16, 16, 16, 16}};
    if (!product->prefills || product->rows < FEWEST_MATRIX_ROWS) return false;
    TILE_FENCE(&shapes);
    _tile_loadconfig(&shapes);
    for (size_t first = 0; first < product->panels; first += RUN_PANELS)
        multiply_run_of_panels(product, widen, first, MIN(product->panels - first, RUN_PANELS));
    _tile_release();
    return true;
}

#define DEFINE_MATRIX_PRODUCT(name)                                                                          \
    static void widen_##name(const uint8_t *panel, size_t first, size_t count, Operand *out) {               \
        widen_weights(&scheme_##name, panel, first, count, out);                                             \
    }                                                                                                        \
    INLINE bool try_matrices_##name(const Product *product) {                                                \
        return multiply_matrices(product, widen_##name);                                                     \
    }
