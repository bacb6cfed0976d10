/* Products with listed entries, which lie anywhere. Vectors run along an entry, and a tile is LISTED_HEADS
 * heads by two entries or two vectors. A short tile repeats its last head or entry. */
#pragma once

#include "device/cpu/fetch.h"
#include "device/cpu/kernels/attention.h"

/* The vector at `at` of a run of `width` halves, with zeros past its end. */
INLINE Floats load_halves(const uint16_t *run, size_t at, size_t width, bool whole) {
    if (whole || at + LANES <= width) return vf_load_f16(run + at);
    uint16_t padded[LANES] = {0};
    for (size_t i = at; i < width; i++) padded[i - at] = run[i];
    return vf_load_f16(padded);
}

INLINE void dot_tile(const Listing *l, size_t entry, size_t head, bool whole) {
    const uint16_t *keys[2] = {l->entries[entry] + l->keys_at,
                               l->entries[MIN(entry + 1, l->count - 1)] + l->keys_at};
    const float *queries[LISTED_HEADS];
    Floats sums[LISTED_HEADS][2];
    UNROLL for (size_t h = 0; h < LISTED_HEADS; h++) {
        queries[h] = l->queries + MIN(head + h, l->heads - 1) * row_stride(l->key_width);
        sums[h][0] = sums[h][1] = vf_set(0);
    }
    for (size_t at = 0, width = l->key_width; at < width; at += LANES) {
        Floats first = load_halves(keys[0], at, width, whole),
               second = load_halves(keys[1], at, width, whole);
        UNROLL for (size_t h = 0; h < LISTED_HEADS; h++) {
            Floats query = vf_load(queries[h] + at);
            sums[h][0] = vf_fma(query, first, sums[h][0]);
            sums[h][1] = vf_fma(query, second, sums[h][1]);
        }
    }
    UNROLL for (size_t h = 0; h < LISTED_HEADS; h++) {
        float *scores = l->scores + MIN(head + h, l->heads - 1) * PAGE_TOKENS + entry;
        scores[0] = vf_sum(sums[h][0]);
        scores[1] = vf_sum(sums[h][1]);
    }
}

/* Scores past the last entry are minus infinity. */
static void dot_entries(const Listing *l) {
    enum { ENTRIES_AHEAD = 6 };
    for (size_t head = 0; head < l->heads; head += LISTED_HEADS) {
        for (size_t entry = 0; entry < l->count; entry += 2) {
            for (size_t next = entry + ENTRIES_AHEAD;
                 head == 0 && next < MIN(entry + ENTRIES_AHEAD + 2, l->count); next++)
                fetch_run(l->entries[next] + l->keys_at, l->key_width * sizeof(uint16_t), 0);
            if (l->key_width % LANES)
                dot_tile(l, entry, head, false);
            else
                dot_tile(l, entry, head, true);
        }
    }
    for (size_t head = 0; head < l->heads; head++)
        for (size_t entry = l->count; entry < PAGE_TOKENS; entry++)
            l->scores[head * PAGE_TOKENS + entry] = -INFINITY;
}

static void score_entries(const Listing *l, const float *weights, float *out) {
    dot_entries(l);
    for (size_t entry = 0; entry < l->count; entry += LANES) {
        Floats sum = vf_set(0);
        for (size_t head = 0; head < l->heads; head++) {
            Floats score = vf_max(vf_load(l->scores + head * PAGE_TOKENS + entry), vf_set(0));
            sum = vf_fma(score, vf_set(weights ? weights[head] : 1), sum);
        }
        vf_store(out + entry, sum);
    }
}

INLINE void sum_tile(const Listing *l, size_t at, size_t head, bool whole) {
    const float *weights[LISTED_HEADS];
    float *out[LISTED_HEADS];
    Floats sums[LISTED_HEADS][2];
    UNROLL for (size_t h = 0; h < LISTED_HEADS; h++) {
        weights[h] = l->scores + MIN(head + h, l->heads - 1) * PAGE_TOKENS;
        out[h] = l->sums + MIN(head + h, l->heads - 1) * listed_stride(l->value_width) + at;
        sums[h][0] = vf_load(out[h]);
        sums[h][1] = vf_load(out[h] + LANES);
    }
    for (size_t entry = 0; entry < l->count; entry++) {
        const uint16_t *values = l->entries[entry] + l->values_at;
        Floats first = load_halves(values, at, l->value_width, whole);
        Floats second = load_halves(values, at + LANES, l->value_width, whole);
        UNROLL for (size_t h = 0; h < LISTED_HEADS; h++) {
            Floats weight = vf_set(weights[h][entry]);
            sums[h][0] = vf_fma(weight, first, sums[h][0]);
            sums[h][1] = vf_fma(weight, second, sums[h][1]);
        }
    }
    UNROLL for (size_t h = 0; h < LISTED_HEADS; h++) {
        vf_store(out[h], sums[h][0]);
        vf_store(out[h] + LANES, sums[h][1]);
    }
}

static void attend_to_entries(const Listing *l) {
    enum { TILE = 2 * LANES };
    dot_entries(l);
    for (size_t head = 0; head < l->heads; head++)
        update_softmax(l->scores + head * PAGE_TOKENS, &l->softmax[head],
                       l->sums + head * listed_stride(l->value_width), l->value_width);
    for (size_t at = 0; at < l->value_width; at += TILE) {
        for (size_t head = 0; head < l->heads; head += LISTED_HEADS) {
            if (at + TILE <= l->value_width)
                sum_tile(l, at, head, true);
            else
                sum_tile(l, at, head, false);
        }
    }
}
