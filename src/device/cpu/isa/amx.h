/* Quantised products of prefill rows on Intel's matrix unit.
 *
 * Its integer sums would have to leave the tiles after every group, to be scaled, which takes longer than the
 * vector units' whole product. So both sides are widened to BF16 with their scales, a chunk of inputs at a
 * time, and the sums stay in the tiles for the whole chunk. */
#pragma once

enum {
    MATRIX_ROWS = 16,
    FEWEST_MATRIX_ROWS = 24, /* that repay the widening */
    ROW_TILES = BLOCK_ROWS / MATRIX_ROWS,
    CHUNK_GROUPS = 32,
    WIDEN_AHEAD = 3,
    RUN_PANELS = 16 /* that meet a chunk of activations, once it is widened */
};

_Static_assert(CHUNK_GROUPS % MAX_BLOCK_GROUPS == 0, "a chunk starts a block");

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

/* A panel that is being widened. */
typedef struct Reader {
    const uint8_t *panel;
    size_t group; /* the next */
    BlockHead head;
} Reader;

SCHEME_INLINE void widen_weights(const Scheme *scheme, Reader *reader, Operand *restrict out) {
    size_t groups = block_groups(scheme), bytes = head_bytes(scheme) + (size_t)codes_bytes(scheme) * LANES;
    const uint8_t *block = reader->panel + reader->group / groups * bytes;
    size_t index = reader->group++ % groups;
    Group group;
    if (index == 0) read_head(scheme, block, &reader->head);
    read_group(scheme, block, &reader->head, index, &group);
    widen_group(scheme, &group, out);
}

typedef void WidenWeights(Reader *reader, Operand *out);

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

typedef Operand ChunkRows[CHUNK_GROUPS][ROW_TILES];

/* Matrix register n holds the sums of tile n of the rows, 4 and 5 the activations, and 6 the weights. */
#define FOR_ROW_TILES(tiles, DO)                                                                             \
    DO(0, 4);                                                                                                \
    if ((tiles) > 1) DO(1, 5);                                                                               \
    if ((tiles) > 2) DO(2, 4);                                                                               \
    if ((tiles) > 3) DO(3, 5)
#define LOAD_SUMS(n, unused) _tile_loadd(n, sums + (n), sizeof(Ints))
#define STORE_SUMS(n, unused) _tile_stored(n, sums + (n), sizeof(Ints))
#define MULTIPLY(n, spare)                                                                                   \
    do {                                                                                                     \
        _tile_loadd(spare, &x[group][n], sizeof(Ints));                                                      \
        _tile_dpbf16ps(n, spare, 6);                                                                         \
    } while (0)

/* The vector units keep a little ahead of the matrix unit, so that the weights never leave the first cache.
 */
INLINE void multiply_chunk(WidenWeights *widen, Reader *reader, ChunkRows x, size_t groups, size_t tiles,
                           Operand sums[ROW_TILES]) {
    Operand weights[WIDEN_AHEAD + 1];
    TILE_FENCE(sums);
    FOR_ROW_TILES(tiles, LOAD_SUMS);
    for (size_t next = 0; next < groups + WIDEN_AHEAD; next++) {
        size_t group = next - WIDEN_AHEAD;
        if (next >= WIDEN_AHEAD) {
            TILE_FENCE(x);
            TILE_FENCE(weights);
            _tile_loadd(6, &weights[group % COUNT_OF(weights)], sizeof(Ints));
            FOR_ROW_TILES(tiles, MULTIPLY);
        }
        if (next < groups) widen(reader, &weights[next % COUNT_OF(weights)]);
    }
    FOR_ROW_TILES(tiles, STORE_SUMS);
    TILE_FENCE(sums);
}

static void multiply_run_of_panels(const Product *product, WidenWeights *widen, size_t first, size_t end) {
    ChunkRows x;
    Operand sums[RUN_PANELS][ROW_TILES];
    size_t groups = product->inputs / GROUP_WEIGHTS, rows = product->rows,
           tiles = ceil_div(rows, MATRIX_ROWS);
    memset(sums, 0, (end - first) * sizeof *sums);
    for (size_t done = 0, count; done < groups; done += count) {
        count = MIN(groups - done, CHUNK_GROUPS);
        for (size_t group = 0; group < count; group++)
            for (size_t r = 0; r < tiles * MATRIX_ROWS; r++)
                x[group][r / MATRIX_ROWS].lines[r % MATRIX_ROWS] =
                    r < rows ? widen_activations(product->groups + (done + group) * rows + r) : vi_set(0);
        for (size_t p = first; p < end; p++) {
            Reader reader;
            reader.panel = product->weights + p * product->panel_bytes, reader.group = done;
            multiply_chunk(widen, &reader, x, count, tiles, sums[p - first]);
        }
    }
    for (size_t r = 0; r < rows; r++)
        for (size_t p = first; p < end; p++)
            vf_store(product->out + r * product->out_stride + p * LANES,
                     vf_from_bits(sums[p - first][r / MATRIX_ROWS].lines[r % MATRIX_ROWS]));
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
        multiply_run_of_panels(product, widen, first, MIN(first + RUN_PANELS, product->panels));
    _tile_release();
    return true;
}

#define DEFINE_MATRIX_PRODUCT(name)                                                                          \
    static void widen_##name(Reader *reader, Operand *out) {                                                 \
        widen_weights(&scheme_##name, reader, out);                                                          \
    }                                                                                                        \
    INLINE bool try_matrices_##name(const Product *product) {                                                \
        return multiply_matrices(product, widen_##name);                                                     \
    }
