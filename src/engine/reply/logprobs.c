#include "engine/reply/logprobs.h"

#include "base/memory.h"

static bool grow(Logprobs *l, Error *error) {
    size_t capacity = 2 * l->capacity + 16, row_bytes = l->width * sizeof *l->rows;
    weir_scored_token *rows = mem_alloc(capacity, row_bytes);
    if (!rows) return fail_memory(error);
    if (l->count) memcpy(rows, l->rows, l->count * row_bytes);
    if (l->rows != l->shown) mem_free(l->rows);
    l->rows = rows;
    l->capacity = capacity;
    return true;
}

bool logprobs_begin(Logprobs *l, Sampler *sampler, const float *logits, Error *error) {
    if (l->count == l->capacity && !grow(l, error)) return false;
    Pick likeliest[WEIR_MAX_TOP_LOGPROBS];
    l->offset = sampler_rank(sampler, logits, likeliest, l->width - 1);
    for (uint32_t i = 1; i < l->width; i++)
        l->rows[l->count * l->width + i] = (weir_scored_token){likeliest[i - 1].id, likeliest[i - 1].weight};
    return true;
}

void logprobs_end(Logprobs *l, int32_t token, float logit) {
    l->rows[l->count++ * l->width] = (weir_scored_token){token, logit - l->offset};
}

const weir_scored_token *logprobs_show(Logprobs *l) {
    if (l->shown != l->rows) mem_free(l->shown);
    return l->shown = l->rows;
}

void logprobs_free(Logprobs *l) {
    logprobs_show(l);
    mem_free(l->rows);
}
