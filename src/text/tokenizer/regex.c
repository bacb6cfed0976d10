/* Regex on PCRE2. Patterns are first respelled wherever the two dialects disagree. */
#include "text/tokenizer/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/size.h"

#define WORD_MEMBERS "\\p{Alphabetic}\\p{M}\\p{Nd}\\p{Pc}"
/* Outside a class, Oniguruma also takes Latin-1's superscripts and fractions. */
#define LONE_WORD_MEMBERS WORD_MEMBERS "²³¹¼½¾"
#define WORD "[" LONE_WORD_MEMBERS "]"

/* A search may backtrack this much, which any linear pattern stays below and a runaway one soon reaches. */
enum { STEPS_AT_LEAST = 10 * 1000 * 1000, STEPS_PER_BYTE = 64 };

struct Regex {
    pcre2_code *code;
    bool jit;
};

struct RegexScratch {
    pcre2_match_data *data;
    pcre2_match_context *context;
};

static void *allocate(size_t size, void *unused) {
    (void)unused;
    return mem_alloc(1, size);
}

static void release(void *block, void *unused) {
    (void)unused;
    mem_free(block);
}

static pcre2_code *compile(Str pattern, uint32_t options, int *status) {
    *status = PCRE2_ERROR_HEAP_FAILED;
    pcre2_general_context *memory = pcre2_general_context_create(allocate, release, NULL);
    pcre2_compile_context *context = memory ? pcre2_compile_context_create(memory) : NULL;
    pcre2_code *code = NULL;
    if (context) {
        size_t offset;
        pcre2_set_newline(context, PCRE2_NEWLINE_LF);
        code = pcre2_compile((PCRE2_SPTR)pattern.data, pattern.size, options | PCRE2_UTF, status, &offset,
                             context);
    }
    pcre2_compile_context_free(context);
    pcre2_general_context_free(memory);
    return code;
}

/* What Unicode 15 and 16 added to each category, in hexadecimal. Oniguruma knows these; PCRE2 10.42 does not.
 */
static const struct {
    const char *category, *ranges;
} recent[] = {
    {"Lu", "1C89 A7CB-A7CC A7DA A7DC 10D50-10D65 "},
    {"Ll", "1C8A A7CD A7DB 10D70-10D85 1DF25-1DF2A "},
    {"Lm", "10D4E 10D6F 16D40-16D42 16D6B-16D6C 1E030-1E06D 1E4EB "},
    {"Lo", "105C0-105F3 10D4A-10D4D 10D4F 10EC2-10EC4 1123F-11240 11380-11389 1138B 1138E 11390-113B5 "
           "113B7 113D1 113D3 11BC0-11BE0 11F02 11F04-11F10 11F12-11F33 1342F 13441-13446 13460-143FA "
           "16100-1611D 16D43-16D6A 18CFF 1B132 1B155 1E4D0-1E4EA 1E5D0-1E5ED 1E5F0 2B739 2EBF0-2EE5D "
           "31350-323AF "},
    {"M", "897 CF3 ECE 10D69-10D6D 10EFC-10EFF 11241 113B8-113C0 113C2 113C5 113C7-113CA 113CC-113D0 "
          "113D2 113E1-113E2 11F00-11F01 11F03 11F34-11F3A 11F3E-11F42 11F5A 13440 13447-13455 "
          "1611E-1612F 1E08F 1E4EC-1E4EF 1E5EE-1E5EF "},
    {"Nd", "10D40-10D49 116D0-116E3 11BF0-11BF9 11F50-11F59 16130-16139 16D70-16D79 1CCF0-1CCF9 "
           "1E4F0-1E4F9 1E5F1-1E5FA "},
    {"No", "1D2C0-1D2D3 "},
    {"P", "1B4E-1B4F 1B7F 10D6E 113D4-113D5 113D7-113D8 11B00-11B09 11BE1 11F43-11F4F 16D6D-16D6F 1E5FF "},
    {"S", "2427-2429 2FFC-2FFF 31E4-31E5 31EF 10D8E-10D8F 1CC00-1CCEF 1CD00-1CEB3 1F6DC 1F774-1F776 "
          "1F77B-1F77F 1F7D9 1F8B2-1F8BB 1F8C0-1F8C1 1FA75-1FA77 1FA87-1FA89 1FA8F 1FAAD-1FAAF "
          "1FABB-1FABF 1FAC6 1FACE-1FACF 1FADA-1FADC 1FADF 1FAE8-1FAE9 1FAF7-1FAF8 1FBCB-1FBEF "},
};

