/* BERT's model: a word is cut into the longest tokens that fit, from left to right. */
#pragma once

#include "text/tokenizer/tokenizer.h"
#include "text/tokenizer/vocabulary.h"

enum { WORDPIECE_USUAL_LONGEST = 100, WORDPIECE_MOST_LONGEST = 1000, WORDPIECE_MARK_BYTES = 8 };

typedef struct WordPiece {
    /* What spellings start with. A folder marks the tokens inside a word, and a GGUF those at its start. */
    char first_mark[WORDPIECE_MARK_BYTES], later_mark[WORDPIECE_MARK_BYTES];
    uint32_t longest; /* in characters */
    int32_t unknown;  /* stands for a whole word that is longer, or that no tokens spell */
} WordPiece;

/* Appends the tokens of one word. */
bool wordpiece_encode(const WordPiece *model, const Vocabulary *vocabulary, Str word, TokenList *out,
                      Error *error);
