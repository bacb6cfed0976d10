/* Lists of 32-bit words, and a table that numbers the distinct ones. Rules, stacks, states and sets of
 * schemas are all such lists, so that equal things have equal numbers and are worked on once. */
#pragma once

#include <stdint.h>

#include "base/memory.h"

/* A zeroed Words is empty. After a failed allocation it ignores additions and sets `failed`. */
typedef struct Words {
    uint32_t *at;
    size_t count, capacity;
    bool failed;
} Words;

bool words_grow(Words *words, size_t more);
void words_append(Words *words, const uint32_t *from, size_t count);
/* Sorts, and drops repeats. */
void words_make_set(Words *words);
/* Sorts consecutive pairs by their first word, then their second. */
void words_sort_pairs(Words *words);
void words_free(Words *words);

static inline void words_add(Words *words, uint32_t word) {
    if (words->count < words->capacity || words_grow(words, 1)) words->at[words->count++] = word;
}

static inline void words_add_pair(Words *words, uint32_t first, uint32_t second) {
    words_append(words, (const uint32_t[]){first, second}, 2);
}

typedef struct Interned {
    const uint32_t *words; /* never moves, although the entry may */
    uint32_t count, hash;
    uint32_t value, mark; /* the owner's; 0 at first */
} Interned;

/* A zeroed Interner is empty. */
typedef struct Interner {
    Interned *entries;
    size_t count, capacity;
    uint32_t *slots; /* an entry's number plus 1 */
    size_t slot_count;
    Arena arena;
    bool failed;
} Interner;

/* The list's number, counting from 0 in order of first sight. Without memory it sets `failed` and gives 0, so
 * owners make entry 0 something harmless. */
uint32_t intern(Interner *interner, const uint32_t *words, size_t count);
uint32_t intern_words(Interner *interner, const Words *words);
size_t interner_bytes(const Interner *interner);
void interner_free(Interner *interner);
