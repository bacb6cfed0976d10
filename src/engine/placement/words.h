/* Sizes and routes as people read them. */
#pragma once

#include "engine/placement/plan.h"

typedef struct Words {
    char text[256];
} Words;

/* "1.42 GB" */
Words size_words(uint64_t bytes);
/* At least that much, as an option takes it: "1355M". */
Words size_option(uint64_t bytes);
/* What runs where, for the log and for `weir plan`. */
Words plan_words(const Plan *plan);
