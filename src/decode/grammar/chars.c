#include "decode/grammar/chars.h"

#include "base/size.h"
#include "base/utf8.h"
#include "text/tokenizer/unicode.h"

enum { FIRST_SURROGATE = 0xD800, LAST_SURROGATE = 0xDFFF };

/* Sorts the ranges, and joins those that touch. */
static void tidy(Words *ranges) {
    words_sort_pairs(ranges);
    size_t kept = 0;
    uint32_t *at = ranges->at;
    for (size_t i = 0; i < ranges->count; i += 2) {
        if (kept && at[i] <= at[kept - 1] + 1) {
            at[kept - 1] = MAX(at[kept - 1], at[i + 1]);
        } else {
            at[kept++] = at[i];
            at[kept++] = at[i + 1];
        }
    }
    ranges->count = kept;
}

void ranges_add_complement(Words *out, Words *ranges) {
    tidy(ranges);
    uint32_t next = 0;
    for (size_t i = 0; i < ranges->count; i += 2) {
        if (ranges->at[i] > next) words_add_pair(out, next, ranges->at[i] - 1);
        next = ranges->at[i + 1] + 1;
    }
    if (next <= LAST_CODE_POINT) words_add_pair(out, next, LAST_CODE_POINT);
    out->failed |= ranges->failed;
}

bool ranges_add_category(Words *out, Str name) {
    /* In the order of unicode_category. */
    static const char names[] = "CnLuLlLtLmLoMnMcMeNdNlNoPcPdPsPePiPfPoSmScSkSoZsZlZpCcCfCsCo";
    uint32_t wanted = 0;
    for (size_t i = 0; names[2 * i] && name.size; i++)
        wanted |= (uint32_t)str_starts((Str){names + 2 * i, 2}, name) << i;
    int32_t first = -1;
    for (int32_t c = 0; wanted && c <= LAST_CODE_POINT + 1; c++) {
        bool inside = c <= LAST_CODE_POINT && wanted >> unicode_category(c) & 1;
        if (inside && first < 0) first = c;
        if (!inside && first >= 0) words_add_pair(out, first, c - 1), first = -1;
    }
    return wanted;
}

/* The offset of the first range that ends at or after `code_point`. */
static size_t ranges_find(Ranges ranges, uint32_t code_point) {
    size_t low = 0, high = ranges.count / 2;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (ranges.at[2 * middle + 1] < code_point)
            low = middle + 1;
        else
            high = middle;
    }
    return 2 * low;
}

bool ranges_contain(Ranges ranges, uint32_t code_point) {
    size_t at = ranges_find(ranges, code_point);
    return at < ranges.count && ranges.at[at] <= code_point;
}

uint32_t ranges_compare(Ranges ranges, Ranges others) {
    uint32_t found = 0;
    for (size_t i = 0; i < others.count; i += 2) {
        uint32_t first = others.at[i], last = others.at[i + 1];
        size_t at = ranges_find(ranges, first);
        bool meets = at < ranges.count && ranges.at[at] <= last;
        if (meets) found |= SOME_INSIDE;
        if (!meets || ranges.at[at] > first || ranges.at[at + 1] < last) found |= SOME_OUTSIDE;
    }
    return found;
}

Ranges rule_ranges(const Grammar *grammar, Rule rule) {
    return (Ranges){(const uint32_t *)rule_fields(grammar, rule) + 1, rule_field_count(grammar, rule) - 1};
}

/* Some bits of a code point, written as one byte. */
typedef struct Digit {
    uint8_t bits, zero; /* `zero` is the byte, or with `hex` the hexadecimal digit, that stands for 0 */
    bool hex;
    const char *before;
} Digit;

/* A way to write the code points from `first` to `last`: the digits of their distance from `origin`. */
typedef struct Form {
    uint32_t first, last, origin;
    Digit digits[7]; /* until one of no bits */
} Form;