static void add_category(Str name, bool in_class, Buffer *out) {
    buffer_printf(out, "%s\\p{%.*s}", in_class ? "" : "[", STR_ARG(name));
    for (size_t i = 0; i < COUNT_OF(recent); i++) {
        if (!str_starts(str_from(recent[i].category), name)) continue;
        for (const char *at = recent[i].ranges; *at; at++) {
            int size = (int)strcspn(at, "- ");
            buffer_printf(out, "\\x{%.*s}%s", size, at, at[size] == '-' ? "-" : "");
            at += size;
        }
    }
    if (!in_class) buffer_add_byte(out, ']');
}

/* `escape` is \p{Name} or \P{Name}. */
static void respell_property(Str escape, bool in_class, Buffer *out) {
    Str name = str_slice(escape, 3, escape.size - 1);
    if (escape.data[1] == 'p' && name.size <= 2) {
        add_category(name, in_class, out);
        return;
    }
    /* To PCRE2, a bare script name also covers the punctuation that the script shares with others. */
    size_t start = out->size;
    buffer_printf(out, "%.3ssc=%.*s}", escape.data, STR_ARG(name));
    int status = 0;
    pcre2_code *script = compile(str_slice(buffer_str(out), start, out->size), 0, &status);
    if (status == PCRE2_ERROR_HEAP_FAILED) out->failed = true;
    if (!script) {
        buffer_truncate(out, start);
        buffer_add(out, escape);
    }
    pcre2_code_free(script);
}

/* Like the next function, returns how much of `rest` it has respelled, or 0 if there is no equivalent. */
static size_t respell_escape(Str rest, bool in_class, Buffer *out) {
    if (rest.size < 2) return 0;
    const char *other = NULL;
    switch (rest.data[1]) {
    case 's': other = "\\p{White_Space}"; break; /* PCRE2's \s includes U+180E */
    case 'S': other = "\\P{White_Space}"; break;
    case 'v': other = "\\x0B"; break;
    case 'w': other = in_class ? WORD_MEMBERS : WORD; break;
    case 'W': other = in_class ? NULL : "[^" LONE_WORD_MEMBERS "]"; break;
    case 'b': other = in_class ? "\\x08" : "(?:(?<=" WORD ")(?!" WORD ")|(?<!" WORD ")(?=" WORD "))"; break;
    case 'd': add_category(STR("Nd"), in_class, out); return 2;
    case 'u':
        if (rest.size < 6) return 0;
        buffer_printf(out, "\\x{%.4s}", rest.data + 2);
        return 6;
    case 'p':
    case 'P': {
        size_t close = str_find(rest, STR("}"), 0);
        if (close == STR_NOT_FOUND || rest.data[2] != '{') return 0;
        respell_property(str_slice(rest, 0, close + 1), in_class, out);
        return close + 1;
    }
    default:
        if (strchr("BCEHKQVhyY", rest.data[1])) return 0;
        buffer_append(out, rest.data, 2);
        return 2;
    }
    buffer_add(out, str_from(other));
    return other ? 2 : 0;
}

/* `depth` counts open character classes. Oniguruma nests them; a plain inner class just adds its members. */
static size_t respell_next(Str rest, size_t *depth, Buffer *out) {
    char c = rest.data[0];
    if (c == '\\') return respell_escape(rest, *depth > 0, out);
    if (*depth > 0) {
        if (str_starts(rest, STR("&&")) || str_starts(rest, STR("[^")) || str_starts(rest, STR("[:")))
            return 0;
        if (c == '[') ++*depth;
        if (c == '[' || (c == ']' && --*depth > 0)) return 1;
    } else if (c == '[') {
        *depth = 1;
    } else if (c == '{') {
        /* To Oniguruma, {1,3}+ repeats the repetition; to PCRE2 it is possessive. */
        size_t close = str_find(rest, STR("}"), 0);
        if (close != STR_NOT_FOUND && strspn(rest.data + 1, "0123456789,") == close - 1 &&
            rest.data[close + 1] == '+')
            return 0;
        buffer_add(out, rest.data[1] == ',' ? STR("{0") : STR("{"));
        return 1;
    } else if (str_starts(rest, STR("(?m"))) {
        buffer_add(out, STR("(?s"));
        return 3;
    }
    buffer_add_byte(out, c);
    return 1;
}

