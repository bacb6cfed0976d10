#include "text/reply/arguments.h"

#include "base/size.h"
#include "base/utf8.h"

/* A value whose type is in doubt is held up to this size, and streams from there. */
enum { LONGEST_HELD = 256, LONGEST_NULL = 16 };

enum { ANY_STRINGS = ADMITS_STRING | ADMITS_SOME_STRINGS };

static void write_key(Arguments *a) {
    if (a->members++) buffer_add(&a->json, STR(", "));
    json_write_string(&a->json, buffer_str(&a->key));
    buffer_add(&a->json, STR(": "));
}

static void write_characters(Arguments *a, Str text) {
    buffer_truncate(&a->scratch, 0);
    json_write_string(&a->scratch, text);
    if (!a->scratch.failed) buffer_append(&a->json, a->scratch.data + 1, a->scratch.size - 2);
}

static void start_string(Arguments *a) {
    a->form = AS_STRING;
    write_key(a);
    buffer_add_byte(&a->json, '"');
    write_characters(a, buffer_str(&a->bare));
}

/* Whether text that is JSON and starts with `first` is taken as that, rather than as a string. */
static bool reads_as_json(unsigned types, char first) {
    unsigned type = first == '{'            ? ADMITS_OBJECT
                    : first == '['          ? ADMITS_ARRAY
                    : strchr("nN", first)   ? ADMITS_NULL
                    : strchr("tTfF", first) ? ADMITS_BOOLEAN
                                            : ADMITS_NUMBER;
    if (first == '"') return false;
    if (types & ADMITS_STRING) return type & types & (ADMITS_OBJECT | ADMITS_ARRAY | ADMITS_NULL);
    return type & types || !(types & ADMITS_SOME_STRINGS);
}

/* Returns whether the value can still be JSON. */
static bool scan(Arguments *a, Str text, Buffer *out) {
    size_t used = json_scan(&a->scan, text, out);
    return a->scan.state != SCAN_BAD && str_trim(str_slice(text, used, text.size)).size == 0;
}

/* Reads what is held as JSON, into `scratch`. */
static bool scan_held(Arguments *a, Str held) {
    json_scan_restart(&a->scan);
    buffer_truncate(&a->scratch, 0);
    return held.size && reads_as_json(a->types, held.data[0]) && scan(a, held, &a->scratch);
}

static void write_scanned(Arguments *a) {
    write_key(a);
    buffer_add(&a->json, buffer_str(&a->scratch));
}

/* What has streamed cannot be taken back. So it is closed, and the key comes again with the whole text as a
 * string: readers of JSON keep the last of two. */
static void replace_container(Arguments *a) {
    json_scan_close(&a->scan, &a->json);
    start_string(a);
}

static void decide_early(Arguments *a, size_t size_before) {
    bool is_long = a->bare.size > LONGEST_HELD;
    if (!is_long && (size_before > LONGEST_NULL || a->bare.size <= LONGEST_NULL)) return;
    Str bare = buffer_str(&a->bare), trimmed = str_trim(bare);
    bool container = trimmed.size && (trimmed.data[0] == '{' || trimmed.data[0] == '[');
    if (!is_long && (container || !(a->types & ADMITS_STRING))) return;
    if (container && scan_held(a, str_slice(bare, (size_t)(trimmed.data - bare.data), bare.size))) {
        a->form = AS_CONTAINER;
        write_scanned(a);
    } else {
        start_string(a);
    }
}

void arguments_open(Arguments *a) {
    a->members = 0;
    buffer_add_byte(&a->json, '{');
}

void arguments_close(Arguments *a) {
    buffer_add_byte(&a->json, '}');
}

void argument_begin(Arguments *a, Str key, unsigned types) {
    buffer_truncate(&a->key, 0);
    buffer_add(&a->key, key);
    buffer_truncate(&a->bare, 0);
    a->types = types;
    a->form = AS_UNDECIDED;
    if (!(types & ~ANY_STRINGS)) start_string(a);
}

/* A character at a time, so that each decision falls in the same place however the text is split. */
void argument_add(Arguments *a, Str text) {
    size_t at = 0;
    while (at < text.size && a->form != AS_STRING) {
        size_t start = at, size_before = a->bare.size;
        utf8_next(text, &at);
        Str character = str_slice(text, start, at);
        buffer_add(&a->bare, character);
        if (a->form == AS_UNDECIDED)
            decide_early(a, size_before);
        else if (!scan(a, character, &a->json))
            replace_container(a);
    }
    if (at < text.size) write_characters(a, str_slice(text, at, text.size));
}

void argument_end(Arguments *a) {
    if (a->form == AS_CONTAINER && a->scan.state != SCAN_DONE) replace_container(a);
    if (a->form == AS_UNDECIDED) {
        Str held = str_trim(buffer_str(&a->bare));
        if (scan_held(a, held) && json_scan_close(&a->scan, &a->scratch))
            write_scanned(a);
        else if (held.size || a->types & ANY_STRINGS)
            start_string(a);
    }
    if (a->form == AS_STRING) buffer_add_byte(&a->json, '"');
}

void argument_abandon(Arguments *a) {
    if (a->form == AS_UNDECIDED) start_string(a);
}

bool arguments_failed(const Arguments *a) {
    return a->json.failed || a->key.failed || a->bare.failed || a->scratch.failed || a->scan.pending.failed;
}

void arguments_free(Arguments *a) {
    Buffer *buffers[] = {&a->json, &a->key, &a->bare, &a->scratch, &a->scan.pending};
    for (size_t i = 0; i < COUNT_OF(buffers); i++) buffer_free(buffers[i]);
}
