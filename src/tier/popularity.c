#include "tier/popularity.h"

#include <stdlib.h>

#include "base/size.h"

/* In tokens. */
static const float RECENT_SPAN = 4, LASTING_SPAN = 80, FIT_SPAN = 16;
static const float CHUNK_WEIGHT = 0.25f, FIRST_CHUNK_WEIGHT = 4;

static const float FIRST_MIX = 0.5f, NEGLIGIBLE = 1e-9f;

enum { MOST_DECODE_ROWS = 8 };

bool popularity_open(Popularity *p, uint32_t banks, uint32_t stride, Arena *arena, Error *error) {
    *p = (Popularity){banks, stride, .mix = FIRST_MIX};
    p->recent = ARENA_NEW(arena, float, (size_t)banks *stride);
    p->lasting = ARENA_NEW(arena, float, (size_t)banks *stride);
    p->history = ARENA_NEW(arena, float, banks);
    return (p->recent && p->lasting && p->history) || fail_memory(error);
}

static void fit_mix(Popularity *p, const float *recent, const float *lasting, const uint32_t *uses,
                    uint32_t rows) {
    float kept = 1 - 1 / (FIT_SPAN * (float)p->banks), agreement = 0, spread = 0;
    for (uint32_t i = 0; i < p->stride; i++) {
        float lead = recent[i] - lasting[i];
        agreement += lead * ((float)uses[i] / (float)rows - lasting[i]);
        spread += lead * lead;
    }
    p->agreement = kept * p->agreement + agreement;
    p->spread = kept * p->spread + spread;
    if (p->spread > NEGLIGIBLE) p->mix = MIN(MAX(p->agreement / p->spread, 0), 1);
}

static void average_in(float *averages, uint32_t count, const uint32_t *uses, uint32_t rows, float weight) {
    for (uint32_t i = 0; i < count; i++) {
        float average = averages[i] + weight * ((float)uses[i] / (float)rows - averages[i]);
        averages[i] = average < NEGLIGIBLE ? 0 : average; /* subnormals are slow */
    }
}

void popularity_observe(Popularity *p, uint32_t bank, const uint32_t *uses, uint32_t rows) {
    float *recent = p->recent + (size_t)bank * p->stride, *lasting = p->lasting + (size_t)bank * p->stride;
    float *history = &p->history[bank], tokens = (float)rows;
    p->bank = bank;
    if (rows == 0) return;
    /* With no history to protect, a prompt is the best evidence there is. */
    if (rows > MOST_DECODE_ROWS)
        tokens = MAX(MIN(tokens, FIRST_CHUNK_WEIGHT - *history), CHUNK_WEIGHT);
    else
        fit_mix(p, recent, lasting, uses, rows);
    *history = MIN(*history + tokens, LASTING_SPAN);
    average_in(lasting, p->stride, uses, rows, tokens / *history);
    float share = rows > MOST_DECODE_ROWS ? tokens / *history : 1 / MIN(*history / tokens, RECENT_SPAN);
    average_in(recent, p->stride, uses, rows, share);
}

typedef struct Ranked {
    float chance;
    uint32_t id;
} Ranked;

static int likelier_first(const void *left, const void *right) {
    const Ranked *a = left, *b = right;
    return a->chance != b->chance ? (a->chance > b->chance ? -1 : 1) : (a->id > b->id) - (a->id < b->id);
}

uint32_t *popularity_ranking(const Popularity *p, uint32_t *count) {
    uint32_t all = p->banks * p->stride;
    Ranked *ranked = mem_alloc(all, sizeof *ranked);
    uint32_t *ids = ranked ? mem_alloc(all, sizeof *ids) : NULL;
    *count = 0;
    for (uint32_t id = 0; ids && id < all; id++)
        if (popularity_chance(p, id) > 0) ranked[(*count)++] = (Ranked){popularity_chance(p, id), id};
    if (ids) qsort(ranked, *count, sizeof *ranked, likelier_first);
    for (uint32_t i = 0; i < *count; i++) ids[i] = ranked[i].id;
    mem_free(ranked);
    return ids;
}
