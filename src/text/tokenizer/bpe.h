/* Byte-pair encoding: a word starts as characters, and the best pair of neighbours merges until none can. */
#pragma once

#include "text/tokenizer/byte_level.h"
#include "text/tokenizer/tokenizer.h"
#include "text/tokenizer/vocabulary.h"

typedef struct Merge {
    int32_t left, right, result;
    uint32_t rank; /* lower merges first; from 1, since 0 marks an empty slot */
} Merge;

typedef struct BpeOptions {
    int32_t unknown;    /* stands for a character that has no token; with NO_TOKEN it is dropped */
    bool fuse_unknown;  /* one such token for a run of them */
    bool byte_fallback; /* but first try its bytes' tokens */
    bool ignore_merges; /* a word that is a token stays whole */
} BpeOptions;

/* Pairs are ranked by a list of merges, or, as in SentencePiece, by the score of the token that they spell.
 */
typedef struct Bpe {
    BpeOptions options;
    Merge *merges; /* a hash table */
    size_t merge_slots;
    uint32_t merge_count;
    float *scores; /* by id, highest first; NULL if there are merges */
    size_t score_count, score_capacity;
    int32_t character_ids[BYTE_LEVEL_LIMIT], byte_ids[256];
    Buffer joined; /* scratch while merges are added */
} Bpe;

bool bpe_reserve_merges(Bpe *bpe, size_t count, Error *error);
/* Adds the next of the reserved merges, written as "left right". */
bool bpe_add_merge(Bpe *bpe, const Vocabulary *vocabulary, Str merge, Error *error);
/* Reserves and adds a whole list, of such strings or of pairs. */
bool bpe_read_merges(Bpe *bpe, const Vocabulary *vocabulary, const Json *list, Error *error);
/* Scores the next id. */
bool bpe_add_score(Bpe *bpe, double score, Error *error);
/* Call once the vocabulary is complete. */
void bpe_finish(Bpe *bpe, const Vocabulary *vocabulary);
void bpe_free(Bpe *bpe);

/* One thread's working memory. A zeroed BpeScratch is ready for use. */
typedef struct BpeScratch {
    struct Symbol *symbols;
    uint64_t *queue;
    size_t symbol_count, symbol_capacity, queue_count, queue_capacity;
} BpeScratch;

void bpe_scratch_free(BpeScratch *scratch);

/* Appends the tokens of one word, in O(n log n). Merging never makes a control token. */
bool bpe_encode(const Bpe *bpe, const Vocabulary *vocabulary, BpeScratch *scratch, Str word, TokenList *out,
                Error *error);
