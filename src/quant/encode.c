/* The scale search tries only scales that the block can store, and keeps the one with the least squared
 * error. So nothing is lost to rounding a fitted scale afterwards. */
#include "quant/encode.h"

#include <float.h>
#include <math.h>

#include "base/size.h"
#include "quant/blocks.h"
#include "quant/half.h"

enum { TRIALS = 16, K_WEIGHTS = 256, K_GROUP = 32, K_GROUPS = 8, K_MAX_SCALE = 63, Q6_GROUP = 16 };

static const float HALF_MAX = 65504.0f;

/* Weights that share a scale, and the codes that they may take. */
typedef struct Group {
    const float *x;
    size_t size;
    float lowest_code, highest_code;
} Group;

/* Candidates for a group's grid: weight = step code - offset. */
typedef struct Trials {
    float step[TRIALS], offset[TRIALS];
} Trials;

typedef struct Range {
    float low, high;
} Range;

static inline float clamp(float value, float low, float high) {
    value = value > low ? value : low;
    return value < high ? value : high;
}

/* Adding 1.5 x 2^23 pushes the fraction out. Unlike rintf, this vectorises on every target. */
static inline float round_within(float value, float low, float high) {
    return clamp(value, low, high) + 12582912.0f - 12582912.0f;
}

static inline float inverse(float step) {
    return step != 0 ? 1 / step : 0;
}

static Range range_of(const float *x, size_t size) {
    Range range = {x[0], x[0]};
    for (size_t i = 1; i < size; i++) range = (Range){MIN(range.low, x[i]), MAX(range.high, x[i])};
    return range;
}

/* The weight that is furthest from zero, with its sign. */
static float peak_of(const float *x, size_t size) {
    Range range = range_of(x, size);
    return range.high > -range.low ? range.high : range.low;
}

/* The smallest half that is at least `value`, so that tiny weights are neither clipped nor flushed. */
static uint16_t half_above(float value) {
    uint16_t half = f16_from_float(fabsf(value));
    return f16_to_float(half) < value ? half + 1 : half;
}

/* The inner loop runs over the trials, so it vectorises without reordering any sum. */
static unsigned best_trial(Group group, const Trials *trials) {
    float per_step[TRIALS], error[TRIALS] = {0};
    for (unsigned t = 0; t < TRIALS; t++) per_step[t] = inverse(trials->step[t]);
    for (size_t i = 0; i < group.size; i++) {
#pragma GCC unroll 1
        for (unsigned t = 0; t < TRIALS; t++) {
            float shifted = group.x[i] + trials->offset[t];
            float code = round_within(shifted * per_step[t], group.lowest_code, group.highest_code);
            float miss = shifted - code * trials->step[t];
            error[t] += miss * miss;
        }
    }
    unsigned best = 0;
    for (unsigned t = 1; t < TRIALS; t++)
        if (error[t] < error[best]) best = t;
    return best;
}

/* Counts each code up from the lowest. */
static void assign_codes(Group group, float step, float offset, uint8_t *codes) {
    float per_step = inverse(step);
    for (size_t i = 0; i < group.size; i++) {
        float code = round_within((group.x[i] + offset) * per_step, group.lowest_code, group.highest_code);
        codes[i] = (uint8_t)(int)(code - group.lowest_code);
    }
}

/* Never emits -128, which kernels that move signs about cannot negate. */
static bool encode_q8_0(const float *x, BlockQ8_0 *block) {
    float step = fabsf(peak_of(x, 32)) / 127;
    if (step > HALF_MAX) return false;
    block->d = f16_from_float(step);
    uint8_t codes[32];
    assign_codes((Group){x, 32, -127, 127}, f16_to_float(block->d), 0, codes);
    for (size_t i = 0; i < 32; i++) block->q[i] = (int8_t)(codes[i] - 127);
    return true;
}

static bool encode_q4_0(const float *x, BlockQ4_0 *block) {
    /* Where the peak lands. The negative side has one more code, so it usually goes there. */
    static const float peak_codes[TRIALS] = {-8,    -7.8f, -8.2f, -7.6f, -8.4f, -7.4f, -8.6f, -7.2f,
                                             -8.8f, -7,    -9.1f, -6.7f, 7,     7.3f,  7.6f,  6.7f};
    Group group = {x, 32, -8, 7};
    float peak = peak_of(x, 32);
    if (fabsf(peak) / 8 > HALF_MAX) return false;
    Trials trials = {0};
    for (unsigned t = 0; t < TRIALS; t++)
        trials.step[t] = f16_to_float(f16_from_float(clamp(peak / peak_codes[t], -HALF_MAX, HALF_MAX)));
    float step = trials.step[best_trial(group, &trials)];
    block->d = f16_from_float(step);
    uint8_t codes[32];
    assign_codes(group, step, 0, codes);
    for (size_t i = 0; i < 16; i++) block->q[i] = (uint8_t)(codes[i] | codes[i + 16] << 4);
    return true;
}

