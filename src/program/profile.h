/* Where the time of some steps went, by kind of op. A device adds to it; the engine reports it. */
#pragma once

#include <stdint.h>

typedef struct OpCost {
    char name[40];
    double seconds;
    uint64_t bytes; /* of weights and state, each counted once a step. Activations are left out */
    uint64_t multiply_adds;
} OpCost;

enum { MAX_PROFILED = 64 };

typedef struct Profile {
    OpCost ops[MAX_PROFILED];
    uint32_t count;
} Profile;

/* Adds to the entry of the same name. The last entry takes whatever finds no room. */
void profile_add(Profile *profile, const OpCost *cost);
