/* Kernels that work along one row. */
#pragma once

#include <math.h>

#include "device/cpu/kernels.h"

/* Within 2 units in the last place. Exactly 0 from -88 down, finite above, and NaN for NaN. */
INLINE Floats vf_exp(Floats x) {
    x = vf_min(vf_set(88), vf_max(vf_set(-88), x));
    /* Adding 1.5 * 2^23 rounds x / ln 2 to an integer n, and leaves n + 127 in the low bits. */
    Floats rounder = vf_set(12582912.0f + 127);
    Floats biased = vf_fma(x, vf_set(1.44269504f), rounder), n = vf_sub(biased, rounder);
    Floats rest = vf_fma(n, vf_set(-1.42860682e-6f), vf_fma(n, vf_set(-0.693145752f), x));
    static const float taylor[] = {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1, 1};
    Floats power = vf_set(1.0f / 5040);
    UNROLL for (size_t i = 0; i < COUNT_OF(taylor); i++) power = vf_fma(power, rest, vf_set(taylor[i]));
    return vf_mul(power, vf_from_bits(vi_shift_left(vf_to_bits(biased), 23)));
}

/* x sigmoid(slope y) */
INLINE Floats vf_times_sigmoid(Floats x, Floats y, float slope) {
    return vf_div(x, vf_add(vf_set(1), vf_exp(vf_mul(y, vf_set(-slope)))));
}

/* max(x, 0) - |x| erfc(|x| / sqrt 2) / 2, with erfc to 1.5e-7 by Abramowitz and Stegun's formula 7.1.26. */
INLINE Floats vf_gelu(Floats x) {
    static const float terms[] = {-1.453152027f, 1.421413741f, -0.284496736f, 0.254829592f};
    Floats size = vf_max(vf_sub(vf_set(0), x), x), sum = vf_set(1.061405429f);
    Floats t = vf_div(vf_set(1), vf_fma(size, vf_set(0.3275911f * (float)M_SQRT1_2), vf_set(1)));
    UNROLL for (size_t i = 0; i < COUNT_OF(terms); i++) sum = vf_fma(sum, t, vf_set(terms[i]));
    Floats tail = vf_mul(vf_mul(sum, t), vf_exp(vf_mul(vf_mul(x, x), vf_set(-0.5f))));
    return vf_fma(vf_mul(size, vf_set(-0.5f)), tail, vf_max(vf_set(0), x));
}

INLINE Floats vf_activate(Floats x, Activation activation) {
    Floats one = vf_set(1), positive = vf_max(vf_set(0), x);
    switch (activation) {
    case ACTIVATION_SILU: return vf_times_sigmoid(x, x, 1);
    case ACTIVATION_SIGMOID: return vf_times_sigmoid(one, x, 1);
    case ACTIVATION_GELU: return vf_gelu(x);
    case ACTIVATION_GELU_TANH:
        return vf_times_sigmoid(x, vf_mul(x, vf_fma(vf_mul(x, x), vf_set(0.044715f), one)),
                                (float)(M_2_SQRTPI * M_SQRT2));
    case ACTIVATION_GELU_SIGMOID: return vf_times_sigmoid(x, x, 1.702f);
    case ACTIVATION_RELU_SQUARED: return vf_mul(positive, positive);
    case ACTIVATION_TANH: return vf_sub(vf_times_sigmoid(vf_set(2), x, 2), one);
    default: return x;
    }
}

static void activate(const float *x, Activation activation, size_t count, float *out) {
    for (size_t i = 0; i < count; i += LANES) vf_store(out + i, vf_activate(vf_load(x + i), activation));
}

static void clamp(float *x, size_t count, float low, float high, float then_add) {
    for (size_t i = 0; i < count; i += LANES)
        vf_store(x + i, vf_add(vf_min(vf_set(high), vf_max(vf_set(low), vf_load(x + i))), vf_set(then_add)));
}

static void centre(const float *x, size_t count, float *out) {
    size_t whole = count / LANES * LANES, rest = count - whole;
    Floats tail = vf_load_part(x + whole, rest), sums = tail;
    for (size_t i = 0; i < whole; i += LANES) sums = vf_add(sums, vf_load(x + i));
    Floats mean = vf_set(vf_sum(sums) / (float)count);
    for (size_t i = 0; i < whole; i += LANES) vf_store(out + i, vf_sub(vf_load(x + i), mean));
    if (rest) vf_store_part(out + whole, rest, vf_sub(tail, mean));
}

static void scale_row(const float *x, size_t count, const ScaleOp *op, float *out) {
    size_t whole = count / LANES * LANES;
    ScaleOp by = *op;
    for (size_t i = 0; i < whole; i += LANES) {
        Floats y = vf_mul(vf_load(x + i), vf_set(by.factor));
        if (by.weight) y = vf_mul(y, vf_load(by.weight + i));
        vf_store(out + i, by.bias ? vf_add(y, vf_load(by.bias + i)) : y);
    }
    for (size_t i = whole; i < count; i++)
        out[i] = x[i] * by.factor * (by.weight ? by.weight[i] : 1) + (by.bias ? by.bias[i] : 0);
}

#define WALSH_SIGN(row, column) (0x6996 >> ((row) & (column)) & 1 ? -1.0f : 1.0f)
#define WALSH_FOUR(row, column)                                                                              \
    WALSH_SIGN(row, column), WALSH_SIGN(row, (column) + 1), WALSH_SIGN(row, (column) + 2),                   \
        WALSH_SIGN(row, (column) + 3)
