#include "text/tokenizer/wordpiece.h"

#include "base/utf8.h"

/* Finds the longest token that `rest` starts with, and returns how many of its bytes that covers. */
static size_t longest_token(const Vocabulary *vocabulary, Str mark, Str rest, int32_t *id) {
    char spelling[WORDPIECE_MARK_BYTES + UTF8_MAX_BYTES * WORDPIECE_MOST_LONGEST];
    memcpy(spelling, mark.data, mark.size);
    memcpy(spelling + mark.size, rest.data, rest.size);
    for (size_t size = rest.size; size > 0; size--) {
        if (size < rest.size && utf8_is_continuation(rest.data[size])) continue;
        *id = vocabulary_find_ordinary(vocabulary, (Str){spelling, mark.size + size});
        if (*id != NO_TOKEN) return size;
    }
    return 0;
}

bool wordpiece_encode(const WordPiece *model, const Vocabulary *vocabulary, Str word, TokenList *out,
                      Error *error) {
    size_t old_count = out->count, characters = 0;
    for (size_t i = 0; i < word.size; i++) characters += !utf8_is_continuation(word.data[i]);
    for (size_t at = 0; characters <= model->longest;) {
        int32_t id;
        Str mark = str_from(at ? model->later_mark : model->first_mark);
        size_t size = longest_token(vocabulary, mark, str_slice(word, at, word.size), &id);
        if (size == 0) break;
        if (!token_list_add(out, id, error)) return false;
        if ((at += size) == word.size) return true;
    }
    out->count = old_count;
    return token_list_add(out, model->unknown, error);
}
