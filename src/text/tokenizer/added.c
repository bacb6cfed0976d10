#include "text/tokenizer/added.h"

#include <stdlib.h>

#include "base/size.h"
#include "base/utf8.h"

static int compare_tokens(const void *a, const void *b) {
    const AddedToken *x = a, *y = b;
    int order = str_compare(x->text, y->text);
    return order ? order : (x->id > y->id) - (x->id < y->id);
}

static bool add(AddedSet *set, Str text, int32_t id, const Token *token, Error *error) {
    if (text.size == 0) return true;
    text.data = arena_copy(&set->arena, text.data, text.size);
    if (!text.data || !mem_grow(&set->tokens, &set->capacity, set->count + 1, sizeof(AddedToken)))
        return fail_memory(error);
    set->tokens[set->count++] = (AddedToken){text, id, token->flags, token_is_control(token)};
    set->starts[(uint8_t)text.data[0]] = true;
    return true;
}

bool added_set_build(AddedSet *set, const Vocabulary *vocabulary, const Pipeline *pipeline, bool normalized,
                     Error *error) {
    PipelineScratch scratch = {0};
    bool ok = true;
    for (int32_t id = 0; ok && vocabulary_has(vocabulary, id); id++) {
        const Token *token = &vocabulary->tokens[id];
        if (!token_is_added(token) || ((token->flags & TOKEN_NORMALIZED) != 0) != normalized) continue;
        Str text = vocabulary_spelling(vocabulary, id);
        /* A match must never cut a character in two. */
        ok = utf8_valid_size(text) == text.size ||
             fail(error, ERROR_BAD_MODEL, "added token %d is not valid UTF-8", id);
        ok = ok && (!normalized || pipeline_normalize(pipeline, &scratch, &text, NULL, 0, error));
        ok = ok && add(set, text, id, token, error);
    }
    pipeline_scratch_free(&scratch);
    if (set->count > 1) qsort(set->tokens, set->count, sizeof(AddedToken), compare_tokens);
    return ok;
}

void added_set_free(AddedSet *set) {
    mem_free(set->tokens);
    arena_free(&set->arena);
}

/* Of tokens that agree in their first `depth` bytes, the first whose next byte is at least `byte`. */
static const AddedToken *lower_bound(const AddedToken *low, const AddedToken *high, size_t depth, int byte) {
    while (low < high) {
        const AddedToken *middle = low + (high - low) / 2;
        if (middle->text.size <= depth || (uint8_t)middle->text.data[depth] < byte)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static const AddedToken *longest_here(AddedScan *scan) {
    for (; scan->plain_count > 0 && scan->plain->end <= scan->at; scan->plain_count--) scan->plain++;
    size_t plain_begin = scan->plain_count > 0 ? scan->plain->begin : scan->text.size;

    const AddedToken *low = scan->set->tokens, *high = low + scan->set->count, *longest = NULL;
    for (size_t depth = 0; low < high && scan->at + depth < scan->text.size; depth++) {
        int byte = (uint8_t)scan->text.data[scan->at + depth];
        low = lower_bound(low, high, depth, byte);
        high = lower_bound(low, high, depth, byte + 1);
        if (low < high && low->text.size == depth + 1 &&
            !(low->is_control && scan->at + depth >= plain_begin))
            longest = low;
    }
    return longest;
}

int32_t added_scan_next(AddedScan *scan, Span *before) {
    Str text = scan->text;
    while (scan->at < text.size) {
        const AddedToken *token = scan->set->starts[(uint8_t)text.data[scan->at]] ? longest_here(scan) : NULL;
        size_t begin = scan->at;
        scan->at += token ? token->text.size : 1;
        if (!token) continue;
        if ((token->flags & TOKEN_SINGLE_WORD) &&
            (unicode_word_before(text, begin) || unicode_word_after(text, scan->at)))
            continue;

        if (token->flags & TOKEN_STRIPS_LEFT) begin = unicode_space_start(text, begin, scan->consumed);
        *before = (Span){scan->consumed, MAX(begin, scan->consumed)};
        scan->consumed = scan->at;
        /* As in the reference, the search goes on inside the stripped space, which is measured only once. */
        if (token->flags & TOKEN_STRIPS_RIGHT)
            scan->consumed = scan->space_end = unicode_space_end(text, MAX(scan->at, scan->space_end));
        return token->id;
    }
    *before = (Span){scan->consumed, text.size};
    return NO_TOKEN;
}
