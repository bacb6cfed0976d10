#include "decode/grammar/regex.h"

#include "base/size.h"
#include "base/utf8.h"
#include "decode/grammar/automaton.h"

enum { MAX_GROUP_DEPTH = 64, CATEGORY_WORK = 1 << 18, NO_CHARACTER = -1 };

/* A pattern's matches, sorted by whether they pass a ^ and a $. Anchors can then stand anywhere, and the
 * rules need not know them. */
enum { AT_START = 1, AT_END = 2, ANCHORINGS = 4 };

typedef struct Matches {
    Rule of[ANCHORINGS];
} Matches;

typedef struct Parser {
    GrammarBuilder *builder;
    Str text;
    size_t at;
    bool whole;
    Spelling spelling;
} Parser;

static void malformed(Parser *p, const char *what) {
    (void)builder_fail(p->builder, ERROR_INVALID_ARGUMENT, "%s at byte %zu", what, p->at);
}

static void unsupported(Parser *p, const char *what) {
    (void)builder_fail(p->builder, ERROR_UNSUPPORTED, "%s cannot be enforced", what);
}

/* The next byte, or -1 at the end and after a failure. */
static int peek(const Parser *p) {
    return p->at < p->text.size && builder_ok(p->builder) ? (uint8_t)p->text.data[p->at] : -1;
}

static bool looking_at(const Parser *p, const char *text) {
    return builder_ok(p->builder) && str_starts(str_slice(p->text, p->at, p->text.size), str_from(text));
}

static bool take(Parser *p, const char *text) {
    bool found = looking_at(p, text);
    if (found) p->at += strlen(text);
    return found;
}

/* Takes the text up to `closer`, and the closer. */
static Str take_until(Parser *p, Str closer) {
    size_t begin = p->at, end = str_find(p->text, closer, begin);
    if (end == STR_NOT_FOUND) return malformed(p, "an unfinished name"), STR("");
    p->at = end + closer.size;
    return str_slice(p->text, begin, end);
}

static int32_t take_character(Parser *p) {
    int32_t c = peek(p) < 0 ? UTF8_INCOMPLETE : utf8_next(p->text, &p->at);
    if (c < 0) malformed(p, c == UTF8_INVALID ? "invalid UTF-8" : "an early end");
    return MAX(c, 0);
}

/* Takes `min` to `max` hexadecimal digits. */
static int32_t take_hex(Parser *p, int min, int max) {
    uint32_t value = 0;
    int count = 0;
    for (; count < max; count++, p->at++) {
        int c = peek(p), letter = (c | 0x20) - 'a';
        if (c >= '0' && c <= '9')
            value = value * 16 + (c - '0');
        else if (letter >= 0 && letter < 6)
            value = value * 16 + 10 + letter;
        else
            break;
    }
    if (count < min || value > LAST_CODE_POINT) return malformed(p, "a bad hexadecimal escape"), 0;
    return (int32_t)value;
}

static int32_t take_unicode_escape(Parser *p) {
    if (take(p, "{")) {
        int32_t c = take_hex(p, 1, 6);
        if (!take(p, "}")) malformed(p, "a bad hexadecimal escape");
        return c;
    }
    int32_t high = take_hex(p, 4, 4);
    size_t after = p->at;
    int32_t low =
        high >> 10 == 0xD800 >> 10 && !looking_at(p, "\\u{") && take(p, "\\u") ? take_hex(p, 4, 4) : 0;
    if (low >> 10 == 0xDC00 >> 10) return 0x10000 + ((high & 0x3FF) << 10) + (low & 0x3FF);
    p->at = after;
    return high;
}

/* Adds \d, \w, \s or \p{..}, or with a capital letter all other characters. */
static void add_named_class(Parser *p, int32_t letter, Words *out) {
    static const uint32_t word[] = {'0', '9', 'A', 'Z', '_', '_', 'a', 'z'};
    static const uint32_t space[] = {'\t',   '\r',   ' ',    ' ',    0xA0,   0xA0,   0x1680,
                                     0x1680, 0x2000, 0x200A, 0x2028, 0x2029, 0x202F, 0x202F,
                                     0x205F, 0x205F, 0x3000, 0x3000, 0xFEFF, 0xFEFF};
    Words others = {0}, *ranges = letter & 0x20 ? out : &others;
    switch (letter | 0x20) {
    case 'd': words_append(ranges, word, 2); break;
    case 'w': words_append(ranges, word, COUNT_OF(word)); break;
    case 's': words_append(ranges, space, COUNT_OF(space)); break;
    default: {
        Str name = take(p, "{") ? take_until(p, STR("}")) : STR("");
        if (builder_spend(p->builder, CATEGORY_WORK) && !ranges_add_category(ranges, name))
            unsupported(p, "a Unicode property that is not a general category");
    }
    }
    if (ranges == &others) ranges_add_complement(out, &others);
    words_free(&others);
}

