#include "text/tokenizer/unigram.h"

#include <math.h>

#include "base/size.h"
#include "base/utf8.h"

enum { LONGEST_SPELLING = 256, UNKNOWN_PENALTY = 10 };

/* The best way to spell a word up to some byte, by its last token. */
typedef struct Cut {
    double score;
    int32_t id;
    uint32_t size; /* 0 until there is a way */
} Cut;

bool unigram_read(Unigram *model, const Vocabulary *vocabulary, const Json *list, int64_t unknown,
                  Error *error) {
    if (!vocabulary_has(vocabulary, unknown))
        return fail(error, ERROR_BAD_MODEL, "there is no token for unknown characters");
    *model = (Unigram){mem_alloc(vocabulary->count, sizeof(double)), vocabulary->count, (int32_t)unknown};
    if (!model->scores) return fail_memory(error);
    double lowest = INFINITY;
    for (int32_t id = 0; vocabulary_has(vocabulary, id); id++) {
        const Json *item = json_at(list, id);
        model->scores[id] = json_number(json_is(item, JSON_ARRAY) ? json_at(item, 1) : item, NAN);
        if (!isfinite(model->scores[id])) return fail(error, ERROR_BAD_MODEL, "token %d has no score", id);
        if (vocabulary->tokens[id].kind != TOKEN_UNUSED) lowest = MIN(lowest, model->scores[id]);
        model->longest = MAX(model->longest, vocabulary->tokens[id].spelling_size);
    }
    model->unknown_score = lowest - UNKNOWN_PENALTY;
    return model->longest <= LONGEST_SPELLING ||
           fail(error, ERROR_UNSUPPORTED, "a token is longer than %d bytes", LONGEST_SPELLING);
}

void unigram_free(Unigram *model) {
    mem_free(model->scores);
}

void unigram_scratch_free(UnigramScratch *scratch) {
    mem_free(scratch->cuts);
}

/* Among equals the first stands, which is the one with the longest last token. */
static void offer(Cut *cuts, size_t begin, size_t end, int32_t id, double score) {
    score += cuts[begin].score;
    if (cuts[end].size == 0 || score > cuts[end].score) cuts[end] = (Cut){score, id, (uint32_t)(end - begin)};
}

static void offer_tokens_at(const Unigram *model, const Vocabulary *vocabulary, Str word, size_t begin,
                            Cut *cuts) {
    for (size_t end = begin; end < word.size && (end == begin || end - begin < model->longest);) {
        bool first = end == begin;
        utf8_next(word, &end);
        int32_t id = vocabulary_find_ordinary(vocabulary, str_slice(word, begin, end));
        if (id != NO_TOKEN && (size_t)id < model->count)
            offer(cuts, begin, end, id, model->scores[id]);
        else if (first)
            offer(cuts, begin, end, model->unknown, model->unknown_score);
    }
}

bool unigram_encode(const Unigram *model, const Vocabulary *vocabulary, UnigramScratch *scratch, Str word,
                    TokenList *out, Error *error) {
    if (!mem_grow(&scratch->cuts, &scratch->capacity, word.size + 1, sizeof(Cut))) return fail_memory(error);
    Cut *cuts = memset(scratch->cuts, 0, (word.size + 1) * sizeof(Cut));
    for (size_t at = 0; at < word.size; utf8_next(word, &at))
        offer_tokens_at(model, vocabulary, word, at, cuts);

    size_t first = out->count;
    for (size_t end = word.size; end > 0; end -= cuts[end].size) {
        int32_t id = cuts[end].id;
        bool fused = id == model->unknown && out->count > first && out->ids[out->count - 1] == id;
        if (!fused && !token_list_add(out, id, error)) return false;
    }
    for (size_t left = first, right = out->count; left + 1 < right; left++, right--) {
        int32_t id = out->ids[left];
        out->ids[left] = out->ids[right - 1];
        out->ids[right - 1] = id;
    }
    return true;
}
