/* Drawing a token from a row's highest logits. The host and a GPU both do it, and get the same token: all the
 * arithmetic is here, and none of it depends on a maths library's rounding. */
#pragma once

#include <math.h>

#include "base/random.h"
#include "program/program.h"

/* weir_sampling documents these. They apply in transformers' order. */
typedef struct Sampling {
    float temperature;
    uint32_t top_k;
    float top_p, min_p;
    float repeat_penalty, presence_penalty, frequency_penalty;
} Sampling;

typedef struct Draw {
    Sampling sampling;    /* no penalty raises a logit, and without a top_k there is none */
    uint32_t vocabulary;  /* ids from here on are padding, and are never chosen */
    Random random;        /* for this draw alone */
    const uint32_t *uses; /* [vocabulary]: twice the count in the reply, plus 1 if in the prompt; or NULL */
    int32_t forced;       /* unless negative, this stands in for the token that is drawn */
} Draw;

enum { DRAW_UNDECIDED = -1 };

SHARED_INLINE float draw_penalise(const Sampling *s, uint32_t uses, float logit) {
    uint32_t in_reply = uses / 2;
    if (uses) logit = logit > 0 ? logit / s->repeat_penalty : logit * s->repeat_penalty;
    return in_reply ? logit - (s->presence_penalty + s->frequency_penalty * (float)in_reply) : logit;
}

SHARED_INLINE bool pick_is_better(Pick a, Pick b) {
    return a.weight > b.weight || (a.weight == b.weight && a.id < b.id);
}

/* exp((logit - highest) / temperature), to a float's precision. */
SHARED_INLINE float draw_weight(const Sampling *s, float logit, float highest) {
    double x = (double)(logit - highest) / s->temperature;
    if (!(x > -104)) return 0;
    double twos = floor(x * 1.4426950408889634 + 0.5), rest = x - twos * 0.6931471805599453;
    double high = 1.0 / 120 + rest * (1.0 / 720 + rest * (1.0 / 5040 + rest * (1.0 / 40320)));
    return (float)ldexp(1 + rest * (1 + rest * (0.5 + rest * (1.0 / 6 + rest * (1.0 / 24 + rest * high)))),
                        (int)twos);
}

/* `picks` hold their draw_weight, best first. */
SHARED_INLINE int32_t draw_among(const Sampling *s, const Pick *picks, uint32_t count, double unit) {
    double total = 0, mass = 0;
    for (uint32_t i = 0; i < count; i++) total += picks[i].weight;
    uint32_t nucleus = 0, chosen = 0;
    do mass += picks[nucleus++].weight;
    while (nucleus < count && picks[nucleus].weight >= s->min_p && picks[nucleus].weight > 0 &&
           (s->top_p == 1 || mass < s->top_p * total));
    for (double target = unit * mass; chosen + 1 < nucleus && (target -= picks[chosen].weight) >= 0;)
        chosen++;
    return picks[chosen].id;
}

/* From the first top_k of `picks`, which hold logits, best first. It overwrites those. */
int32_t draw_from_best(const Sampling *sampling, Pick *picks, double unit);

/* From a row's highest logits, best first, if the rest provably cannot matter; otherwise DRAW_UNDECIDED. Bit
 * i of `banned` rules out candidate i. `bias` is NULL, or has what is added to each logit, at most 0. */
int32_t draw_from_candidates(const Draw *draw, const Pick *candidates, uint32_t count, uint64_t banned,
                             const float *bias);