/* Reads one character or escape. If that is a whole class, adds it to `ranges` and gives NO_CHARACTER. */
static int32_t parse_character(Parser *p, bool in_class, Words *ranges) {
    if (!take(p, "\\")) return take_character(p);
    int32_t c = take_character(p);
    bool is_letter = (c | 0x20) >= 'a' && (c | 0x20) <= 'z';
    if (is_letter && strchr("dwsp", c | 0x20)) return add_named_class(p, c, ranges), NO_CHARACTER;
    switch (c) {
    case 'n': return '\n';
    case 'r': return '\r';
    case 't': return '\t';
    case 'f': return '\f';
    case 'v': return '\v';
    case 'c': return take_character(p) % 32;
    case 'x': return take_hex(p, 2, 2);
    case 'u': return take_unicode_escape(p);
    case 'U': return take_hex(p, 8, 8);
    case '0':
        if (peek(p) >= '0' && peek(p) <= '9') unsupported(p, "an octal escape");
        return 0;
    case 'b':
    case 'B':
        if (!in_class || c == 'B') unsupported(p, "a word boundary");
        return '\b';
    default:
        if (c == 'k' || (c >= '1' && c <= '9')) unsupported(p, "a back-reference");
        if (is_letter) malformed(p, "an unknown escape");
        return c;
    }
}

static void parse_class_item(Parser *p, Words *ranges) {
    if (looking_at(p, "[:")) unsupported(p, "a POSIX class");
    int32_t first = parse_character(p, true, ranges), last = first;
    if (first == NO_CHARACTER) return;
    if (!looking_at(p, "-]") && take(p, "-")) last = parse_character(p, true, ranges);
    if (last == NO_CHARACTER) {
        words_add_pair(ranges, '-', '-'); /* as in [a-\d] */
        last = first;
    }
    if (last < first) malformed(p, "a range that runs backwards");
    words_add_pair(ranges, first, last);
}

/* Reads whatever stands for one character. */
static Rule parse_chars(Parser *p) {
    Words ranges = {0}, excluded = {0};
    bool negated = false;
    if (take(p, ".")) {
        negated = true;
        words_append(&excluded, (const uint32_t[]){'\n', '\n', '\r', '\r', 0x2028, 0x2029}, 6);
    } else if (take(p, "[")) {
        negated = take(p, "^");
        while (builder_spend(p->builder, 32) && !take(p, "]"))
            parse_class_item(p, negated ? &excluded : &ranges);
    } else {
        int32_t c = parse_character(p, false, &ranges);
        if (c != NO_CHARACTER) words_add_pair(&ranges, c, c);
    }
    if (negated) ranges_add_complement(&ranges, &excluded);
    words_free(&excluded);
    return rule_chars_of(p->builder, &ranges, p->spelling);
}

static Rule only_if_empty(const Parser *p, Rule rule) {
    return rule_is(&p->builder->grammar, rule, FLAG_NULLABLE) ? RULE_EMPTY : RULE_NOTHING;
}

static Matches concatenate(Parser *p, Matches left, Matches right) {
    Matches both = {0};
    for (int i = 0; i < ANCHORINGS; i++) {
        for (int j = 0; j < ANCHORINGS; j++) {
            Rule first = j & AT_START ? only_if_empty(p, left.of[i]) : left.of[i];
            Rule second = i & AT_END ? only_if_empty(p, right.of[j]) : right.of[j];
            both.of[i | j] =
                GRAMMAR_CHOICE(p->builder, both.of[i | j], GRAMMAR_SEQUENCE(p->builder, first, second));
        }
    }
    return both;
}

static Matches either(Parser *p, Matches a, Matches b) {
    for (int i = 0; i < ANCHORINGS; i++) a.of[i] = GRAMMAR_CHOICE(p->builder, a.of[i], b.of[i]);
    return a;
}

static uint32_t less_two(uint32_t count) {
    return count == GRAMMAR_UNBOUNDED ? count : count - MIN(count, 2);
}

static Matches repeat(Parser *p, Matches body, uint32_t min, uint32_t max) {
    if (!body.of[AT_START] && !body.of[AT_END] && !body.of[AT_START | AT_END])
        return (Matches){{grammar_repeat(p->builder, body.of[0], min, max)}};
    /* Only the first and the last turn can pass an anchor and still match something. */
    Matches all = {{min ? RULE_NOTHING : RULE_EMPTY}};
    if (min <= 1 && max >= 1) all = either(p, all, body);
    if (max < 2) return all;
    Matches middle = {{grammar_repeat(p->builder, body.of[0], less_two(min), less_two(max))}};
    return either(p, all, concatenate(p, concatenate(p, body, middle), body));
}

static bool take_count(Parser *p, uint32_t *count) {
    size_t begin = p->at;
    uint64_t value = 0;
    for (; peek(p) >= '0' && peek(p) <= '9'; p->at++)
        value = MIN(value * 10 + (peek(p) - '0'), UINT32_MAX - 1);
    if (p->at > begin) *count = value;
    return p->at > begin;
}

