/* How fast a route would decode: the bytes that a token reads from each place, over that place's speed. */
#pragma once

#include "engine/placement/locality.h"
#include "engine/placement/survey.h"

/* Bytes of weights a second. */
typedef struct Speeds {
    double cpu, gpu; /* through the decode kernels */
    double packing;  /* from the page cache into the CPU's layout, on all threads */
    double link;     /* from RAM into a GPU */
    double disk;
} Speeds;

/* What is known of this machine and this model. */
typedef struct Evidence {
    Speeds speeds;
    double cached; /* the share of the model's file that is in the page cache */
    Locality locality;
} Evidence;

typedef struct Estimate {
    double tokens_per_second;
    double hit_rate;   /* in the fastest tier */
    double disk_bytes; /* a token, read from the file whether or not the page cache has them */
} Estimate;

/* For one short conversation. Without `evidence` it assumes a usual machine and a usual model. */
Estimate estimate_route(const Survey *survey, const Plan *plan, const Evidence *evidence);

/* Measures what the survey's routes depend on, which takes up to four seconds. What cannot be measured is
 * left as usual. `file` is the model's largest, or NULL if the model is not here. */
void evidence_gather(const Survey *survey, const File *file, Evidence *evidence);
