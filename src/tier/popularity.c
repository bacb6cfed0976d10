#include "tier/popularity.h"

#include <stdlib.h>

#include "base/size.h"

/* In tokens. */
static const float RECENT_SPAN = 4, LASTING_SPAN = 80, FIT_SPAN = 16;
static const float CHUNK_WEIGHT = 0.25f, FIRST_CHUNK_WEIGHT = 4;

/* The shortest averages never get all the weight, or every expert that they miss would rank alike. */
static const float FIRST_MIX = 0.25f, MOST_MIX = 0.95f, NEGLIGIBLE = 1e-9f;

enum { MOST_DECODE_ROWS = 8 };

bool popularity_open(Popularity *p, uint32_t banks, uint32_t stride, Arena *arena, Error *error) {
    *p = (Popularity){banks, stride, .mix = {FIRST_MIX, FIRST_MIX}};
    p->last = ARENA_NEW(arena, float, (size_t)banks *stride);
    p->recent = ARENA_NEW(arena, float, (size_t)banks *stride);
    p->lasting = ARENA_NEW(arena, float, (size_t)banks *stride);
    p->history = ARENA_NEW(arena, float, banks);
    return (p->last && p->recent && p->lasting && p->history) || fail_memory(error);
}

/* Least squares, with older tokens fading. */
static void fit_mix(Popularity *p, size_t first, const uint32_t *uses, uint32_t rows) {
    float kept = 1 - 1 / (FIT_SPAN * (float)p->banks), (*sum)[3] = p->products, fresh[2][3] = {{0}};
    for (size_t i = 0; i < p->stride; i++) {
        float base = p->lasting[first + i];
        float terms[] = {p->last[first + i] - base, p->recent[first + i] - base,
                         (float)uses[i] / (float)rows - base};
        for (int j = 0; j < 6; j++) fresh[j / 3][j % 3] += terms[j / 3] * terms[j % 3];
    }
    for (int j = 0; j < 6; j++) sum[j / 3][j % 3] = kept * sum[j / 3][j % 3] + fresh[j / 3][j % 3];
    if (sum[0][0] < NEGLIGIBLE || sum[1][1] < NEGLIGIBLE) return;
    /* One round of Gauss-Seidel a call keeps up with sums that change this slowly, and keeps to the bounds.
     */
    for (int j = 0; j < 2; j++)
        p->mix[j] = MIN(MAX((sum[j][2] - sum[j][!j] * p->mix[!j]) / sum[j][j], 0), MOST_MIX - p->mix[!j]);
}

static void average_in(float *averages, uint32_t count, const uint32_t *uses, uint32_t rows, float weight) {
    for (uint32_t i = 0; i < count; i++) {
        float average = averages[i] + weight * ((float)uses[i] / (float)rows - averages[i]);
        averages[i] = average < NEGLIGIBLE ? 0 : average; /* subnormals are slow */
    }
}

void popularity_observe(Popularity *p, uint32_t bank, const uint32_t *uses, uint32_t rows) {
    size_t first = (size_t)bank * p->stride;
    float *history = &p->history[bank], tokens = (float)rows;
    bool chunk = rows > MOST_DECODE_ROWS;
    p->bank = bank;
    if (rows == 0) return;
    /* With no history to protect, a prompt is the best evidence there is. */
    if (chunk)
        tokens = MAX(FIRST_CHUNK_WEIGHT - *history, CHUNK_WEIGHT);
    else
        fit_mix(p, first, uses, rows);
    *history = MIN(*history + tokens, LASTING_SPAN);
    float slow = tokens / *history;
    average_in(p->lasting + first, p->stride, uses, rows, slow);
    average_in(p->recent + first, p->stride, uses, rows, chunk ? slow : MAX(slow, 1 / RECENT_SPAN));
    average_in(p->last + first, p->stride, uses, rows, chunk ? slow : 1);
}

static int likelier_first(const void *left, const void *right) {
    const Ranked *a = left, *b = right;
    return a->chance != b->chance ? (a->chance > b->chance ? -1 : 1) : (a->id > b->id) - (a->id < b->id);
}

void ranked_sort(Ranked *list, size_t count) {
    qsort(list, count, sizeof *list, likelier_first);
}
