/* What share of a model's expert reads a pool would hit, before the model has run.
 *
 * Two things make a cache hit. A router prefers the experts whose rows are long, which can be read from the
 * file and simulated. And real text dwells on a subject, which is only known from published runs. */
#pragma once

#include "program/program.h"

enum { LOCALITY_BANKS = 4, LOCALITY_EXPERTS = 1024 };

/* A zeroed one stands for a usual trained model. */
typedef struct Locality {
    uint32_t banks, experts, picks;
    bool untrained; /* the rows are all alike, so the router prefers nothing and follows no subject */
    float lengths[LOCALITY_BANKS][LOCALITY_EXPERTS];
} Locality;

/* Reads a few routers. If it cannot, `locality` is left zeroed. */
void locality_read(const Program *program, Locality *locality);
/* Over a reply's first hundred or so tokens, for a pool that holds `share` of the experts. */
double locality_hit_rate(const Locality *locality, double share);
