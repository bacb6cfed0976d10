#include "text/tokenizer/unicode.h"

#include <stdlib.h>
#include <utf8proc.h>

#include "base/memory.h"
#include "base/size.h"
#include "base/utf8.h"

enum { LONGEST_DECOMPOSITION = 18 };

typedef struct Range {
    int32_t first, last;
} Range;

static bool in_ranges(int32_t c, const Range *ranges, size_t count) {
    for (size_t i = 0; i < count && ranges[i].first <= c; i++)
        if (c <= ranges[i].last) return true;
    return false;
}

/* The `tokenizers` library normalises by Unicode 9, and so models were trained with these later marks and
 * decomposable characters left as they are. */
static bool is_too_new(int32_t c) {
    static const Range ranges[] = {
        {0x07FD, 0x07FD},   {0x0898, 0x08D3},   {0x09FE, 0x09FE},   {0x0C3C, 0x0C3C},   {0x0D3B, 0x0D3C},
        {0x0EBA, 0x0EBA},   {0x1715, 0x1715},   {0x1ABF, 0x1ACE},   {0x1DF6, 0x1DFA},   {0x32FF, 0x32FF},
        {0xA7F2, 0xA7F4},   {0xA82C, 0xA82C},   {0xAB69, 0xAB69},   {0x10781, 0x107BA}, {0x10D24, 0x10F85},
        {0x11070, 0x11070}, {0x1133B, 0x1133B}, {0x1145E, 0x1145E}, {0x11839, 0x11A99}, {0x11D42, 0x11F42},
        {0x16FF0, 0x16FF1}, {0x1E030, 0x1E4EF}, {0x1F16C, 0x1F16C}, {0x1FBF0, 0x1FBF9},
    };
    const utf8proc_property_t *property = utf8proc_get_property(c);
    bool inert = property->combining_class == 0 && property->decomp_seqindex == UINT16_MAX;
    return !inert && in_ranges(c, ranges, COUNT_OF(ranges));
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

static bool is_space(int32_t c) {
    utf8proc_category_t category = utf8proc_category(c);
    return (c >= '\t' && c <= '\r') || c == 0x85 ||
           (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

static bool is_word(int32_t c) {
    /* The joiners, and the symbols that count as alphabetic. */
    static const Range others[] = {
        {0x200C, 0x200D}, {0x24B6, 0x24E9}, {0x1F130, 0x1F149}, {0x1F150, 0x1F169}, {0x1F170, 0x1F189}};
    utf8proc_category_t category = utf8proc_category(c);
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
           category == UTF8PROC_CATEGORY_PC || in_ranges(c, others, COUNT_OF(others));
}

/* Reads the character that ends at `*at`, and moves to its start. */
static int32_t previous(Str text, size_t *at) {
    do --*at;
    while (utf8_is_continuation(text.data[*at]));
    size_t start = *at;
    return utf8_next(text, &start);
}

size_t unicode_space_end(Str text, size_t at) {
    for (size_t next = at; next < text.size && is_space(utf8_next(text, &next));) at = next;
    return at;
}

size_t unicode_space_start(Str text, size_t at, size_t floor) {
    for (size_t next = at; next > floor && is_space(previous(text, &next));) at = next;
    return at;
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

bool unicode_word_after(Str text, size_t at) {
    return at < text.size && is_word(utf8_next(text, &at));
}

bool unicode_word_before(Str text, size_t at) {
    return at > 0 && is_word(previous(text, &at));
}
