/* SentencePiece's unigram model: a word is cut into the tokens whose scores have the highest sum. */
#pragma once

#include "text/tokenizer/tokenizer.h"
#include "text/tokenizer/vocabulary.h"

typedef struct Unigram {
    double *scores;  /* by id */
    size_t count;    /* tokens that were added later have none */
    int32_t unknown; /* stands for a run of characters that have no token */
    double unknown_score;
    size_t longest; /* the bytes of the longest spelling */
} Unigram;

/* `list` has a number, or a pair of a spelling and a number, for each token that `vocabulary` has so far. */
bool unigram_read(Unigram *model, const Vocabulary *vocabulary, const Json *list, int64_t unknown,
                  Error *error);
void unigram_free(Unigram *model);

/* One thread's working memory. A zeroed UnigramScratch is ready for use. */
typedef struct UnigramScratch {
    struct Cut *cuts;
    size_t capacity;
} UnigramScratch;

void unigram_scratch_free(UnigramScratch *scratch);

/* Appends the tokens of one word, in linear time. */
bool unigram_encode(const Unigram *model, const Vocabulary *vocabulary, UnigramScratch *scratch, Str word,
                    TokenList *out, Error *error);
