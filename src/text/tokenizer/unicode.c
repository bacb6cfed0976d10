#include "text/tokenizer/unicode.h"

#include "base/size.h"
#include "base/utf8.h"

enum { CATEGORY_LU = 1, CATEGORY_NL = 10, CATEGORY_PC = 12, CATEGORY_ZS = 23, CATEGORY_ZP = 25 };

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
bool unicode_may_be_too_new(int32_t c) {
    static const Range ranges[] = {
        {0x07FD, 0x07FD},   {0x0898, 0x08D3},   {0x09FE, 0x09FE},   {0x0C3C, 0x0C3C},   {0x0D3B, 0x0D3C},
        {0x0EBA, 0x0EBA},   {0x1715, 0x1715},   {0x1ABF, 0x1ACE},   {0x1DF6, 0x1DFA},   {0x32FF, 0x32FF},
        {0xA7F2, 0xA7F4},   {0xA82C, 0xA82C},   {0xAB69, 0xAB69},   {0x10781, 0x107BA}, {0x10D24, 0x10F85},
        {0x11070, 0x11070}, {0x1133B, 0x1133B}, {0x1145E, 0x1145E}, {0x11839, 0x11A99}, {0x11D42, 0x11F42},
        {0x16FF0, 0x16FF1}, {0x1E030, 0x1E4EF}, {0x1F16C, 0x1F16C}, {0x1FBF0, 0x1FBF9},
    };
    return in_ranges(c, ranges, COUNT_OF(ranges));
}

static bool is_space(int32_t c) {
    uint32_t category = unicode_category(c);
    return (c >= '\t' && c <= '\r') || c == 0x85 || (category >= CATEGORY_ZS && category <= CATEGORY_ZP);
}

static bool is_word(int32_t c) {
    /* The joiners, and the symbols that count as alphabetic. */
    static const Range others[] = {
        {0x200C, 0x200D}, {0x24B6, 0x24E9}, {0x1F130, 0x1F149}, {0x1F150, 0x1F169}, {0x1F170, 0x1F189}};
    uint32_t category = unicode_category(c);
    return (category >= CATEGORY_LU && category <= CATEGORY_NL) || category == CATEGORY_PC ||
           in_ranges(c, others, COUNT_OF(others));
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

bool unicode_word_after(Str text, size_t at) {
    return at < text.size && is_word(utf8_next(text, &at));
}

bool unicode_word_before(Str text, size_t at) {
    return at > 0 && is_word(previous(text, &at));
}
