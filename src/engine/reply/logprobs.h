/* The log-probabilities of a reply's tokens, as weir_event shows them. */
#pragma once

#include "decode/sampler.h"
#include "weir.h"

typedef struct Logprobs {
    uint32_t width; /* entries for each token; 0 keeps none */
    weir_scored_token *rows;
    size_t count, capacity;
    weir_scored_token *shown; /* what the caller may be reading, so growing does not free it */
    float offset;
} Logprobs;

/* Adds a row from the model's logits, and then names its token. */
bool logprobs_begin(Logprobs *logprobs, Sampler *sampler, const float *logits, Error *error);
void logprobs_end(Logprobs *logprobs, int32_t token, float logit);
/* The rows so far, which stay where they are until the next call of this. */
const weir_scored_token *logprobs_show(Logprobs *logprobs);
void logprobs_free(Logprobs *logprobs);
