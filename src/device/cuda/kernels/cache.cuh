/* Finding and reading cached keys and values.
 *
 * A plain entry is halves. A compact one is pieces of PIECE_WIDTH codes, the last padded with zeros. Before
 * its scale, which is a half but for KV_FP4, a code stands for:
 * - KV_INT8: itself less 128.
 * - KV_FP8: a half without its top bit of exponent and its last seven of fraction.
 * - KV_FP4: twice an E2M1 float. Codes 2 p and 2 p + 1 of a word's eight lie in its nibbles p and p + 4.
 *   The scale is the eight bits that follow a half's sign.
 * - KV_LLOYD4: one of sixteen levels, in the same order.
 * - KV_VQ2: eight levels, in sixteen bits as IQ2_XS has them. */
#pragma once

#include "device/cuda/kernels/grid_formats.cuh"

enum { PIECE_WIDTH = 16, FP4_SCALE_SHIFT = 7 };

/* A sequence's pages: listed, in a window's ring, or else consecutive. */
struct Pages {
    const uint32_t *ids;
    uint32_t first, ring_pages;
    Spill spill;
    int64_t ring_offset, spill_offset; /* from Cache.first */

    METHOD uint8_t *at(const Cache &cache, uint32_t page) const {
        if (!ring_pages) return cache.first + (ids ? ids[page] : first + page) * cache.page_bytes;
        if (page - spill.first < spill.count)
            return cache.first + spill_offset + (first + page - spill.first) * cache.page_bytes;
        return cache.first + ring_offset + page % ring_pages * cache.page_bytes;
    }
};

/* A row's place in the cache. */
struct Place {
    Pages pages;
    uint32_t index;
    uint32_t slot;        /* if the cache is coarse */
    uint32_t end;         /* of what the step gives its sequence, if it sees ahead; or else 0 */
    uint32_t canvas_rows; /* if that is a canvas */
};

DEVICE uint32_t first_scratch_page(const Batch &batch, uint32_t sequence) {
    return scratch_page_of(batch.sequences[sequence].rows.first, sequence);
}

DEVICE Pages ring_of(const Attention &op, const Batch &batch, uint32_t sequence) {
    const BatchSequence &s = batch.sequences[sequence];
    return {NULL,
            first_scratch_page(batch, sequence),
            op.ring_pages,
            spill_of(s.index, s.rows.count),
            (int64_t)(s.slot * op.slot_bytes),
            op.spill - op.keys.first};
}

DEVICE Place place_of(const Attention &op, const Batch &batch, uint32_t row) {
    const BatchRow &info = batch.rows[row];
    Place place = {{batch.pages + info.first_page}, info.index};
    if (op.ring_pages) place.pages = ring_of(op, batch, info.sequence);
    if (is_coarse(op.keys.format)) place.slot = batch.sequences[info.sequence].slot;
    if (op.whole_step) return {{NULL, 0}, row, 0, batch.split.total};
    bool canvas = op.meets_canvas && batch.sequences[info.sequence].canvas;
    if (!canvas && !op.op.sees_ahead && !(op.op.sees_blocks && batch.sequences[info.sequence].block))
        return place;
    Rows own = batch.sequences[info.sequence].rows;
    if (op.bidirectional) place = {{NULL, first_scratch_page(batch, info.sequence)}, row - own.first};
    place.end = place.index + (own.first + own.count - row);
    place.canvas_rows = canvas ? own.count : 0;
    return place;
}

/* As sequence_start and sequence_last. */
DEVICE uint32_t first_seen(const Attention &op, const Place &place, uint32_t index) {
    if (place.canvas_rows) index = place.end - place.canvas_rows;
    return op.op.window && index >= op.op.window ? index - op.op.window + 1 : op.op.skips_first && index;
}

DEVICE uint32_t last_seen(const Attention &op, const Place &place, uint32_t index) {
    bool windowed = op.op.sees_ahead && op.op.window && !place.canvas_rows;
    return !place.end ? index : (windowed ? min(index + op.op.window, place.end) : place.end) - 1;
}

SHARED_WITH_HOST uint32_t scale_bytes(KvFormat format) {
    return format == KV_FP4 ? 1 : 2;
}

/* One KV head's entry. The rest of its page follows each part. */
struct Entry {
    uint8_t *codes, *scales;
};

DEVICE Entry entry_in(const Cache &cache, uint8_t *page, uint32_t index, uint32_t kv_head) {
    uint8_t *head = page + kv_head * cache.head_bytes;
    uint32_t entry = index % PAGE_TOKENS;
    return {head + entry * cache.entry_bytes,
            head + PAGE_TOKENS * cache.entry_bytes + entry * cache.spans * scale_bytes(cache.format)};
}

DEVICE Entry entry_at(const Cache &cache, const Pages &pages, uint32_t index, uint32_t kv_head) {
    return entry_in(cache, pages.at(cache, index / PAGE_TOKENS), index, kv_head);
}

