#include "decode/draft/ngram.h"

#include "base/memory.h"
#include "base/size.h"

enum { HASH_BITS = 16, HASHED_TOKENS = 4, MOST_CANDIDATES = 32 };

bool ngrams_open(Ngrams *ngrams, uint32_t capacity, uint32_t least_match, Error *error) {
    *ngrams = (Ngrams){least_match, 0, mem_alloc(1 << HASH_BITS, sizeof(uint32_t)),
                       mem_alloc((size_t)capacity + 1, sizeof(uint32_t))};
    return (ngrams->newest && ngrams->previous) || fail_memory(error);
}

void ngrams_close(Ngrams *ngrams) {
    mem_free(ngrams->newest);
    mem_free(ngrams->previous);
    *ngrams = (Ngrams){0};
}

static void index_place(Ngrams *ngrams, const int32_t *tokens, uint32_t place) {
    uint64_t hash = 0;
    for (uint32_t back = MIN(MIN(ngrams->least, HASHED_TOKENS), place); back > 0; back--)
        hash = (hash + (uint32_t)tokens[place - back] + 1) * 0x9E3779B97F4A7C15u;
    uint32_t *newest = &ngrams->newest[hash >> (64 - HASH_BITS)];
    ngrams->previous[place] = *newest;
    *newest = place;
}

Copy ngrams_find(Ngrams *ngrams, const int32_t *tokens, uint32_t count) {
    while (ngrams->indexed < count) index_place(ngrams, tokens, ++ngrams->indexed);
    Copy best = {0};
    uint32_t place = ngrams->previous[count];
    for (int tried = 0; place && tried < MOST_CANDIDATES; tried++, place = ngrams->previous[place]) {
        uint32_t match = 0, most = MIN(place, NGRAM_LONGEST_MATCH);
        while (match < most && tokens[place - 1 - match] == tokens[count - 1 - match]) match++;
        if (match >= ngrams->least && match > best.match) best = (Copy){place, match};
    }
    return best;
}
