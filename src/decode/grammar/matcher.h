/* Follows a grammar through a reply, and says which tokens may come next. */
#pragma once

#include "decode/grammar/grammar.h"
#include "text/tokenizer/tokenizer.h"

/* A vocabulary arranged for masks. Build it once for a model: it never changes, so any thread may use it, and
 * it keeps no pointer into the tokenizer. */
typedef struct TokenTrie TokenTrie;

/* Padding is never allowed, a control token only where grammar_tag names it, and a token that ends a reply
 * wherever the text may end. */
TokenTrie *token_trie_open(const Tokenizer *tokenizer, Error *error);
void token_trie_close(TokenTrie *trie);

/* The length of a mask. Token t is bit t % 32 of word t / 32, and the bits past tokenizer_size are 0. */
size_t token_trie_mask_words(const TokenTrie *trie);

static inline bool mask_has(const uint32_t *mask, int32_t token) {
    return mask[token / 32] >> (token % 32) & 1;
}

/* One reply's place in a grammar. Even its questions fill caches, so one thread uses it at a time. Whatever
 * it allows can be completed to a text of the grammar. */
typedef struct Matcher Matcher;

enum { MATCHER_MAX_ROLLBACK = 64 };

/* The grammar and the trie must outlive the matcher. */
Matcher *matcher_open(const Grammar *grammar, const TokenTrie *trie, Error *error);
void matcher_close(Matcher *matcher);

/* Costs a table look-up for each byte of the token; takes any id. A matcher that has run out of memory or
 * work allows nothing, and matcher_mask and matcher_accept then say why. */
bool matcher_allows(Matcher *matcher, int32_t token);
/* Writes every allowed token into `mask`. Fails if there is none although the text is unfinished, which takes
 * a vocabulary that cannot spell some byte. */
bool matcher_mask(Matcher *matcher, uint32_t *mask, Error *error);
/* A token that is not allowed is ERROR_INVALID_ARGUMENT, and changes nothing. */
bool matcher_accept(Matcher *matcher, int32_t token, Error *error);

/* Whether the text so far is complete, and whether it also cannot go on. */
bool matcher_may_end(Matcher *matcher);
bool matcher_must_end(Matcher *matcher);

/* Takes back the last `count` accepted tokens. Returns false, and changes nothing, unless they are all among
 * the MATCHER_MAX_ROLLBACK before the furthest point reached. */
bool matcher_rollback(Matcher *matcher, size_t count);
