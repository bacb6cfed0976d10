/* The inside of a TokenTrie. */
#pragma once

#include "decode/grammar/chars.h"
#include "decode/grammar/matcher.h"

/* Nodes lie in depth-first order, so a walk reads them front to back and jumps over what is ruled out. */
typedef struct TrieNode {
    uint32_t after; /* the first node that is not below this one */
    uint32_t token;
    uint16_t depth; /* the bytes before this one */
    uint8_t byte;
    uint8_t has_token : 1;
    uint8_t longest : 7; /* as Spelled.length, among the tokens here and below */
} TrieNode;

typedef struct Trie {
    TrieNode *nodes;
    size_t count;
} Trie;

/* A set of ASCII characters. Two control characters give up their bits: one stands for all the wide
 * letters, and the other marks tokens that belong to no slice. */
typedef struct Alphabet {
    uint64_t bits[2];
} Alphabet;

enum { LETTER_WIDE, LETTER_IRREGULAR, FIRST_ASCII_LETTER, LETTER_COUNT = 128 };

/* The wide letters: all of non-ASCII but its white space, which . and \S treat differently. */
extern const Ranges wide_letters;

static inline bool alphabet_has(Alphabet alphabet, uint32_t letter) {
    return alphabet.bits[letter / 64] >> letter % 64 & 1;
}

static inline void alphabet_add(Alphabet *alphabet, uint32_t letter) {
    alphabet->bits[letter / 64] |= (uint64_t)1 << letter % 64;
}

static inline bool alphabet_within(Alphabet part, Alphabet whole) {
    return !(part.bits[0] & ~whole.bits[0]) && !(part.bits[1] & ~whole.bits[1]);
}

enum { SLICE_MAX_LENGTH = 32 };

/* The vocabulary, split by an alphabet. Where a grammar takes any text in that alphabet, as inside a string,
 * the first part is allowed wholesale and only the second, a few in a hundred, needs walking. */
typedef struct Slice {
    Alphabet alphabet;
    uint32_t *mask; /* the tokens of up to SLICE_MAX_LENGTH whole characters, all in the alphabet */
    Trie rest;
} Slice;

typedef struct Spelled {
    Alphabet alphabet;
    const char *bytes;
    uint32_t token;
    uint16_t size;
    uint8_t length; /* in characters, whole or not; it stops at SLICE_MAX_LENGTH + 1 */
} Spelled;

enum { COMMON_SLICES = 4 };

struct TokenTrie {
    uint32_t size, longest; /* ids, and the bytes of the longest token */
    size_t mask_words;
    Spelled *sorted; /* the tokens that stand for text, by their bytes */
    size_t sorted_count;
    char *bytes;
    uint32_t *ranks;   /* [size]: a token's place in `sorted` plus 1, or 0 */
    uint32_t *ends;    /* a mask */
    uint32_t *no_more; /* [SLICE_MAX_LENGTH + 1] masks: the tokens of at most so many characters */
    Trie all;
    Slice slices[COMMON_SLICES]; /* the wider first */
};

static inline void mask_add(uint32_t *mask, uint32_t token) {
    mask[token / 32] |= 1u << token % 32;
}

/* A slice that failed to open still needs closing. */
bool slice_open(Slice *slice, const TokenTrie *trie, Alphabet alphabet);
void slice_close(Slice *slice);
