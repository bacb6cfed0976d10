#include "text/reply/json_scan.h"

#include "base/size.h"

static bool is_one_of(char c, const char *set) {
    return c && strchr(set, c);
}

static bool skip_one_of(Str text, size_t *at, const char *set) {
    bool found = *at < text.size && is_one_of(text.data[*at], set);
    *at += found;
    return found;
}

static bool skip_digits(Str text, size_t *at) {
    size_t start = *at;
    while (skip_one_of(text, at, "0123456789")) continue;
    return *at > start;
}

static bool is_number(Str text) {
    size_t at = 0;
    skip_one_of(text, &at, "-");
    if (!skip_one_of(text, &at, "0") && !skip_digits(text, &at)) return false;
    if (skip_one_of(text, &at, ".") && !skip_digits(text, &at)) return false;
    if (skip_one_of(text, &at, "eE")) {
        skip_one_of(text, &at, "+-");
        if (!skip_digits(text, &at)) return false;
    }
    return at == text.size;
}

static bool is_word_byte(char c) {
    return (c >= '0' && c <= '9') || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || is_one_of(c, "+-.");
}

static void pass_on(JsonScan *s, Buffer *out) {
    buffer_add(out, buffer_str(&s->pending));
    buffer_truncate(&s->pending, 0);
}

static ScanState end_value(JsonScan *s, Buffer *out) {
    pass_on(s, out);
    return s->depth ? SCAN_AFTER_VALUE : SCAN_DONE;
}

static ScanState end_word(JsonScan *s, Buffer *out) {
    static const char *const words[][2] = {{"true", "True"}, {"false", "False"}, {"null", "None"}};
    Str word = str_slice(buffer_str(&s->pending), s->mark, s->pending.size);
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (!str_is(word, words[i][0]) && !str_is(word, words[i][1])) continue;
        memcpy(s->pending.data + s->mark, words[i][0], word.size);
        return end_value(s, out);
    }
    return is_number(word) ? end_value(s, out) : SCAN_BAD;
}

static ScanState read_string(JsonScan *s, char c, Buffer *out) {
    static const char controls[] = "\n\r\t", names[] = "nrt";
    s->mark = s->pending.size;
    if (is_one_of(c, controls))
        buffer_printf(&s->pending, "\\%c", names[strchr(controls, c) - controls]);
    else if ((uint8_t)c < ' ')
        buffer_printf(&s->pending, "\\u%04x", (unsigned)c);
    else
        buffer_add_byte(&s->pending, c);
    if (c == '\\') return SCAN_ESCAPE;
    if (c == '"') return s->in_key ? SCAN_COLON : end_value(s, out);
    if (!s->in_key) pass_on(s, out);
    return SCAN_STRING;
}

static ScanState read_escape(JsonScan *s, char c, Buffer *out) {
    size_t size = s->pending.size - s->mark;
    if (!is_one_of(c, size == 1 ? "\"\\/bfnrtu" : "0123456789abcdefABCDEF")) {
        /* The backslash was meant as one. */
        if (!buffer_extend(&s->pending, 1)) return SCAN_BAD;
        memmove(s->pending.data + s->mark + 1, s->pending.data + s->mark, size);
        return read_string(s, c, out);
    }
    buffer_add_byte(&s->pending, c);
    if (size == 1 ? c == 'u' : size < 5) return SCAN_ESCAPE;
    if (!s->in_key) pass_on(s, out);
    return SCAN_STRING;
}

/* Whether the innermost container may close here: not between a key and its value. */
static bool may_close(const JsonScan *s, char c) {
    return s->depth && c == s->closers[s->depth - 1] &&
           (s->state == SCAN_AFTER_VALUE || s->state == (c == '}' ? SCAN_KEY : SCAN_VALUE));
}

static ScanState state_after(const JsonScan *s, char c) {
    if (is_one_of(c, " \t\r\n")) return s->state;
    if (s->state == SCAN_KEY) return c == '"' ? SCAN_STRING : SCAN_BAD;
    if (s->state == SCAN_COLON) return c == ':' ? SCAN_VALUE : SCAN_BAD;
    if (s->state == SCAN_AFTER_VALUE)
        return c != ',' ? SCAN_BAD : s->closers[s->depth - 1] == '}' ? SCAN_KEY : SCAN_VALUE;
    if (c == '{' || c == '[') return s->depth == SCAN_MAX_DEPTH ? SCAN_BAD : c == '{' ? SCAN_KEY : SCAN_VALUE;
    return c == '"' ? SCAN_STRING : is_word_byte(c) ? SCAN_WORD : SCAN_BAD;
}

static ScanState read_structure(JsonScan *s, char c, Buffer *out) {
    if (may_close(s, c)) {
        if (str_trim(buffer_str(&s->pending)).size) buffer_truncate(&s->pending, 0);
        buffer_add_byte(&s->pending, c);
        s->depth--;
        return end_value(s, out);
    }
    ScanState next = state_after(s, c);
    if (next == SCAN_BAD) return next;
    s->in_key = s->state == SCAN_KEY;
    s->mark = s->pending.size;
    buffer_add_byte(&s->pending, c);
    if (c == '{' || c == '[') s->closers[s->depth++] = c == '{' ? '}' : ']';
    if (!s->in_key && is_one_of(c, "{[\"")) pass_on(s, out);
    return next;
}

void json_scan_restart(JsonScan *s) {
    buffer_truncate(&s->pending, 0);
    *s = (JsonScan){.pending = s->pending};
}

size_t json_scan(JsonScan *s, Str text, Buffer *out) {
    size_t at = 0;
    while (at < text.size && s->state < SCAN_DONE) {
        char c = text.data[at];
        if (s->state == SCAN_WORD && !is_word_byte(c)) {
            s->state = end_word(s, out);
            continue;
        }
        switch (s->state) {
        case SCAN_WORD: buffer_add_byte(&s->pending, c); break;
        case SCAN_STRING: s->state = read_string(s, c, out); break;
        case SCAN_ESCAPE: s->state = read_escape(s, c, out); break;
        default: s->state = read_structure(s, c, out); break;
        }
        at += s->state != SCAN_BAD;
    }
    return at;
}

bool json_scan_close(JsonScan *s, Buffer *out) {
    if (s->state == SCAN_WORD) s->state = end_word(s, out);
    if ((s->state == SCAN_STRING || s->state == SCAN_ESCAPE) && !s->in_key) buffer_add_byte(out, '"');
    while (s->depth) buffer_add_byte(out, s->closers[--s->depth]);
    return s->state == SCAN_DONE;
}