// clang-format off
#define TAIL {6, 0x80}
#define HEX {4, 0, true}
static const Form ascii_form = {0, 0x7F, 0, {{7, 0}}};
static const Form unescaped_forms[] = {
    {' ', '"' - 1, 0, {{7, 0}}}, {'"' + 1, '\\' - 1, 0, {{7, 0}}}, {'\\' + 1, 0x7F, 0, {{7, 0}}},
};
static const Form single_quoted_forms[] = {
    {'\t', '\n', 0, {{7, 0}}}, {' ', '\'' - 1, 0, {{7, 0}}}, {'\'' + 1, '\\' - 1, 0, {{7, 0}}}, {'\\' + 1, 0x7F, 0, {{7, 0}}},
};
static const Form wide_forms[] = {
    {0x80, 0x7FF, 0, {{5, 0xC0}, TAIL}},
    {0x800, 0xFFFF, 0, {{4, 0xE0}, TAIL, TAIL}},
    {0x10000, LAST_CODE_POINT, 0, {{3, 0xF0}, TAIL, TAIL, TAIL}},
};
/* What follows a backslash. */
static const Form escape_forms[] = {
    {0, 0xFFFF, 0, {{4, 0, true, "u"}, HEX, HEX, HEX}},
    {0x10000, LAST_CODE_POINT, 0x10000, {{2, 0x8, true, "u"}, HEX, HEX, {2, 0xC, true, "\\u"}, HEX, HEX}},
};
// clang-format on

static void add_byte(uint32_t set[8], uint8_t byte) {
    set[byte / 32] |= 1u << byte % 32;
}

static void add_digit(uint32_t set[8], const Digit *digit, uint32_t value) {
    value += digit->zero;
    add_byte(set, digit->hex ? (uint32_t) "0123456789abcdef"[value] : value);
    if (digit->hex) add_byte(set, "0123456789ABCDEF"[value]);
}

static Rule digit_prefix(GrammarBuilder *builder, const Digit *digit) {
    Rule before = grammar_literal(builder, str_from(digit->before));
    if (!digit->hex || !digit->zero) return before;
    /* Both surrogates begin with a d. */
    uint32_t set[8] = {0};
    add_digit(set, &(Digit){.hex = true}, 0xD);
    return GRAMMAR_SEQUENCE(builder, before, rule_bytes(builder, set));
}

/* The rule for `digit` and those after it, among the code points from `base` on that share the earlier ones.
 * Values that leave the same rest share a branch, so the result is deterministic and small. */
static Rule spell(GrammarBuilder *builder, Ranges ranges, const Form *form, const Digit *digit,
                  uint32_t base) {
    uint32_t rest_bits = 0, count = 1u << digit->bits;
    for (const Digit *later = digit + 1; later->bits; later++) rest_bits += later->bits;
    Rule rests[128], whole = RULE_NOTHING;
    for (uint32_t value = 0; value < count; value++) {
        uint32_t first = base + (value << rest_bits), last = first + (1u << rest_bits) - 1;
        uint32_t from = MAX(first, form->first), to = MIN(last, form->last);
        size_t at = ranges_find(ranges, from);
        rests[value] = RULE_NOTHING;
        if (from > to || at == ranges.count || ranges.at[at] > to) continue;
        bool is_whole = MAX(from, ranges.at[at]) == first && MIN(to, ranges.at[at + 1]) == last;
        if (is_whole && whole != RULE_NOTHING)
            rests[value] = whole;
        else
            rests[value] = rest_bits ? spell(builder, ranges, form, digit + 1, first) : RULE_EMPTY;
        if (is_whole) whole = rests[value];
    }
    builder->work += count;
    Words branches = {0};
    for (uint32_t value = 0; value < count; value++) {
        Rule rest = rests[value];
        if (rest == RULE_NOTHING) continue;
        uint32_t set[8] = {0};
        for (uint32_t same = value; same < count; same++)
            if (rests[same] == rest) add_digit(set, digit, same), rests[same] = RULE_NOTHING;
        words_add(&branches, GRAMMAR_SEQUENCE(builder, rule_bytes(builder, set), rest));
    }
    return GRAMMAR_SEQUENCE(builder, digit_prefix(builder, digit), rule_choice_of(builder, &branches));
}

