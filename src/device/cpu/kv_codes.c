#include "device/cpu/kv_codes.h"

#include <math.h>

#include "quant/half.h"

static const float LARGEST_SCALE = 57344; /* finite in each format */

static KvHalf half_of(KvFormat format, uint32_t width) {
    if (is_coarse(format)) format = KV_INT8;
    uint32_t padded = (uint32_t)round_up(width, format == KV_FP4 ? 32 : 16);
    KvHalf half = {format, width,
                   format == KV_INT8  ? INT8_SPAN
                   : format == KV_FP4 ? FP4_SPAN
                                      : padded,
                   format == KV_FP4 ? padded / 2 : padded};
    half.scales_at = (size_t)half.entry_bytes * PAGE_TOKENS;
    half.bytes = half.scales_at + ceil_div(width, half.span) * PAGE_TOKENS * (format == KV_FP4 ? 1 : 2);
    return half;
}

CodedPage coded_page(const State *state) {
    return (CodedPage){half_of(state->key_format, state->key_width),
                       half_of(state->value_format, state->value_width)};
}

/* These are false for NaN, which so ends as some finite code. */
static float at_most(float x, float most) {
    return x < most ? x : most;
}

static float inverse_of(float scale) {
    return scale > 0 ? 1 / scale : 0;
}

static uint8_t int8_code(float x) {
    int magnitude = (int)(at_most(fabsf(x), 127) + 0.5f);
    return (uint8_t)(x < 0 ? -magnitude : magnitude);
}

static uint8_t fp8_code(float x) {
    uint32_t bits = MAX(float_to_bits(at_most(fabsf(x), 1.875f)), (uint32_t)FP8_LEAST_BITS);
    return (uint8_t)((x < 0) << 7 | (bits - FP8_LEAST_BITS + (1 << 19)) >> 20);
}

static uint8_t fp4_code(float x) {
    float a = fabsf(x);
    return (uint8_t)((x < 0) << 3 |
                     ((a > 0.5f) + (a > 1.5f) + (a > 2.5f) + (a > 3.5f) + (a > 5) + (a > 7) + (a > 10)));
}

static float fp4_scale(uint32_t byte) {
    return f16_to_float((uint16_t)(byte << FP4_SCALE_SHIFT));
}

/* The top levels are far apart, so a span's largest value is not always best placed on the last. */
static uint8_t choose_fp4_scale(const float *x, size_t count, float largest) {
    static const int steps[] = {0, 1, 4};
    uint32_t first = f16_from_float(at_most(largest / 12, LARGEST_SCALE / 2)) >> FP4_SCALE_SHIFT,
             best = first;
    float least = INFINITY;
    for (size_t step = 0; step < COUNT_OF(steps); step++) {
        float scale = fp4_scale(first + steps[step]), inverse = inverse_of(scale), error = 0;
        for (size_t i = 0; i < count; i++) {
            float off = (float)fp4_levels[fp4_code(x[i] * inverse)] * scale - x[i];
            error += off * off;
        }
        if (error < least) least = error, best = first + steps[step];
    }
    return (uint8_t)best;
}

/* Returns the scale as it was stored. */
static float store_scale(KvFormat format, const float *x, size_t count, uint8_t *scales, size_t place) {
    float largest = 0;
    for (size_t i = 0; i < count; i++) largest = MAX(fabsf(x[i]), largest);
    if (format == KV_FP4) return fp4_scale(scales[place] = choose_fp4_scale(x, count, largest));
    uint16_t half = f16_from_float(at_most(largest / (format == KV_INT8 ? 127 : 1.875f), LARGEST_SCALE));
    memcpy(scales + place * sizeof half, &half, sizeof half);
    return f16_to_float(half);
}

/* An entry's bytes lie `stride` apart, from `codes`. */
static void store_half(const KvHalf *half, const float *x, uint8_t *codes, size_t stride, uint8_t *scales,
                       size_t entry) {
    KvFormat format = half->format;
    for (size_t first = 0; first < half->width; first += half->span) {
        size_t count = MIN(half->width - first, half->span), place = first / half->span * PAGE_TOKENS + entry;
        float inverse = inverse_of(store_scale(format, x + first, count, scales, place));
        uint8_t *code = codes + code_byte(format, first) * stride;
        for (size_t i = first; i < first + count; i++, code += stride) {
            float level = x[i] * inverse;
            if (format != KV_FP4)
                *code = format == KV_INT8 ? int8_code(level) : fp8_code(level);
            else
                *code = code_is_high(i) ? *code | fp4_code(level) << 4 : fp4_code(level);
        }
    }
}

void store_codes(const CodedPage *layout, uint8_t *page, size_t entry, const float *key, const float *value) {
    store_half(&layout->keys, key, page + entry, PAGE_TOKENS, page + layout->keys.scales_at, entry);
    page += layout->keys.bytes;
    store_half(&layout->values, value, page + entry * layout->values.entry_bytes, 1,
               page + layout->values.scales_at, entry);
}
