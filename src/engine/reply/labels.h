/* A reply that is a choice among a few tokens. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

typedef struct Labels {
    size_t count;
    int32_t *tokens;
    float *probabilities;
} Labels;

bool labels_open(Labels *labels, const int32_t *tokens, size_t count, uint32_t vocabulary, Error *error);
void labels_close(Labels *labels);
/* Sets the probabilities from a row of logits, and gives the likeliest token. */
bool labels_weigh(Labels *labels, const float *logits, int32_t *token, Error *error);