DEVICE Entry ring_entry(const Attention &op, bool value, uint32_t slot, uint32_t index, uint32_t kv_head) {
    const Cache &ring = op.rings[value];
    return entry_in(ring,
                    ring.first + slot * op.slot_bytes + ring_place(index / PAGE_TOKENS) * ring.page_bytes,
                    index, kv_head);
}

/* Where the row at `place` reads a key or value. */
struct Located {
    Cache cache; /* a copy, or each use would be a load through a pointer */
    Entry entry;
};

DEVICE Located locate(const Attention &op, bool value, const Place &place, uint32_t index, uint32_t kv_head) {
    const Cache &cache = value ? op.values : op.keys;
    if (is_coarse(cache.format) && page_is_in_tail(index / PAGE_TOKENS, place.index / PAGE_TOKENS))
        return {op.rings[value], ring_entry(op, value, place.slot, index, kv_head)};
    return {cache, entry_at(cache, place.pages, index, kv_head)};
}

/* A piece as it lies in a compact cache. */
struct Codes {
    uint4 words;
    uint32_t scale;
};

/* Of the entry that is `ahead` places after `entry`. */
template <KvFormat FORMAT>
DEVICE Codes load_codes(const Cache &cache, Entry entry, uint32_t ahead, uint32_t piece) {
    const uint8_t *codes = entry.codes + ahead * cache.entry_bytes;
    uint32_t scale = ahead * cache.spans + (FORMAT == KV_INT8 ? piece / 4 : FORMAT == KV_FP4 ? piece : 0);
    Codes loaded = {{},
                    FORMAT == KV_FP4 ? __ldcg(entry.scales + scale)
                                     : (uint32_t)__ldcg((const uint16_t *)entry.scales + scale)};
    if (FORMAT == KV_VQ2)
        loaded.words.x = __ldcg((const uint32_t *)codes + piece);
    else if (FORMAT == KV_FP4 || FORMAT == KV_LLOYD4)
        *(uint2 *)&loaded.words = __ldcg((const uint2 *)codes + piece);
    else
        loaded.words = __ldcg((const uint4 *)codes + piece);
    return loaded;
}

/* Plus 128. */
DEVICE uint4 lloyd_table(void) {
    return {0xAC9F9286, 0xFFE0CBBA, 0x54616E7A, 0x01203546};
}

template <KvFormat FORMAT> DEVICE void expand_codes(const Codes &codes, uint32_t pairs[PIECE_WIDTH / 2]) {
    const uint32_t words[4] = {codes.words.x, codes.words.y, codes.words.z, codes.words.w};
    half2 scale = as_halves((FORMAT == KV_FP4 ? codes.scale << FP4_SCALE_SHIFT : codes.scale) * 0x10001);
#pragma unroll
    for (int p = 0; p < PIECE_WIDTH / 2; p++) {
        half2 levels;
        if (FORMAT == KV_INT8) {
            uint32_t biased = __byte_perm(words[p / 2], 0x64006400, p % 2 ? 0x5352 : 0x5150);
            levels = __hsub2(as_halves(biased), __float2half2_rn(1024 + 128));
        } else if (FORMAT == KV_VQ2) {
            levels = __hmul2(IQ2_XS::pair(words, 0, p), __float2half2_rn(1 / IQ2_XS::UNIT));
        } else if (FORMAT == KV_LLOYD4) {
            uint32_t word = words[p / 4];
            uint32_t both = __byte_perm(choose_levels(word, lloyd_table()),
                                        choose_levels(word >> 16, lloyd_table()), 0x0400 + 0x0101 * (p % 4));
            levels = __hsub2(as_halves((both & 0x00FF00FF) | 0x64006400), __float2half2_rn(1024 + 128));
        } else if (FORMAT == KV_FP8) {
            uint32_t high = __byte_perm(words[p / 2], 0, p % 2 ? 0x3424 : 0x1404);
            levels = as_halves((high & 0x80008000) | (high >> 1 & 0x3F803F80));
        } else {
            levels = twice_e2m1(words[p / 4], p % 4);
        }
        pairs[p] = as_bits(__hmul2(levels, scale));
    }
}

template <KvFormat FORMAT> struct Compact { static constexpr KvFormat value = FORMAT; };

template <typename Use> DEVICE void with_compact(KvFormat format, Use use) {
    if (format == KV_INT8)
        use(Compact<KV_INT8>());
    else if (format == KV_FP8)
        use(Compact<KV_FP8>());
    else if (format == KV_FP4)
        use(Compact<KV_FP4>());
    else if (format == KV_LLOYD4)
        use(Compact<KV_LLOYD4>());
    else
        use(Compact<KV_VQ2>());
}

/* Norms, rotates and rounds the step's queries into scratch, and its keys and values into the cache. */
void launch_store_heads(Gpu *gpu, const Attention *op, const Batch *batch);
void launch_fold_spill(Gpu *gpu, const Attention *op, const Batch *batch);
