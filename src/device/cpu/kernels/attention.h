/* Attention over one page: two float products, with a running softmax between them. */
#pragma once

#include "device/cpu/kernels/elementwise.h"
#include "device/cpu/kernels/float_product.h"

static void multiply_page(const Product *product, FloatOptions options) {
    multiply_floats(product, FORMAT_F16, options);
}

/* Turns a page of scores into weights, and rescales what came before if the largest score has grown. */
INLINE void update_softmax(float *scores, Softmax *softmax, float *sums, size_t width) {
    Floats lanes = vf_set(softmax->largest), total = vf_set(0);
    UNROLL for (size_t i = 0; i < PAGE_TOKENS; i += LANES) lanes = vf_max(vf_load(scores + i), lanes);
    if (vf_any_greater(lanes, vf_set(softmax->largest))) {
        float largest = vf_largest(lanes), shrink = expf(softmax->largest - largest);
        for (size_t i = 0; i < width; i += LANES)
            vf_store(sums + i, vf_mul(vf_load(sums + i), vf_set(shrink)));
        *softmax = (Softmax){largest, softmax->total * shrink};
    }
    for (size_t i = 0; i < PAGE_TOKENS; i += LANES) {
        Floats weights = vf_exp(vf_sub(vf_load(scores + i), vf_set(softmax->largest)));
        vf_store(scores + i, weights);
        total = vf_add(total, weights);
    }
    softmax->total += vf_sum(total);
}

/* Entries past the last token's may hold anything: their scores are overwritten, and their values not read.
 */
INLINE uint32_t entries_seen(const PageAttention *a) {
    return (uint32_t)MIN(a->visible + a->tokens - 1, PAGE_TOKENS);
}

/* These two lack their weights. */
INLINE Product scoring_product(const PageAttention *a) {
    return (Product){.panels = (uint32_t)ceil_div(entries_seen(a), LANES),
                     .inputs = a->key_width,
                     .rows = a->tokens * a->group,
                     .floats = a->queries,
                     .float_stride = row_stride(a->key_width),
                     .out = a->scores,
                     .out_stride = PAGE_TOKENS};
}

INLINE Product mixing_product(const PageAttention *a) {
    return (Product){.panels = (uint32_t)ceil_div(a->value_width, LANES),
                     .inputs = entries_seen(a),
                     .rows = a->tokens * a->group,
                     .floats = a->scores,
                     .float_stride = PAGE_TOKENS,
                     .out = a->sums,
                     .out_stride = row_stride(a->value_width)};
}

static void weigh_scores(const PageAttention *a) {
    size_t stride = row_stride(a->value_width);
    for (size_t token = 0, row = 0; token < a->tokens; token++) {
        size_t visible = (size_t)MAX(a->visible + (int64_t)token, 0);
        size_t passed = a->window && visible > a->window ? MIN(visible - a->window, PAGE_TOKENS) : 0;
        for (size_t end = row + a->group; row < end; row++) {
            float *scores = a->scores + row * PAGE_TOKENS;
            for (size_t i = 0; i < passed; i++) scores[i] = -INFINITY;
            for (size_t i = visible; i < PAGE_TOKENS; i++) scores[i] = -INFINITY;
            update_softmax(scores, &a->softmax[row], a->sums + row * stride, a->value_width);
        }
    }
}

static void attend_to_page(const PageAttention *a) {
    const uint8_t *keys = a->page, *values = keys + (size_t)a->key_width * PAGE_TOKENS * 2;
    Product scoring = scoring_product(a), mixing = mixing_product(a);
    scoring.weights = keys;
    scoring.panel_bytes = (size_t)a->key_width * LANES * 2;
    mixing.weights = values;
    mixing.panel_bytes = (size_t)PAGE_TOKENS * LANES * 2;
    multiply_page(&scoring, (FloatOptions){false, values - keys});
    weigh_scores(a);
    multiply_page(&mixing, (FloatOptions){true, (const uint8_t *)a->next_page - values});
}
