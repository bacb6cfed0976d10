/* Attention over one compact page. Its codes become floats a tile at a time, in the nearest cache, where they
 * meet every query. */
#pragma once

#include "device/cpu/kernels/attention.h"

enum { TILE_WIDTH = 64 }; /* values of a head */

/* Panels of F32, with room for TILE_WIDTH or PAGE_TOKENS inputs. */
typedef struct CodeTile {
    Floats panels[TILE_WIDTH / LANES][TILE_WIDTH];
} CodeTile;

_Static_assert((int)TILE_WIDTH == PAGE_TOKENS, "one tile serves both products");
_Static_assert((int)TILE_WIDTH == INT8_SPAN, "a tile of 8-bit codes has one scale for each entry");

/* An integer is left in the top byte of its lane, and its scale makes up for that. */
INLINE Floats read_codes(KvFormat format, const uint8_t *codes, bool high) {
    Ints bytes = vi_load_u8(codes);
    if (format == KV_FP4)
        bytes = vi_look_up(vi_load_table(fp4_levels),
                           high ? vi_shift_right(bytes, 4) : vi_and(bytes, vi_set(15)));
    bytes = vi_shift_left(bytes, 24);
    if (format != KV_FP8) return vf_from_ints(bytes);
    Ints fields = vi_and(vi_shift_right_signed(bytes, 4), vi_set(INT32_MIN | 0x7F << 20));
    return vf_from_bits(vi_add(fields, vi_set(FP8_LEAST_BITS)));
}

/* Every entry's scale for the span that holds value `i`. */
INLINE void read_span_scales(KvFormat format, const KvHalf *half, const uint8_t *codes, size_t i,
                             ptrdiff_t ahead, Floats *scales) {
    size_t size = format == KV_FP4 ? 1 : 2;
    const uint8_t *from = codes + half->scales_at + i / half->span * PAGE_TOKENS * size;
    fetch_run(from + ahead, PAGE_TOKENS * size, 0);
    UNROLL for (size_t p = 0; p < PAGE_TOKENS / LANES; p++, from += LANES * size) {
        Floats scale;
        if (format == KV_FP4) { /* as an F16 is widened, subnormals included */
            Floats normal = vf_from_bits(vi_add(vi_shift_left(vi_load_u8(from), 20), vi_set(112 << 23)));
            scale = vf_min(normal, vf_fma(normal, vf_set(2), vf_set(-0x1p-14f)));
        } else {
            scale = vf_load_f16(from);
        }
        scales[p] = format == KV_FP8 ? scale : vf_mul(scale, vf_set(0x1p-24f));
    }
}

/* The part of a half that goes into one tile. */
typedef struct CodeRun {
    const KvHalf *half;
    const uint8_t *codes;
    size_t first, count, entries;
    ptrdiff_t ahead; /* to the next page */
} CodeRun;

INLINE void expand_keys(KvFormat format, CodeRun run, CodeTile *tile) {
    Floats scales[PAGE_TOKENS / LANES];
    for (size_t done = 0; done < run.count; done += FP4_SPAN) {
        size_t first = run.first + done, count = MIN(run.count - done, FP4_SPAN);
        if (format == KV_FP4 || done == 0)
            read_span_scales(format, run.half, run.codes, first, run.ahead, scales);
        const uint8_t *codes = run.codes + code_byte(format, first) * PAGE_TOKENS;
        for (size_t i = 0; i < count; i++, codes += PAGE_TOKENS) {
            fetch(codes, run.ahead);
            UNROLL for (size_t p = 0; p < PAGE_TOKENS / LANES; p++) {
                tile->panels[p][done + i] =
                    vf_mul(read_codes(format, codes + p * LANES, code_is_high(first)), scales[p]);
            }
        }
    }
}

INLINE void expand_values(KvFormat format, CodeRun run, CodeTile *tile) {
    Floats vectors[PAGE_TOKENS / LANES];
    const float *scales = (const float *)vectors;
    for (size_t done = 0; done < run.count; done += LANES) {
        size_t first = run.first + done;
        if (format == KV_FP4 || done == 0)
            read_span_scales(format, run.half, run.codes, first, run.ahead, vectors);
        const uint8_t *codes = run.codes + code_byte(format, first);
        for (size_t entry = 0; entry < run.entries; entry++, codes += run.half->entry_bytes) {
            if (done == 0) fetch(codes, run.ahead);
            tile->panels[done / LANES][entry] =
                vf_mul(read_codes(format, codes, code_is_high(first)), vf_set(scales[entry]));
        }
    }
}

static void expand_tile(bool keys, CodeRun run, CodeTile *tile) {
    UNROLL for (KvFormat format = KV_INT8; format <= KV_FP4; format++) {
        if (run.half->format != format) continue;
        if (keys)
            expand_keys(format, run, tile);
        else
            expand_values(format, run, tile);
    }
}

static void multiply_expanded(Product product, const CodeTile *tile, bool accumulate) {
    product.weights = (const uint8_t *)tile;
    product.panel_bytes = sizeof *tile->panels;
    multiply_floats(&product, FORMAT_F32, (FloatOptions){accumulate});
}

static void attend_to_codes(const PageAttention *a, const CodedPage *layout) {
    CodeTile tile;
    const uint8_t *page = a->page;
    CodeRun run = {&layout->keys, page, .entries = entries_seen(a),
                   .ahead = (const uint8_t *)a->next_page - page};
    for (; run.first < a->key_width; run.first += TILE_WIDTH) {
        Product scoring = scoring_product(a);
        scoring.inputs = run.count = MIN(a->key_width - run.first, TILE_WIDTH);
        scoring.floats += run.first;
        expand_tile(true, run, &tile);
        multiply_expanded(scoring, &tile, run.first > 0);
    }
    weigh_scores(a);
    run.half = &layout->values;
    run.codes += layout->keys.bytes;
    for (run.first = 0; run.first < a->value_width; run.first += TILE_WIDTH) {
        Product mixing = mixing_product(a);
        run.count = MIN(a->value_width - run.first, TILE_WIDTH);
        mixing.panels = (uint32_t)ceil_div(run.count, LANES);
        mixing.out += run.first;
        expand_tile(false, run, &tile);
        multiply_expanded(mixing, &tile, true);
    }
}
