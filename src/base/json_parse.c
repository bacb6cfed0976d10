#include <locale.h>
#include <stdlib.h>

#include "base/json.h"
#include "base/utf8.h"

typedef struct Parser {
    Str text;
    size_t at;
    Arena *arena;
    Error *error;
    /* The children of every open container, innermost last. A container moves its own to the arena as it
     * closes, when it knows how many there are. */
    Buffer open;
    Buffer unescaped;
} Parser;

static bool reject(Parser *p, const char *problem) {
    size_t line = 1, column = 1;
    for (size_t i = 0; i < p->at; i++) {
        line += p->text.data[i] == '\n';
        column = p->text.data[i] == '\n' ? 1 : column + 1;
    }
    return fail(p->error, ERROR_INVALID_ARGUMENT, "invalid JSON at line %zu, column %zu: %s", line, column,
                p->at < p->text.size ? problem : "the text ends too early");
}

static int peek(const Parser *p) {
    return p->at < p->text.size ? (uint8_t)p->text.data[p->at] : -1;
}

static bool take(Parser *p, int c) {
    if (peek(p) != c) return false;
    p->at++;
    return true;
}

static bool take_word(Parser *p, Str word) {
    if (!str_starts(str_slice(p->text, p->at, p->text.size), word)) return false;
    p->at += word.size;
    return true;
}

static void skip_space(Parser *p) {
    while (take(p, ' ') || take(p, '\n') || take(p, '\r') || take(p, '\t')) continue;
}

static bool take_digits(Parser *p) {
    size_t start = p->at;
    while (peek(p) >= '0' && peek(p) <= '9') p->at++;
    return p->at > start;
}

/* The value of the \uXXXX at `at`, or -1. */
static int32_t escaped_unit(Str text, size_t at) {
    if (text.size - at < 6 || text.data[at] != '\\' || text.data[at + 1] != 'u') return -1;
    int32_t unit = 0;
    for (size_t i = at + 2; i < at + 6; i++) {
        int c = (uint8_t)text.data[i], letter = (c | 0x20) - 'a';
        if (c >= '0' && c <= '9')
            unit = unit * 16 + c - '0';
        else if (letter >= 0 && letter < 6)
            unit = unit * 16 + 10 + letter;
        else
            return -1;
    }
    return unit;
}

static bool parse_escape(Parser *p) {
    static const char names[] = "\"\\/bfnrt", bytes[] = "\"\\/\b\f\n\r\t";
    int32_t unit = escaped_unit(p->text, p->at);
    if (unit < 0) {
        p->at++;
        const char *name = peek(p) > 0 ? strchr(names, peek(p)) : NULL;
        if (!name) return reject(p, "a bad escape");
        buffer_add_byte(&p->unescaped, bytes[name - names]);
        p->at++;
        return true;
    }
    p->at += 6;
    int32_t next = escaped_unit(p->text, p->at);
    if (unit >> 10 == 0x36 && next >> 10 == 0x37) {
        unit = 0x10000 + ((unit & 0x3FF) << 10 | (next & 0x3FF));
        p->at += 6;
    } else if (unit >> 11 == 0x1B) {
        unit = UTF8_REPLACEMENT;
    }
    utf8_append(&p->unescaped, unit);
    return true;
}

static bool parse_string(Parser *p, Str *out) {
    if (!take(p, '"')) return reject(p, "expected a string");
    buffer_truncate(&p->unescaped, 0);
    for (;;) {
        size_t start = p->at;
        while (peek(p) >= ' ' && peek(p) != '"' && peek(p) != '\\') p->at++;
        buffer_add(&p->unescaped, str_slice(p->text, start, p->at));
        if (take(p, '"')) break;
        if (peek(p) != '\\') return reject(p, "a control character in a string");
        if (!parse_escape(p)) return false;
    }
    *out = (Str){arena_copy(p->arena, p->unescaped.data, p->unescaped.size), p->unescaped.size};
    return (out->data && !p->unescaped.failed) || fail_memory(p->error);
}

static bool integer_of(Str text, int64_t *value) {
    bool negative = text.data[0] == '-';
    *value = 0;
    for (size_t i = negative; i < text.size; i++) {
        int digit = text.data[i] - '0';
        if (digit < 0 || digit > 9 || __builtin_mul_overflow(*value, 10, value) ||
            __builtin_add_overflow(*value, negative ? -digit : digit, value))
            return false;
    }
    return true;
}