static void spell_forms(GrammarBuilder *builder, Ranges ranges, const Form *forms, size_t count, Words *out) {
    for (size_t i = 0; i < count; i++)
        words_add(out, spell(builder, ranges, &forms[i], forms[i].digits, forms[i].origin));
}

static Rule spell_escapes(GrammarBuilder *builder, Ranges ranges, Spelling spelling) {
    static const char meanings[] = "\"\\/\b\f\n\r\t", letters[] = "\"\\/bfnrt";
    Words ways = {0};
    spell_forms(builder, ranges, escape_forms, COUNT_OF(escape_forms), &ways);
    uint32_t set[8] = {0}, found = 0;
    for (size_t i = 0; meanings[i]; i++)
        if (ranges_contain(ranges, meanings[i])) add_byte(set, letters[i]), found++;
    if (spelling == SPELLING_PYTHON && ranges_contain(ranges, '\'')) add_byte(set, '\''), found++;
    if (found) words_add(&ways, rule_bytes(builder, set));
    return GRAMMAR_SEQUENCE(builder, grammar_literal(builder, STR("\\")), rule_choice_of(builder, &ways));
}

static Rule spell_all(GrammarBuilder *builder, Ranges ranges, Spelling spelling) {
    Words ways = {0};
    spell_forms(builder, ranges, wide_forms, COUNT_OF(wide_forms), &ways);
    if (spelling == SPELLING_JSON)
        spell_forms(builder, ranges, unescaped_forms, COUNT_OF(unescaped_forms), &ways);
    else if (spelling == SPELLING_PYTHON)
        spell_forms(builder, ranges, single_quoted_forms, COUNT_OF(single_quoted_forms), &ways);
    else
        spell_forms(builder, ranges, &ascii_form, 1, &ways);
    if (spelling != SPELLING_UTF8) words_add(&ways, spell_escapes(builder, ranges, spelling));
    return rule_choice_of(builder, &ways);
}

Rule rule_chars_of(GrammarBuilder *builder, Words *ranges, Spelling spelling) {
    tidy(ranges);
    Words words = {.failed = ranges->failed};
    words_add_pair(&words, KIND_CHARS, spelling);
    for (size_t i = 0; i < ranges->count; i += 2) {
        uint32_t first = ranges->at[i], last = ranges->at[i + 1];
        if (first < FIRST_SURROGATE) words_add_pair(&words, first, MIN(last, FIRST_SURROGATE - 1));
        if (last > LAST_SURROGATE) words_add_pair(&words, MAX(first, LAST_SURROGATE + 1), last);
    }
    words_free(ranges);
    if (words.count == 2 && !words.failed) return words_free(&words), RULE_NOTHING;
    Rule rule = rule_from(builder, &words);
    if (rule != RULE_NOTHING && rule_link(&builder->grammar, rule) == RULE_NOTHING)
        rule_set_link(builder, rule, spell_all(builder, rule_ranges(&builder->grammar, rule), spelling));
    return rule;
}

Rule rule_char_range(GrammarBuilder *builder, uint32_t first, uint32_t last, Spelling spelling) {
    Words ranges = {0};
    if (first <= last) words_add_pair(&ranges, first, last);
    return rule_chars_of(builder, &ranges, spelling);
}

Rule rule_any_text(GrammarBuilder *builder, uint32_t min, uint32_t max, Spelling spelling) {
    return grammar_repeat(builder, rule_char_range(builder, 0, LAST_CODE_POINT, spelling), min, max);
}

Rule rule_text(GrammarBuilder *builder, Str text, Spelling spelling) {
    Words chars = {0};
    for (size_t at = 0; at < text.size && builder_ok(builder) && builder_spend(builder, 1);) {
        int32_t c = utf8_next(text, &at);
        words_add(&chars, c < 0 ? builder_fail(builder, ERROR_INVALID_ARGUMENT, "the text is not UTF-8")
                                : rule_char_range(builder, c, c, spelling));
    }
    return rule_sequence_of(builder, &chars);
}
