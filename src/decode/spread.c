#include "decode/spread.h"

#include <math.h>
#include <stddef.h>

typedef float Floats __attribute__((vector_size(16), aligned(4), may_alias));
typedef int32_t Flags __attribute__((vector_size(16)));

enum { LANES = sizeof(Floats) / sizeof(float), RUN_VECTORS = SPREAD_RUN / LANES };

static Floats *run_at(const Spread *spread, size_t run) {
    return (Floats *)spread->scores + run * RUN_VECTORS;
}

static Floats only(Flags kept, Floats x) {
    return (Floats)(kept & (Flags)x);
}

static double sum_of(Floats x) {
    return (double)x[0] + x[1] + x[2] + x[3];
}

/* The rare scores that are not below the highest so far are looked at one by one. */
float spread_highest(const Spread *spread) {
    float highest = -INFINITY;
    for (size_t run = 0; run < spread->runs; run++) {
        const Floats *x = run_at(spread, run);
        Flags below = ~(Flags){0};
        for (size_t i = 0; i < RUN_VECTORS; i++) below &= x[i] <= highest;
        for (size_t i = 0; !(below[0] & below[1] & below[2] & below[3]) && i < SPREAD_RUN; i++) {
            float score = x[i / LANES][i % LANES];
            if (isnan(score)) return score;
            if (score > highest) highest = score;
        }
    }
    return highest;
}

/* 2^x for x <= 0, to two parts in ten million, and 0 where that would be subnormal. The polynomial is exact
 * at 0. */
static Floats power_of_two(Floats x) {
    const float rounder = 0x1.8p23f;
    Floats shifted = x + rounder, f = x - (shifted - rounder);
    Floats power =
        1 + f * (0.693147f + f * (0.2402224f + f * (0.05550733f + f * (0.00967151f + f * 0.00132647f))));
    typedef uint32_t Bits __attribute__((vector_size(16)));
    return only(x > -125, (Floats)((Bits)power + ((Bits)shifted << 23)));
}

/* Turns the scores into weights, zero below `least`, and returns the sum of them all. */
static double weigh(const Spread *spread, float highest, float temperature, float least) {
    float factor = (float)fmin(M_LOG2E / temperature, 0x1p100);
    double total = 0;
    for (size_t run = 0; run < spread->runs; run++) {
        Floats *x = run_at(spread, run), all = {0}, kept = {0};
        for (size_t i = 0; i < RUN_VECTORS; i++) {
            Floats weights = power_of_two((x[i] - highest) * factor);
            all += weights;
            kept += x[i] = only(weights >= least, weights);
        }
        spread->sums[run] = sum_of(kept);
        total += sum_of(all);
    }
    return total;
}

/* Where rounding leaves `target` beyond the end, it gives the last that has any weight. */
static size_t find(const Spread *spread, double target) {
    size_t run = 0, token = 0;
    double rest = 0;
    for (size_t i = 0; i < spread->runs && target >= 0; target -= spread->sums[i++])
        if (spread->sums[i] > 0) run = i, rest = target;
    for (size_t i = run * SPREAD_RUN; i < (run + 1) * SPREAD_RUN && rest >= 0; rest -= spread->scores[i++])
        if (spread->scores[i] > 0) token = i;
    return token;
}

/* Leaves only the tokens that rank above this one, the lower id first among equals, and returns their weight.
 */
static double keep_better(const Spread *spread, size_t token) {
    float bar = spread->scores[token], lower_bar = nextafterf(bar, 0);
    size_t own_run = token / SPREAD_RUN;
    double mass = 0;
    for (size_t i = token; i < (own_run + 1) * SPREAD_RUN; i++)
        if (spread->scores[i] == bar) spread->scores[i] = 0;
    for (size_t run = 0; run < spread->runs; run++) {
        Floats *x = run_at(spread, run), kept = {0};
        if (spread->sums[run] == 0) continue;
        for (size_t i = 0; i < RUN_VECTORS; i++)
            kept += x[i] = only(x[i] > (run <= own_run ? lower_bar : bar), x[i]);
        mass += spread->sums[run] = sum_of(kept);
    }
    return mass;
}

/* A token is in the nucleus if the better ones weigh less than top_p. One that is not rules out all that are
 * worse, and the draw is made again. */
int32_t spread_draw(const Spread *spread, float highest, float temperature, float top_p, float min_p,
                    Random *random) {
    double total = weigh(spread, highest, temperature, min_p), mass = 0;
    for (size_t run = 0; run < spread->runs; run++) mass += spread->sums[run];
    for (;;) {
        size_t token = find(spread, random_unit(random) * mass);
        if (top_p == 1 || (mass = keep_better(spread, token)) == 0 || mass < top_p * total)
            return (int32_t)token;
    }
}
