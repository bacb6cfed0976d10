/* Drafts by copying: where a sequence's last tokens have occurred before, what followed them may follow
 * again. */
#pragma once

#include "base/error.h"

enum { NGRAM_LONGEST_MATCH = 64 };

typedef struct Ngrams {
    uint32_t least;     /* match */
    uint32_t indexed;   /* places are ends of n-grams, and 0 is none. These are in the chains */
    uint32_t *newest;   /* [hash] */
    uint32_t *previous; /* [place]: the next older one with its hash */
} Ngrams;

/* For a sequence that only grows, up to `capacity` tokens. */
bool ngrams_open(Ngrams *ngrams, uint32_t capacity, uint32_t least_match, Error *error);
void ngrams_close(Ngrams *ngrams);

typedef struct Copy {
    uint32_t from;  /* where the tokens that may follow start */
    uint32_t match; /* how many before them equal the last ones, or 0 if none is long enough */
} Copy;

/* The longest match among the latest few, and the latest among equals. */
Copy ngrams_find(Ngrams *ngrams, const int32_t *tokens, uint32_t count);