static int8_t search_q6_k_scale(Group group, float d) {
    float peak = peak_of(group.x, group.size), sign = peak > 0 ? -1 : 1;
    float tightest = round_within(fabsf(peak) * inverse(32.5f * d), 0, 127);
    float scales[TRIALS];
    Trials trials = {0};
    for (unsigned t = 0; t < TRIALS; t++) {
        scales[t] = sign * clamp(tightest + (float)t - 1, 0, 127);
        trials.step[t] = d * scales[t];
    }
    return (int8_t)scales[best_trial(group, &trials)];
}

static bool encode_q6_k(const float *x, BlockQ6_K *block) {
    /* The largest group's scale starts below 127, which leaves its search room. */
    float d = fabsf(peak_of(x, K_WEIGHTS)) / (32 * 120);
    if (d > HALF_MAX) return false;
    block->d = half_above(d);
    d = f16_to_float(block->d);
    uint8_t codes[K_WEIGHTS];
    for (size_t g = 0; g < K_WEIGHTS / Q6_GROUP; g++) {
        Group group = {x + g * Q6_GROUP, Q6_GROUP, -32, 31};
        block->scales[g] = search_q6_k_scale(group, d);
        assign_codes(group, d * block->scales[g], 0, codes + g * Q6_GROUP);
    }
    for (size_t h = 0; h < 2; h++) {
        const uint8_t *half = codes + 128 * h;
        for (size_t j = 0; j < 64; j++)
            block->low[64 * h + j] = (uint8_t)((half[j] & 15) | half[64 + j] << 4);
        for (size_t j = 0; j < 32; j++)
            block->high[32 * h + j] = (uint8_t)(half[j] >> 4 | half[32 + j] >> 4 << 2 |
                                                half[64 + j] >> 4 << 4 | half[96 + j] >> 4 << 6);
    }
    return true;
}

/* What Q4_K and Q5_K have in common. */
typedef struct KBlock {
    uint16_t d, dmin;
    uint8_t scales[12];
    uint8_t codes[K_WEIGHTS];
} KBlock;

/* Searches a four by four patch of scales and mins round the grid that just spans the group, and then a finer
 * patch round the winner. A change of scale keeps the grid's middle still. */
static ScaleAndMin search_k_pair(Group group, Range range, float d, float dmin) {
    float middle_code = group.highest_code / 2, per_dmin = inverse(dmin);
    float step = (range.high - range.low) / group.highest_code;
    float scale = round_within(step * inverse(d), 1, K_MAX_SCALE), min = 0;
    float middle = (range.low + range.high) / 2;
    for (unsigned round = 0; round < 2; round++) {
        float scale_stride = round ? 1 : round_within(scale * 0.6f / group.highest_code, 1, K_MAX_SCALE);
        float min_stride = round_within(d * scale * per_dmin * (round ? 0.08f : 0.25f), 1, K_MAX_SCALE);
        float scales[TRIALS], mins[TRIALS];
        Trials trials;
        for (int t = 0; t < TRIALS; t++) {
            int row = t / 4 - (round ? 1 : 2), column = t % 4 - 1;
            scales[t] = clamp(scale + (float)row * scale_stride, 0, K_MAX_SCALE);
            trials.step[t] = d * scales[t];
            float centred = (trials.step[t] * middle_code - middle) * per_dmin;
            mins[t] =
                round_within(centred + ((float)column - (round ? 0 : 0.5f)) * min_stride, 0, K_MAX_SCALE);
            trials.offset[t] = dmin * mins[t];
        }
        unsigned best = best_trial(group, &trials);
        scale = scales[best];
        min = mins[best];
        middle = trials.step[best] * middle_code - trials.offset[best];
    }
    return (ScaleAndMin){(uint8_t)scale, (uint8_t)min};
}