/* `pattern` is NUL-terminated. */
static bool respell(Str pattern, Buffer *out, Error *error) {
    size_t depth = 0;
    for (size_t at = 0; at < pattern.size;) {
        Str rest = str_slice(pattern, at, pattern.size);
        size_t size = respell_next(rest, &depth, out);
        if (size == 0)
            return fail(error, ERROR_UNSUPPORTED, "unsupported regular expression syntax at \"%.*s\"",
                        STR_ARG(rest));
        at += size;
    }
    return true;
}

static bool build(Regex *regex, const Buffer *pattern, bool literal, Error *error) {
    if (pattern->failed) return fail_memory(error);
    int status = 0;
    regex->code =
        compile(buffer_str(pattern), literal ? PCRE2_LITERAL : PCRE2_UCP | PCRE2_MULTILINE, &status);
    if (!regex->code) {
        if (status == PCRE2_ERROR_HEAP_FAILED) return fail_memory(error);
        PCRE2_UCHAR reason[128];
        pcre2_get_error_message(status, reason, sizeof reason);
        return fail(error, ERROR_BAD_MODEL, "bad regular expression: %s", (const char *)reason);
    }
    /* Where executable memory is forbidden, the interpreter does the work. */
    regex->jit = pcre2_jit_compile(regex->code, PCRE2_JIT_COMPLETE) == 0;
    return true;
}

/* The original scans the rest of a number for each group. This does so for the first, and goes on from there.
 */
#define LINEAR_THOUSANDS "\\G(?<=\\d)\\d{3}|(?<!\\d)\\d{1,3}(?=(?:\\d{3})*+\\b)"

Regex *regex_compile(Str pattern, bool literal, Error *error) {
    if (!literal && str_is(pattern, THOUSANDS_PATTERN)) pattern = STR(LINEAR_THOUSANDS);
    Buffer original = {0}, respelled = {0};
    buffer_add(&original, pattern);
    Regex *regex = mem_alloc(1, sizeof *regex);
    bool ok = (regex && !original.failed) || fail_memory(error);
    ok = ok && (literal || respell(buffer_str(&original), &respelled, error));
    ok = ok && build(regex, literal ? &original : &respelled, literal, error);
    buffer_free(&original);
    buffer_free(&respelled);
    if (ok) return regex;
    regex_free(regex);
    return NULL;
}

void regex_free(Regex *regex) {
    if (regex) pcre2_code_free(regex->code);
    mem_free(regex);
}

RegexScratch *regex_scratch_new(void) {
    RegexScratch *scratch = mem_alloc(1, sizeof *scratch);
    pcre2_general_context *memory = pcre2_general_context_create(allocate, release, NULL);
    if (scratch && memory) {
        scratch->data = pcre2_match_data_create(1, memory);
        scratch->context = pcre2_match_context_create(memory);
    }
    pcre2_general_context_free(memory);
    if (scratch && scratch->data && scratch->context) return scratch;
    regex_scratch_free(scratch);
    return NULL;
}

void regex_scratch_free(RegexScratch *scratch) {
    if (!scratch) return;
    pcre2_match_data_free(scratch->data);
    pcre2_match_context_free(scratch->context);
    mem_free(scratch);
}

bool regex_find(const Regex *regex, RegexScratch *scratch, Str text, size_t from, Span *match, Error *error) {
    PCRE2_SPTR subject = (PCRE2_SPTR)text.data;
    uint64_t steps = STEPS_AT_LEAST + (uint64_t)text.size * STEPS_PER_BYTE;
    pcre2_set_match_limit(scratch->context, (uint32_t)MIN(steps, UINT32_MAX));

    int status = PCRE2_ERROR_JIT_STACKLIMIT;
    if (regex->jit)
        status = pcre2_jit_match(regex->code, subject, text.size, from, 0, scratch->data, scratch->context);
    /* A repeated group takes stack for every repetition. The interpreter keeps those frames on the heap. */
    if (status == PCRE2_ERROR_JIT_STACKLIMIT)
        status = pcre2_match(regex->code, subject, text.size, from, PCRE2_NO_JIT | PCRE2_NO_UTF_CHECK,
                             scratch->data, scratch->context);

    if (status == PCRE2_ERROR_NOMATCH) {
        *match = (Span){STR_NOT_FOUND, STR_NOT_FOUND};
        return true;
    }
    if (status == PCRE2_ERROR_NOMEMORY) return fail_memory(error);
    if (status < 0)
        return fail(error, ERROR_BAD_MODEL, "the tokenizer's regular expression takes too long on this text");
    const size_t *offsets = pcre2_get_ovector_pointer(scratch->data);
    *match = (Span){offsets[0], offsets[1]};
    return true;
}
