#include "text/jinja/characters.h"

#include <wctype.h>

#include "base/size.h"
#include "base/utf8.h"

typedef struct Span {
    int32_t first, last;
} Span;

static const Span spaces[] = {{0x9, 0xD},       {0x1C, 0x20},     {0x85, 0x85},     {0xA0, 0xA0},
                              {0x1680, 0x1680}, {0x2000, 0x200A}, {0x2028, 0x2029}, {0x202F, 0x202F},
                              {0x205F, 0x205F}, {0x3000, 0x3000}};
static const Span line_breaks[] = {{0xA, 0xD}, {0x1C, 0x1E}, {0x85, 0x85}, {0x2028, 0x2029}};
/* Format characters and private use, which the C library counts as printable. */
static const Span invisible[] = {
    {0xAD, 0xAD},       {0x600, 0x605},     {0x61C, 0x61C},     {0x6DD, 0x6DD},     {0x70F, 0x70F},
    {0x890, 0x891},     {0x8E2, 0x8E2},     {0x180E, 0x180E},   {0x200B, 0x200F},   {0x202A, 0x202E},
    {0x2060, 0x206F},   {0xE000, 0xF8FF},   {0xFEFF, 0xFEFF},   {0xFFF9, 0xFFFB},   {0x110BD, 0x110BD},
    {0x110CD, 0x110CD}, {0x13430, 0x1343F}, {0x1BCA0, 0x1BCA3}, {0x1D173, 0x1D17A}, {0xE0000, 0xE007F},
    {0xF0000, 0x10FFFF}};
/* ASCII, superscript, Arabic, Devanagari, Bengali, Thai and full-width. The C library knows only the first.
 */
static const Span digits[] = {{'0', '9'},     {0xB2, 0xB3},   {0xB9, 0xB9},   {0x660, 0x669},  {0x6F0, 0x6F9},
                              {0x966, 0x96F}, {0x9E6, 0x9EF}, {0xE50, 0xE59}, {0xFF10, 0xFF19}};

/* Latin letters that become several when their case changes, by Case. */
static const struct {
    int32_t letter;
    const char *forms[3];
} expansions[] = {{0xDF, {"ß", "SS", "Ss"}},     {0x130, {"i\u0307", "İ", "İ"}}, {0x149, {"ŉ", "ʼN", "ʼN"}},
                  {0xFB00, {"ﬀ", "FF", "Ff"}},   {0xFB01, {"ﬁ", "FI", "Fi"}},    {0xFB02, {"ﬂ", "FL", "Fl"}},
                  {0xFB03, {"ﬃ", "FFI", "Ffi"}}, {0xFB04, {"ﬄ", "FFL", "Ffl"}}};

static bool within(int32_t c, const Span *spans, size_t count) {
    for (size_t i = 0; i < count && spans[i].first <= c; i++)
        if (c <= spans[i].last) return true;
    return false;
}

int32_t char_next(Str s, size_t *at) {
    if ((uint8_t)s.data[*at] < 0x80) return s.data[(*at)++];
    int32_t c = utf8_next(s, at);
    return c < 0 ? UTF8_REPLACEMENT : c;
}

int32_t char_previous(Str s, size_t *at) {
    Str before = {s.data, *at};
    do --*at;
    while (*at > 0 && before.size - *at < 4 && (s.data[*at] & 0xC0) == 0x80);
    size_t start = *at;
    return char_next(before, &start);
}

Str char_encode(int32_t c, char bytes[4]) {
    static const uint8_t leads[] = {0x00, 0xC0, 0xE0, 0xF0};
    size_t more = (c >= 0x80) + (c >= 0x800) + (c >= 0x10000);
    for (size_t i = more; i > 0; i--, c >>= 6) bytes[i] = (char)(0x80 | (c & 0x3F));
    bytes[0] = (char)(leads[more] | c);
    return (Str){bytes, more + 1};
}

bool char_is_space(int32_t c) {
    return within(c, spaces, COUNT_OF(spaces));
}

bool char_is_line_break(int32_t c) {
    return within(c, line_breaks, COUNT_OF(line_breaks));
}

bool char_is_printable(int32_t c) {
    if (c < 0x80) return c >= ' ' && c != 0x7F;
    return iswprint(c) && !char_is_space(c) && !within(c, invisible, COUNT_OF(invisible));
}

bool char_is_digit(int32_t c) {
    return within(c, digits, COUNT_OF(digits));
}

bool char_is_letter(int32_t c) {
    return iswalpha(c) && !char_is_digit(c);
}

bool char_is_alphanumeric(int32_t c) {
    return iswalpha(c) || char_is_digit(c);
}

bool char_is_upper(int32_t c) {
    return iswupper(c);
}

bool char_is_lower(int32_t c) {
    return iswlower(c);
}

bool char_is_cased(int32_t c) {
    return iswupper(c) || iswlower(c);
}

int char_digit_value(int32_t c) {
    if (c >= '0' && c <= '9') return c - '0';
    c |= 0x20;
    return c >= 'a' && c <= 'z' ? c - 'a' + 10 : 36;
}

Str char_change_case(int32_t c, Case to, char bytes[4]) {
    for (size_t i = 0; i < COUNT_OF(expansions) && expansions[i].letter <= c; i++)
        if (expansions[i].letter == c) return str_from(expansions[i].forms[to]);
    return char_encode((int32_t)(to == CASE_LOWER ? towlower(c) : towupper(c)), bytes);
}

size_t skip_spaces(Str s, size_t at) {
    for (size_t next = at; at < s.size && char_is_space(char_next(s, &next));) at = next;
    return at;
}

size_t size_without_spaces(Str s) {
    for (size_t at = s.size; at > 0 && char_is_space(char_previous(s, &at));) s.size = at;
    return s.size;
}