/* The inverse of k_scale_and_min. */
static void pack_k_pairs(const ScaleAndMin pairs[K_GROUPS], uint8_t packed[12]) {
    for (size_t i = 0; i < 4; i++) {
        ScaleAndMin low = pairs[i], high = pairs[4 + i];
        packed[i] = (uint8_t)(low.scale | high.scale >> 4 << 6);
        packed[4 + i] = (uint8_t)(low.min | high.min >> 4 << 6);
        packed[8 + i] = (uint8_t)((high.scale & 15) | high.min << 4);
    }
}

static bool encode_k(const float *x, float highest_code, KBlock *block) {
    Range ranges[K_GROUPS];
    float d = 0, dmin = 0;
    for (size_t g = 0; g < K_GROUPS; g++) {
        ranges[g] = range_of(x + g * K_GROUP, K_GROUP);
        ranges[g].low = MIN(ranges[g].low, 0); /* a min is subtracted, so no grid starts above zero */
        d = MAX(d, (ranges[g].high - ranges[g].low) / (highest_code * K_MAX_SCALE));
        dmin = MAX(dmin, -ranges[g].low / K_MAX_SCALE);
    }
    if (d > HALF_MAX || dmin > HALF_MAX) return false;
    block->d = half_above(d);
    block->dmin = half_above(dmin);
    d = f16_to_float(block->d);
    dmin = f16_to_float(block->dmin);
    ScaleAndMin pairs[K_GROUPS];
    for (size_t g = 0; g < K_GROUPS; g++) {
        Group group = {x + g * K_GROUP, K_GROUP, 0, highest_code};
        pairs[g] = search_k_pair(group, ranges[g], d, dmin);
        assign_codes(group, d * pairs[g].scale, dmin * pairs[g].min, block->codes + g * K_GROUP);
    }
    pack_k_pairs(pairs, block->scales);
    return true;
}

static void pack_k_nibbles(const uint8_t codes[K_WEIGHTS], uint8_t q[K_WEIGHTS / 2]) {
    for (size_t p = 0; p < 4; p++)
        for (size_t j = 0; j < 32; j++)
            q[32 * p + j] = (uint8_t)((codes[64 * p + j] & 15) | codes[64 * p + 32 + j] << 4);
}

static bool encode_q4_k(const float *x, BlockQ4_K *block) {
    KBlock k;
    if (!encode_k(x, 15, &k)) return false;
    *block = (BlockQ4_K){k.d, k.dmin};
    memcpy(block->scales, k.scales, sizeof k.scales);
    pack_k_nibbles(k.codes, block->q);
    return true;
}

static bool encode_q5_k(const float *x, BlockQ5_K *block) {
    KBlock k;
    if (!encode_k(x, 31, &k)) return false;
    *block = (BlockQ5_K){k.d, k.dmin};
    memcpy(block->scales, k.scales, sizeof k.scales);
    pack_k_nibbles(k.codes, block->q);
    for (size_t g = 0; g < K_GROUPS; g++)
        for (size_t j = 0; j < K_GROUP; j++) block->high[j] |= (uint8_t)(k.codes[K_GROUP * g + j] >> 4 << g);
    return true;
}

static bool encode_f16(float x, uint16_t *half) {
    *half = f16_from_float(x);
    return (*half & 0x7C00) != 0x7C00;
}

static bool encode_bf16(float x, uint16_t *half) {
    *half = bf16_from_float(x);
    return (*half & 0x7F80) != 0x7F80;
}

static bool encode_block(Format format, const float *x, void *block) {
    switch (format) {
    case FORMAT_F32: *(float *)block = *x; return true;
    case FORMAT_F16: return encode_f16(*x, block);
    case FORMAT_BF16: return encode_bf16(*x, block);
    case FORMAT_Q8_0: return encode_q8_0(x, block);
    case FORMAT_Q4_0: return encode_q4_0(x, block);
    case FORMAT_Q4_K: return encode_q4_k(x, block);
    case FORMAT_Q5_K: return encode_q5_k(x, block);
    case FORMAT_Q6_K: return encode_q6_k(x, block);
    default: return false;
    }
}

bool format_encode(Format format, const float *in, void *blocks, size_t count) {
    unsigned not_finite = 0;
    for (size_t i = 0; i < count; i++) not_finite |= !(fabsf(in[i]) <= FLT_MAX);
    if (not_finite) return false;
    FormatTraits traits = *format_traits(format);
    char *block = blocks;
    for (size_t i = 0; i < count; i += traits.block_weights, block += traits.block_bytes)
        if (!encode_block(format, in + i, block)) return false;
    return true;
}
