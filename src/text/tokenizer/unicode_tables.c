/* What needs Unicode's tables, on utf8proc. */
#include <stdlib.h>
#include <utf8proc.h>

#include "base/memory.h"
#include "base/utf8.h"
#include "text/tokenizer/unicode.h"

enum { LONGEST_DECOMPOSITION = 18 };

uint32_t unicode_category(int32_t c) {
    return utf8proc_category(c);
}

static bool is_too_new(int32_t c) {
    const utf8proc_property_t *property = utf8proc_get_property(c);
    bool inert = property->combining_class == 0 && property->decomp_seqindex == UINT16_MAX;
    return !inert && unicode_may_be_too_new(c);
}

typedef struct CodePoints {
    int32_t *items;
    size_t count, capacity;
} CodePoints;

static int combining_class(int32_t c) {
    return utf8proc_get_property(c)->combining_class;
}

static int compare_keys(const void *a, const void *b) {
    uint64_t x = *(const uint64_t *)a, y = *(const uint64_t *)b;
    return (x > y) - (x < y);
}

/* A stable sort by combining class. utf8proc's own takes quadratic time. */
static bool sort_marks(int32_t *marks, size_t count) {
    enum { CODE_BITS = 21, CLASS_SHIFT = 56 };
    uint64_t *keys = mem_alloc(count, sizeof *keys);
    if (!keys) return false;
    for (uint64_t i = 0; i < count; i++)
        keys[i] = (uint64_t)combining_class(marks[i]) << CLASS_SHIFT | i << CODE_BITS | (uint64_t)marks[i];
    qsort(keys, count, sizeof *keys, compare_keys);
    for (size_t i = 0; i < count; i++) marks[i] = (int32_t)(keys[i] & ((1u << CODE_BITS) - 1));
    mem_free(keys);
    return true;
}

/* Orders, composes and appends decomposed characters, which leaves `points` empty. */
static void flush(CodePoints *points, bool compose, Buffer *out) {
    int32_t *items = points->items;
    size_t count = points->count;
    for (size_t begin = 0; begin < count; begin++) {
        size_t end = begin;
        while (end < count && combining_class(items[end]) != 0) end++;
        if (end - begin > 1 && !sort_marks(items + begin, end - begin)) out->failed = true;
        begin = end;
    }
    if (compose && count > 1)
        count = (size_t)utf8proc_normalize_utf32(items, (utf8proc_ssize_t)count,
                                                 UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    for (size_t i = 0; i < count; i++) utf8_append(out, items[i]);
    points->count = 0;
}

static void normalize(Str text, bool compatible, bool compose, Buffer *out) {
    utf8proc_option_t options = UTF8PROC_DECOMPOSE | (compatible ? UTF8PROC_COMPAT : 0);
    CodePoints points = {0};
    for (size_t at = 0; at < text.size && !out->failed;) {
        int32_t c = utf8_next(text, &at);
        /* utf8proc 2.8 would swallow U+11A7 after a syllable, and U+11930 composes only since Unicode 13. */
        if (c == 0x11A7 || c == 0x11930 || is_too_new(c)) {
            flush(&points, compose, out);
            utf8_append(out, c);
        } else if (mem_grow(&points.items, &points.capacity, points.count + LONGEST_DECOMPOSITION,
                            sizeof c)) {
            points.count += (size_t)utf8proc_decompose_char(c, points.items + points.count,
                                                            LONGEST_DECOMPOSITION, options, NULL);
        } else {
            out->failed = true;
        }
    }
    flush(&points, compose, out);
    mem_free(points.items);
}

static void lowercase(Str text, Buffer *out) {
    enum { DOTTED_CAPITAL_I = 0x130, DOT_ABOVE = 0x307 };
    for (size_t at = 0; at < text.size;) {
        int32_t c = utf8_next(text, &at);
        utf8_append(out, utf8proc_tolower(c));
        if (c == DOTTED_CAPITAL_I) utf8_append(out, DOT_ABOVE);
    }
}

void unicode_convert(Str text, UnicodeForm form, Buffer *out) {
    if (form == FORM_LOWERCASE)
        lowercase(text, out);
    else
        normalize(text, form == FORM_NFKC || form == FORM_NFKD, form == FORM_NFC || form == FORM_NFKC, out);
}

size_t unicode_grapheme_end(Str text, size_t at) {
    int32_t state = 0, before = utf8_next(text, &at);
    for (size_t next = at; next < text.size; at = next) {
        int32_t c = utf8_next(text, &next);
        if (utf8proc_grapheme_break_stateful(before, c, &state)) break;
        before = c;
    }
    return at;
}
