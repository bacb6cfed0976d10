#include "decode/spread.h"

#include <math.h>
#include <string.h>

typedef float Floats __attribute__((vector_size(16), aligned(4), may_alias));
typedef int32_t Flags __attribute__((vector_size(16)));

enum { LANES = SPREAD_LANES, RUN_VECTORS = SPREAD_RUN / LANES };
_Static_assert(sizeof(Floats) == LANES * sizeof(float), "a vector has the interleaved sums");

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

static Floats power_of_two(Floats x) {
    typedef uint32_t Bits __attribute__((vector_size(16)));
    Floats shifted = x + SPREAD_ROUNDER, f = x - (shifted - SPREAD_ROUNDER);
    return only(x > SPREAD_LOWEST, (Floats)((Bits)SPREAD_POWER(f) + ((Bits)shifted << 23)));
}

static double *group_sums(const Spread *spread) {
    return spread->sums + (size_t)spread->groups * SPREAD_GROUP;
}

static double add_up(const Spread *spread) {
    for (size_t i = 0; i < spread->groups; i++)
        group_sums(spread)[i] = spread_sum(spread->sums + i * SPREAD_GROUP, SPREAD_GROUP);
    return spread_sum(group_sums(spread), spread->groups);
}

/* Turns the scores into weights, zero below `least`, and returns the sum of them all. */
static double weigh(const Spread *spread, float highest, float temperature, float least) {
    float factor = spread_factor(temperature);
    memset(group_sums(spread), 0, spread->groups * sizeof *spread->sums);
    for (size_t run = 0; run < spread->runs; run++) {
        Floats *x = run_at(spread, run), all = {0}, kept = {0};
        for (size_t i = 0; i < RUN_VECTORS; i++) {
            Floats weights = power_of_two((x[i] - highest) * factor);
            all += weights;
            kept += x[i] = only(weights >= least, weights);
        }
        spread->sums[run] = sum_of(kept);
        group_sums(spread)[run / SPREAD_GROUP] += sum_of(all);
    }
    return spread_sum(group_sums(spread), spread->groups);
}

static size_t find(const Spread *spread, double target) {
    double weights[SPREAD_RUN];
    size_t run = (size_t)spread_find(group_sums(spread), spread->groups, &target) * SPREAD_GROUP;
    run += spread_find(spread->sums + run, SPREAD_GROUP, &target);
    for (size_t i = 0; i < SPREAD_RUN; i++) weights[i] = spread->scores[run * SPREAD_RUN + i];
    return run * SPREAD_RUN + spread_find(weights, SPREAD_RUN, &target);
}

/* Leaves only the tokens that rank above this one, the lower id first among equals, and returns their weight.
 */
static double keep_better(const Spread *spread, size_t token) {
    float bar = spread->scores[token], lower_bar = nextafterf(bar, 0);
    size_t own_run = token / SPREAD_RUN;
    for (size_t i = token; i < (own_run + 1) * SPREAD_RUN; i++)
        if (spread->scores[i] == bar) spread->scores[i] = 0;
    for (size_t run = 0; run < spread->runs; run++) {
        Floats *x = run_at(spread, run), kept = {0};
        if (spread->sums[run] == 0) continue;
        for (size_t i = 0; i < RUN_VECTORS; i++)
            kept += x[i] = only(x[i] > (run <= own_run ? lower_bar : bar), x[i]);
        spread->sums[run] = sum_of(kept);
    }
    return add_up(spread);
}

/* A token is in the nucleus if the better ones weigh less than top_p. One that is not rules out all that are
 * worse, and the draw is made again. */
int32_t spread_draw(const Spread *spread, float highest, float temperature, float top_p, float min_p,
                    Random random) {
    double total = weigh(spread, highest, temperature, min_p), mass = add_up(spread);
    for (;;) {
        size_t token = find(spread, random_unit(&random) * mass);
        if (top_p == 1 || (mass = keep_better(spread, token)) == 0 || mass < top_p * total)
            return (int32_t)token;
    }
}
