/* Chooses the next token. */
#pragma once

#include "decode/spread.h"
#include "program/draw.h"

/* Fails with ERROR_INVALID_ARGUMENT, naming the parameter that is out of range. */
bool sampling_check(const Sampling *sampling, Error *error);

typedef struct Sampler {
    Sampling sampling;
    Random random;
    uint32_t vocabulary; /* ids from here on are padding, and are never chosen */
    uint32_t *uses;      /* [vocabulary]: twice the count in the reply, plus 1 if in the prompt */
    int32_t *used;       /* the ids that have any */
    uint32_t used_count;
    Spread spread;
    Pick *pool;  /* [vocabulary] */
    float *bias; /* [vocabulary], or NULL */
    bool bias_raises;
} Sampler;

bool sampler_open(Sampler *sampler, uint32_t vocabulary, Error *error);
void sampler_close(Sampler *sampler);

void sampler_start(Sampler *sampler, Sampling sampling, uint64_t seed, const int32_t *prompt, size_t count);

/* Adds to a token's logit, before the penalties. Call it after sampler_start. */
bool sampler_add_bias(Sampler *sampler, int32_t token, float bias, Error *error);

enum { SAMPLE_UNDECIDED = DRAW_UNDECIDED, SAMPLE_NOT_FINITE = -2 };

/* Describes the next draw, if a device can make it. Once one has, skip it here. */
bool sampler_foresee(const Sampler *sampler, Draw *draw);
void sampler_skip(Sampler *sampler);
/* Samples from a row's highest logits, best first, if the rest provably cannot matter. Otherwise it returns
 * SAMPLE_UNDECIDED and draws nothing. Either way the token is the one that sampler_from_logits gives.
 * Bit i of `banned` rules out candidate i, as the mask does there. */
int32_t sampler_from_candidates(Sampler *sampler, const Pick *candidates, uint32_t count, uint64_t banned);
/* `mask` is NULL, or has a bit set for each token that may be chosen, 32 to a word. */
int32_t sampler_from_logits(Sampler *sampler, const float *logits, const uint32_t *mask);

/* Writes the row's `count` likeliest tokens with their log-probabilities, and returns what turns any logit
 * into one when it is subtracted. The sampling parameters play no part. */
float sampler_rank(Sampler *sampler, const float *logits, Pick *likeliest, uint32_t count);

/* Counts a token of the reply, for the penalties. */
void sampler_accept(Sampler *sampler, int32_t token);