#define WALSH_ROW(row)                                                                                       \
    { WALSH_FOUR(row, 0), WALSH_FOUR(row, 4), WALSH_FOUR(row, 8), WALSH_FOUR(row, 12) }
#define WALSH_ROWS(row) WALSH_ROW(row), WALSH_ROW((row) + 1), WALSH_ROW((row) + 2), WALSH_ROW((row) + 3)

/* Within a vector it is a product with the matrix itself, which needs no shuffles. Then come butterflies. */
static void hadamard(float *x, size_t count) {
    static const float signs[MAX_LANES][MAX_LANES] = {WALSH_ROWS(0), WALSH_ROWS(4), WALSH_ROWS(8),
                                                      WALSH_ROWS(12)};
    size_t lanes = MIN(count, LANES);
    for (float *run = x; run < x + count; run += lanes) {
        Floats sum = vf_set(0);
        for (size_t i = 0; i < lanes; i++) sum = vf_fma(vf_set(run[i]), vf_load(signs[i]), sum);
        vf_store_part(run, lanes, sum);
    }
    for (size_t gap = LANES; gap < count; gap *= 2) {
        for (float *low = x; low < x + count; low += 2 * gap) {
            for (size_t i = 0; i < gap; i += LANES) {
                Floats a = vf_load(low + i), b = vf_load(low + gap + i);
                vf_store(low + i, vf_add(a, b));
                vf_store(low + gap + i, vf_sub(a, b));
            }
        }
    }
}

static void norm(const float *x, size_t count, float divisor, float epsilon, const float *weight,
                 float *out) {
    size_t whole = count / LANES * LANES, rest = count - whole;
    Floats tail = vf_load_part(x + whole, rest), squares = vf_mul(tail, tail);
    for (size_t i = 0; i < whole; i += LANES) squares = vf_fma(vf_load(x + i), vf_load(x + i), squares);
    Floats factor = vf_set(1 / sqrtf(vf_sum(squares) / divisor + epsilon));
    for (size_t i = 0; i < whole; i += LANES) {
        Floats scaled = vf_mul(vf_load(x + i), factor);
        vf_store(out + i, weight ? vf_mul(scaled, vf_load(weight + i)) : scaled);
    }
    if (!rest) return;
    tail = vf_mul(tail, factor);
    vf_store_part(out + whole, rest, weight ? vf_mul(tail, vf_load_part(weight + whole, rest)) : tail);
}

static void add(const float *a, const float *b, float factor, size_t count, float *out) {
    for (size_t i = 0; i < count; i += LANES)
        vf_store(out + i, vf_fma(vf_load(b + i), vf_set(factor), vf_load(a + i)));
}

static void gate(const float *x, const float *gates, bool single, Activation activation, size_t count,
                 float *out) {
    if (single) {
        Floats factor = vf_activate(vf_set(gates[0]), activation);
        for (size_t i = 0; i < count; i += LANES) vf_store(out + i, vf_mul(vf_load(x + i), factor));
        return;
    }
    for (size_t i = 0; i < count; i += LANES)
        vf_store(out + i, vf_mul(vf_load(x + i), vf_activate(vf_load(gates + i), activation)));
}

static void narrow(const float *x, size_t count, uint16_t *out, size_t stride) {
    for (size_t i = 0; i < count; i += LANES, out += stride) {
        Floats values = vf_load_part(x + i, MIN(count - i, LANES));
        vf_store_f16(out, vf_min(vf_set(65504), vf_max(vf_set(-65504), values)));
    }
}

static inline float rank_of(float value) {
    return isnan(value) ? -INFINITY : value;
}

/* Puts `pick` among picks[0 .. last], in place of the last and after its equals. */
static inline void insert_pick(Pick *picks, uint32_t last, Pick pick) {
    for (; last && rank_of(picks[last - 1].weight) < rank_of(pick.weight); last--)
        picks[last] = picks[last - 1];
    picks[last] = pick;
}

static void top(const float *x, uint32_t width, uint32_t count, Pick *picks) {
    uint32_t i = 0;
    for (; i < count; i++) insert_pick(picks, i, (Pick){(int32_t)i, x[i]});
    while (i < width) {
        Floats worst = vf_set(rank_of(picks[count - 1].weight));
        while (i + LANES <= width && !vf_any_greater(vf_load(x + i), worst)) i += LANES;
        for (uint32_t end = MIN(i + LANES, width); i < end; i++)
            if (x[i] > rank_of(picks[count - 1].weight))
                insert_pick(picks, count - 1, (Pick){(int32_t)i, x[i]});
    }
}

static float sum_exponentials(const float *x, size_t count, float largest) {
    Floats sums = vf_set(0);
    size_t i = 0;
    for (; i + LANES <= count; i += LANES)
        sums = vf_add(sums, vf_exp(vf_sub(vf_load(x + i), vf_set(largest))));
    float sum = vf_sum(sums);
    for (; i < count; i++) sum += expf(x[i] - largest);
    return sum;
}

static void mix_runs(const float *x, size_t count, const float *weights, size_t runs, float *out) {
    size_t whole = count - count % LANES;
    for (size_t at = 0; at < whole; at += LANES) {
        Floats sum = vf_set(0);
        for (size_t i = 0; i < runs; i++) sum = vf_fma(vf_load(x + i * count + at), vf_set(weights[i]), sum);
        vf_store(out + at, sum);
    }
    for (size_t at = whole; at < count; at++) {
        out[at] = 0;
        for (size_t i = 0; i < runs; i++) out[at] += x[i * count + at] * weights[i];
    }
}
