#include "text/tokenizer/fold.h"

#include <stdlib.h>

#include "base/size.h"
#include "base/utf8.h"
#include "text/tokenizer/byte_level.h"
#include "text/tokenizer/tokenizer.h"
#include "text/tokenizer/unicode.h"

enum { FIRST_MARK = 6, LAST_MARK = 8 }; /* among Unicode's categories */

typedef struct Folded {
    Str text;
    int32_t token;
} Folded;

static void drop_marks(Str text, Buffer *out) {
    for (size_t at = 0; at < text.size;) {
        int32_t c = utf8_next(text, &at);
        if (unicode_category(c) < FIRST_MARK || unicode_category(c) > LAST_MARK) utf8_append(out, c);
    }
}

static void squeeze_spaces(Str text, Buffer *out) {
    bool in_space = false;
    for (size_t i = 0; i < text.size; i++) {
        bool space = text.data[i] && strchr(" \t\r\n", text.data[i]);
        if (!space || !in_space) buffer_append(out, space ? " " : text.data + i, 1);
        in_space = space;
    }
}

/* The result lies in `steps`, or is the piece itself if nothing would be left. Part of a character goes by
 * its byte-level spelling, even where that is another token's text. */
static Str fold(Str piece, Buffer steps[4]) {
    for (int i = 0; i < 4; i++) buffer_truncate(&steps[i], 0);
    if (utf8_valid_size(piece) < piece.size || str_find(piece, STR("\uFFFD"), 0) != STR_NOT_FOUND) {
        byte_level_encode(piece, steps);
        return buffer_str(steps);
    }
    unicode_convert(piece, FORM_NFKD, &steps[0]);
    drop_marks(buffer_str(&steps[0]), &steps[1]);
    unicode_convert(buffer_str(&steps[1]), FORM_LOWERCASE, &steps[2]);
    squeeze_spaces(buffer_str(&steps[2]), &steps[3]);
    Str text = buffer_str(&steps[3]);
    if (str_is(text, " ")) return text;
    size_t first = unicode_space_end(text, 0);
    return first < text.size ? str_slice(text, first, unicode_space_start(text, text.size, first)) : piece;
}

static int by_text(const void *a, const void *b) {
    const Folded *x = a, *y = b;
    int order = str_compare(x->text, y->text);
    return order ? order : x->token - y->token;
}

static bool fold_all(const Tokenizer *tokenizer, Folded *list, uint32_t count, Arena *arena) {
    Buffer steps[4] = {{0}};
    bool ok = true;
    for (int32_t token = 0; ok && (uint32_t)token < count; token++) {
        Str text = fold(tokenizer_piece(tokenizer, token), steps);
        list[token] = (Folded){{arena_copy(arena, text.data, text.size), text.size}, token};
        ok = list[token].text.data;
    }
    for (int i = 0; i < 4; i++) ok = ok && !steps[i].failed, buffer_free(&steps[i]);
    return ok;
}

bool tokenizer_fold(const Checkpoint *checkpoint, int32_t *classes, uint32_t size, Error *error) {
    Tokenizer *tokenizer = tokenizer_open(checkpoint, &(Log){0}, error);
    if (!tokenizer) return false;
    Arena arena = {0};
    uint32_t count = MIN(tokenizer_size(tokenizer), size);
    Folded *list = ARENA_NEW(&arena, Folded, count);
    bool ok = list && fold_all(tokenizer, list, count, &arena);
    if (ok) qsort(list, count, sizeof *list, by_text);
    /* First each token names the earliest that is like it. */
    for (uint32_t i = 0; ok && i < count; i++) {
        bool alike = i && str_equal(list[i].text, list[i - 1].text);
        classes[list[i].token] = alike ? classes[list[i - 1].token] : list[i].token;
    }
    for (int32_t token = 0, next = 0; ok && (uint32_t)token < size; token++)
        classes[token] = (uint32_t)token >= count  ? 0
                         : classes[token] == token ? next++
                                                   : classes[classes[token]];
    arena_free(&arena);
    tokenizer_close(tokenizer);
    return ok || fail_memory(error);
}