static bool parse_number(Parser *p, Json *out) {
    size_t start = p->at;
    take(p, '-');
    if (!take(p, '0') && !take_digits(p)) return reject(p, "expected a value");
    if (take(p, '.') && !take_digits(p)) return reject(p, "expected digits after the point");
    if (take(p, 'e') || take(p, 'E')) {
        if (!take(p, '+')) take(p, '-');
        if (!take_digits(p)) return reject(p, "expected an exponent");
    }
    Str text = str_slice(p->text, start, p->at);
    out->type = integer_of(text, &out->integer) ? JSON_INT : JSON_FLOAT;
    return out->type == JSON_INT || parse_double(text, &out->real) || fail_memory(p->error);
}

static bool parse_value(Parser *p, Json *out, int depth);

static bool parse_container(Parser *p, Json *out, int depth) {
    if (depth == JSON_MAX_DEPTH) return reject(p, "nested too deeply");
    bool object = p->text.data[p->at++] == '{';
    int closer = object ? '}' : ']';
    size_t first = p->open.size;
    skip_space(p);
    *out = (Json){.type = object ? JSON_OBJECT : JSON_ARRAY};
    for (; !take(p, closer); out->count++) {
        if (out->count && !take(p, ',')) return reject(p, object ? "expected , or }" : "expected , or ]");
        JsonMember member = {0};
        if (object) {
            skip_space(p);
            if (!parse_string(p, &member.key)) return false;
            skip_space(p);
            if (!take(p, ':')) return reject(p, "expected :");
        }
        if (!parse_value(p, &member.value, depth + 1)) return false;
        if (object)
            buffer_append(&p->open, &member, sizeof member);
        else
            buffer_append(&p->open, &member.value, sizeof member.value);
    }
    size_t bytes = p->open.size - first;
    void *children = p->open.failed ? NULL : arena_alloc(p->arena, bytes, 1);
    if (!children) return fail_memory(p->error);
    if (bytes) memcpy(children, p->open.data + first, bytes);
    buffer_truncate(&p->open, first);
    if (object)
        out->members = children;
    else
        out->items = children;
    return true;
}

static bool parse_value(Parser *p, Json *out, int depth) {
    skip_space(p);
    bool ok = true;
    if (peek(p) == '{' || peek(p) == '[') {
        ok = parse_container(p, out, depth);
    } else if (peek(p) == '"') {
        Str s = {0};
        ok = parse_string(p, &s);
        *out = (Json){.type = JSON_STRING, .count = s.size, .text = s.data};
    } else if (take_word(p, STR("null"))) {
        *out = (Json){.type = JSON_NULL};
    } else if (take_word(p, STR("true"))) {
        *out = (Json){.type = JSON_BOOL, .boolean = true};
    } else if (take_word(p, STR("false"))) {
        *out = (Json){.type = JSON_BOOL, .boolean = false};
    } else {
        ok = parse_number(p, out);
    }
    skip_space(p);
    return ok;
}

static bool parse_document(Parser *p, Json *root) {
    if (p->text.size > UINT32_MAX) return fail(p->error, ERROR_INVALID_ARGUMENT, "the JSON is over 4 GiB");
    p->at = utf8_valid_size(p->text);
    if (p->at < p->text.size) return reject(p, "not UTF-8");
    p->at = 0;
    if (!p->text.data) p->text = STR("");
    take_word(p, STR("\xEF\xBB\xBF"));
    return parse_value(p, root, 0) && (p->at == p->text.size || reject(p, "more text after the value"));
}

const Json *json_parse(Arena *arena, Str text, Error *error) {
    Parser p = {.text = text, .arena = arena, .error = error};
    Json *root = ARENA_NEW(arena, Json, 1);
    bool ok = root ? parse_document(&p, root) : fail_memory(error);
    buffer_free(&p.open);
    buffer_free(&p.unescaped);
    return ok ? root : NULL;
}

bool parse_double(Str text, double *value) {
    Buffer copy = {0};
    buffer_add(&copy, text);
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    bool ok = plain && !copy.failed && text.size > 0;
    if (ok) {
        char *end;
        *value = strtod_l(copy.data, &end, plain);
        ok = end == copy.data + copy.size;
    }
    if (plain) freelocale(plain);
    buffer_free(&copy);
    return ok;
}
