/* How likely each routed expert is to be picked next, learnt from the picks so far.
 *
 * Three moving averages of an expert's picks per token, from the last token alone to some dozens, are mixed
 * in the proportions that have lately predicted best. Text that dwells on a subject moves the mix towards the
 * short ones. An expert is remembered whether or not any tier holds it. */
#pragma once

#include "base/memory.h"
#include "base/str.h"

/* An expert's id is bank * stride + its number in the bank. */
typedef struct Popularity {
    uint32_t banks, stride;
    float *last, *recent, *lasting; /* by id */
    float *history;                 /* by bank: the tokens that `lasting` stands on */
    float mix[2];                   /* the weights of `last` and `recent` */
    float products[2][3];           /* the normal equations that they solve */
    uint32_t bank;                  /* the last one observed */
} Popularity;

bool popularity_open(Popularity *popularity, uint32_t banks, uint32_t stride, Arena *arena, Error *error);

/* `uses[expert]` of a step's `rows` rows picked it. A prompt's chunk counts for less than one generated
 * token, however long it is, so it leaves the order of the popular experts much as it was. */
void popularity_observe(Popularity *popularity, uint32_t bank, const uint32_t *uses, uint32_t rows);

static inline float popularity_chance(const Popularity *p, uint32_t id) {
    float lasting = p->lasting[id];
    return lasting + p->mix[0] * (p->last[id] - lasting) + p->mix[1] * (p->recent[id] - lasting);
}

/* Hits that keeping the expert earns per token of waiting for them. Of two that are equally likely, the one
 * whose layer comes round sooner is worth more, which is why a pool smaller than one token's experts still
 * hits. */
static inline float popularity_worth(const Popularity *p, uint32_t bank, uint32_t id) {
    float chance = popularity_chance(p, id);
    uint32_t ahead = bank > p->bank ? bank - p->bank : bank + p->banks - p->bank;
    return chance / (1 - chance + chance * (float)ahead / (float)p->banks);
}

typedef struct Ranked {
    float chance;
    uint32_t id;
} Ranked;

/* Likeliest first. */
void ranked_sort(Ranked *list, size_t count);

/* popularity_file.c. `model` tells one model's file from another's. */

bool popularity_save(const Popularity *popularity, uint64_t model, const char *path, Error *error);
/* A failure leaves `popularity` as it was. No such file is ERROR_NOT_FOUND. */
bool popularity_load(Popularity *popularity, uint64_t model, const char *path, Error *error);