/* A brace that starts no quantifier is an ordinary character. */
static bool take_quantifier(Parser *p, uint32_t *min, uint32_t *max) {
    size_t begin = p->at;
    *min = peek(p) == '+';
    *max = peek(p) == '?' ? 1 : GRAMMAR_UNBOUNDED;
    if (take(p, "*") || take(p, "+") || take(p, "?")) return true;
    if (!take(p, "{")) return false;
    bool has_count = take_count(p, min);
    if (take(p, ","))
        has_count |= take_count(p, max);
    else
        *max = *min;
    if (!has_count || !take(p, "}")) return p->at = begin, false;
    if (*min > *max) malformed(p, "a minimum above its maximum");
    return true;
}

static Matches parse_group(Parser *p, int depth);

static Matches parse_atom(Parser *p, int depth) {
    uint32_t min, max;
    if (take_quantifier(p, &min, &max)) malformed(p, "nothing to repeat");
    if (take(p, "^") || take(p, "\\A")) return (Matches){.of[AT_START] = RULE_EMPTY};
    if (take(p, "$") || take(p, "\\Z") || take(p, "\\z")) return (Matches){.of[AT_END] = RULE_EMPTY};
    if (!take(p, "(")) return (Matches){{parse_chars(p)}};
    if (take(p, "?=") || take(p, "?!")) unsupported(p, "a look-ahead that is not at the start of the text");
    if (take(p, "?<=") || take(p, "?<!")) unsupported(p, "a look-behind");
    if (take(p, "?P=")) unsupported(p, "a back-reference");
    if (take(p, "?<") || take(p, "?P<"))
        take_until(p, STR(">"));
    else if (!take(p, "?:") && take(p, "?"))
        unsupported(p, "a flag or special group");
    return parse_group(p, depth + 1);
}

static Matches parse_sequence(Parser *p, Matches so_far, int depth) {
    while (builder_spend(p->builder, 16) && peek(p) >= 0 && peek(p) != '|' && peek(p) != ')') {
        Matches atom = parse_atom(p, depth);
        uint32_t min, max;
        if (take_quantifier(p, &min, &max)) {
            /* A lazy quantifier matches the same texts as a greedy one. */
            if (!take(p, "?") && take(p, "+")) unsupported(p, "a possessive quantifier");
            atom = repeat(p, atom, min, max);
        }
        so_far = concatenate(p, so_far, atom);
    }
    return so_far;
}

/* Reads the rest of a group, and its closing bracket. */
static Matches parse_group(Parser *p, int depth) {
    Matches all = {0};
    if (depth > MAX_GROUP_DEPTH) return unsupported(p, "a group nested more than 64 deep"), all;
    do all = either(p, all, parse_sequence(p, (Matches){{RULE_EMPTY}}, depth));
    while (take(p, "|"));
    if (!take(p, ")")) malformed(p, "an unclosed group");
    return all;
}

/* The whole texts round some matches, where other text may come before and after an end with no anchor. */
static Rule surround(Parser *p, Matches matches, bool open_before, bool open_after) {
    Rule any = rule_any_text(p->builder, 0, GRAMMAR_UNBOUNDED, p->spelling), ways[ANCHORINGS];
    for (int i = 0; i < ANCHORINGS; i++)
        ways[i] = GRAMMAR_SEQUENCE(p->builder, open_before && !(i & AT_START) ? any : RULE_EMPTY,
                                   matches.of[i], open_after && !(i & AT_END) ? any : RULE_EMPTY);
    return grammar_choice(p->builder, ways, ANCHORINGS);
}

/* One of the outermost alternatives. A look-ahead at the start of the text is one more condition on it. */
static Rule parse_alternative(Parser *p) {
    Conditions conditions = {.max = GRAMMAR_UNBOUNDED};
    bool anchored = take(p, "^") || take(p, "\\A") || p->whole;
    for (bool wanted; anchored && ((wanted = take(p, "(?=")) || take(p, "(?!"));)
        conditions_add(&conditions, surround(p, parse_group(p, 1), false, true), wanted);
    Matches matches = parse_sequence(p, (Matches){{RULE_EMPTY}}, 0);
    conditions_add(&conditions, surround(p, matches, !anchored, !p->whole), true);
    return rule_meeting(p->builder, &conditions, p->spelling);
}

Rule rule_regex(GrammarBuilder *builder, Str pattern, bool whole, Spelling spelling) {
    if (!builder_ok(builder)) return RULE_NOTHING;
    Parser p = {builder, pattern, 0, whole, spelling};
    Words alternatives = {0};
    do words_add(&alternatives, parse_alternative(&p));
    while (take(&p, "|"));
    if (peek(&p) >= 0) malformed(&p, "a bracket that closes no group");
    Rule rule = rule_choice_of(builder, &alternatives);
    if (builder_ok(builder)) return rule;
    error_add_context(&builder->error, "pattern \"%.*s\"", STR_ARG(pattern));
    return RULE_NOTHING;
}

Rule grammar_regex(GrammarBuilder *builder, Str pattern) {
    if (!builder_ok(builder)) return RULE_NOTHING;
    /* Each pattern has its own allowance, or a large lenient schema could fail the caller's next one. */
    uint64_t work = builder->work;
    builder->work = 0;
    Rule rule = rule_regex(builder, pattern, true, SPELLING_UTF8);
    builder->work += work;
    return rule;
}
