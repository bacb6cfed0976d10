/* The multipliers are defined as what NumPy's default generator draws: PCG64, seeded by a SeedSequence. */
#include "models/blocks/engram_hash.h"

void engram_primes(int64_t least, size_t count, int64_t *primes) {
    for (int64_t n = least < 2 ? 2 : least; count; n++) {
        int64_t factor = 2;
        while (factor * factor <= n && n % factor) factor++;
        if (factor * factor > n) *primes++ = n, count--;
    }
}

typedef unsigned __int128 Wide;

enum { POOL_WORDS = 4, SEED_WORDS = 8, SEED_PER_LAYER = 10007 };

/* Hashes a word by a key that moves on with each use. */
static uint32_t scramble(uint32_t word, uint32_t *key, uint32_t step) {
    word ^= *key;
    word *= *key *= step;
    return word ^ word >> 16;
}

static void expand_seed(uint32_t seed, Wide *start, Wide *stream) {
    uint32_t pool[POOL_WORDS], key = 0x43B0D7E5, words[SEED_WORDS];
    for (int i = 0; i < POOL_WORDS; i++) pool[i] = scramble(i ? 0 : seed, &key, 0x931E8875);
    for (int i = 0; i < POOL_WORDS * POOL_WORDS; i++) {
        uint32_t *from = &pool[i / POOL_WORDS], *to = &pool[i % POOL_WORDS];
        if (from == to) continue;
        *to = 0xCA01F9DD * *to - 0x4973F715 * scramble(*from, &key, 0x931E8875);
        *to ^= *to >> 16;
    }
    key = 0x8B51F9DD;
    for (int i = 0; i < SEED_WORDS; i++) words[i] = scramble(pool[i % POOL_WORDS], &key, 0x58F38DED);
    /* The higher half of each comes first, and the lower word of each half. */
    for (int i = 0; i < SEED_WORDS; i++) *(i < 4 ? start : stream) |= (Wide)words[i] << 32 * (i % 4 ^ 2);
}

typedef struct Pcg {
    Wide state, increment;
} Pcg;

static uint64_t next_bits(Pcg *g) {
    g->state = g->state * ((Wide)0x2360ED051FC65DA4 << 64 | 0x4385DF649FCCF645) + g->increment;
    uint64_t folded = (uint64_t)(g->state >> 64) ^ (uint64_t)g->state;
    unsigned turn = (unsigned)(g->state >> 122);
    return folded >> turn | folded << (-turn & 63);
}

void engram_multipliers(uint32_t layer, uint32_t classes, size_t count, int64_t *multipliers) {
    Wide start = 0, stream = 0;
    expand_seed(SEED_PER_LAYER * layer, &start, &stream);
    Pcg g = {start + (stream << 1 | 1), stream << 1 | 1};
    next_bits(&g);
    /* Lemire's way to draw evenly below a bound, which here is always above 2^32. */
    uint64_t bound = (uint64_t)INT64_MAX / classes / 2;
    while (count) {
        Wide product = (Wide)next_bits(&g) * bound;
        if ((uint64_t)product >= -bound % bound) *multipliers++ = (int64_t)(product >> 64) * 2 + 1, count--;
    }
}
