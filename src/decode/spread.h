/* Passes over the scores of a whole vocabulary, a vector at a time. A row is whole runs of SPREAD_RUN scores,
 * and a token that is ruled out has -infinity. */
#pragma once

#include "program/spread.h"

typedef struct Spread {
    float *scores; /* [runs * SPREAD_RUN], aligned as by malloc */
    double *sums;  /* scratch: [groups][SPREAD_GROUP], of which those past the runs stay 0, then [groups] */
    uint32_t runs, groups;
} Spread;

/* NaN if any is. */
float spread_highest(const Spread *spread);
/* Draws from the softmax at `temperature`, cut by top_p and min_p, without sorting. It spoils the scores. */
int32_t spread_draw(const Spread *spread, float highest, float temperature, float top_p, float min_p,
                    Random random);
