#include "engine/reply/labels.h"

#include <math.h>

#include "base/memory.h"

bool labels_open(Labels *l, const int32_t *tokens, size_t count, uint32_t vocabulary, Error *error) {
    if (count == 0) return true;
    *l = (Labels){count, mem_alloc(count, sizeof *l->tokens), mem_alloc(count, sizeof *l->probabilities)};
    if (!l->tokens || !l->probabilities) return fail_memory(error);
    for (size_t i = 0; i < count; i++) {
        if ((uint32_t)tokens[i] >= vocabulary)
            return fail(error, ERROR_INVALID_ARGUMENT, "the label %d is outside the vocabulary of %u",
                        tokens[i], vocabulary);
        l->tokens[i] = tokens[i];
    }
    return true;
}

void labels_close(Labels *l) {
    mem_free(l->tokens);
    mem_free(l->probabilities);
}

bool labels_weigh(Labels *l, const float *logits, int32_t *token, Error *error) {
    float total = 0;
    *token = l->tokens[0];
    for (size_t i = 0; i < l->count; i++)
        if (logits[l->tokens[i]] > logits[*token]) *token = l->tokens[i];
    for (size_t i = 0; i < l->count; i++)
        total += l->probabilities[i] = expf(logits[l->tokens[i]] - logits[*token]);
    for (size_t i = 0; i < l->count; i++) l->probabilities[i] /= total;
    return isfinite(total) || fail(error, ERROR_BAD_MODEL, "the labels' logits are not numbers");
}
