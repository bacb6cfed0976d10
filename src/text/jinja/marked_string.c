#include "text/jinja/marked_string.h"

#include <stdarg.h>
#include <stdio.h>

enum { MAX_STRING = 1 << 30, MIN_ROOM = 32 };

void string_copy_marks(Value s, char *marks) {
    if (s.object)
        memcpy(marks, s.text + s.object->room, s.size);
    else
        memset(marks, s.untrusted, s.size);
}

bool string_is_untrusted(Value s, size_t offset) {
    return s.object ? s.text[s.object->room + offset] : s.untrusted;
}

static void store(Vm *vm, Object *block, Value s) {
    vm_charge(vm, 1 + s.size / BYTES_PER_STEP);
    memcpy(block->bytes + block->position, s.text, s.size);
    string_copy_marks(s, block->bytes + block->room + block->position);
    block->position += s.size;
}

static void append_copy(Vm *vm, Value *s, Value more) {
    if (more.size == 0) return;
    size_t size = (size_t)s->size + more.size;
    if (size > MAX_STRING) vm_fail(vm, "a string is too long");
    Object *block = s->object;
    if (!block || s->text + s->size != block->bytes + block->position ||
        more.size > block->room - block->position) {
        size_t room = size + size / 2 + MIN_ROOM;
        block = heap_new(vm, 2 * room);
        block->room = room;
        store(vm, block, *s);
        s->object = block;
        s->text = block->bytes;
    }
    store(vm, block, more);
    s->size = (uint32_t)size;
}

void string_append(Vm *vm, Value *s, Value more) {
    if (s->size > 0) {
        append_copy(vm, s, more);
    } else {
        more.markup = s->markup;
        *s = more;
    }
}

void string_add(Vm *vm, Value *s, Str more, bool untrusted) {
    Value borrowed = value_string(more);
    borrowed.untrusted = untrusted;
    append_copy(vm, s, borrowed);
}

void string_printf(Vm *vm, Value *s, bool untrusted, const char *format, ...) {
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    int size = vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (size < 0 || (size_t)size >= sizeof text) vm_fail(vm, "a formatted number is too long");
    vm_charge(vm, size);
    string_add(vm, s, (Str){text, size}, untrusted);
}

void string_repeat(Vm *vm, Value *s, Value more, int64_t times) {
    if (more.size == 0) return;
    if (times > MAX_STRING / more.size) vm_fail(vm, "a string is too long");
    for (; times > 0; times--) string_append(vm, s, more);
}

static bool starts_character(char byte) {
    return (byte & 0xC0) != 0x80;
}

size_t string_length(Vm *vm, Value s) {
    vm_charge(vm, s.size / BYTES_PER_STEP);
    size_t length = 0;
    for (size_t i = 0; i < s.size; i++) length += starts_character(s.text[i]);
    return length;
}

bool string_offset(Vm *vm, Value s, int64_t index, size_t *offset) {
    size_t at = index < 0 ? s.size : 0, from = at;
    while (index > 0 && at < s.size) index -= ++at == s.size || starts_character(s.text[at]);
    while (index < 0 && at > 0) index += starts_character(s.text[--at]);
    vm_charge(vm, (MAX(at, from) - MIN(at, from)) / BYTES_PER_STEP);
    *offset = at;
    return index == 0;
}

size_t string_find(Vm *vm, Value s, Value needle, size_t from) {
    size_t at = needle.size ? str_find(text_of(s), text_of(needle), from) : from;
    vm_charge(vm, 1 + (MIN(at, s.size) - from + needle.size) / BYTES_PER_STEP);
    return at;
}

size_t string_find_last(Vm *vm, Value s, Value needle) {
    if (needle.size == 0) return s.size;
    if (needle.size > s.size) return STR_NOT_FOUND;
    for (size_t end = s.size - needle.size + 1; end > 0;) {
        const char *start = memrchr(s.text, needle.text[0], end);
        size_t at = start ? (size_t)(start - s.text) : 0;
        vm_charge(vm, 1 + (end - at + needle.size) / BYTES_PER_STEP);
        if (start && memcmp(start, needle.text, needle.size) == 0) return at;
        end = at;
    }
    return STR_NOT_FOUND;
}

static bool is_stripped(Vm *vm, int32_t c, Value characters) {
    char bytes[4];
    vm_charge(vm, 1);
    if (!is_given(characters)) return char_is_space(c);
    return string_find(vm, characters, value_string(char_encode(c, bytes)), 0) != STR_NOT_FOUND;
}

Value string_strip(Vm *vm, Value s, Value characters, Side sides) {
    if (is_given(characters)) value_as_string(vm, characters);
    size_t begin = 0, end = s.size;
    if (sides & SIDE_RIGHT)
        for (size_t at = end; at > 0 && is_stripped(vm, char_previous(text_of(s), &at), characters);)
            end = at;
    s = string_slice(s, 0, end);
    if (sides & SIDE_LEFT)
        for (size_t at = 0; at < end && is_stripped(vm, char_next(text_of(s), &at), characters);) begin = at;
    return string_slice(s, begin, end);
}

Value string_replace(Vm *vm, Value s, Value old, Value replacement, int64_t limit) {
    Value out = string_slice(s, 0, 0);
    size_t copied = 0;
    for (size_t from = 0, at; limit != 0 && (at = string_find(vm, s, old, from)) != STR_NOT_FOUND;) {
        string_append(vm, &out, string_slice(s, copied, at));
        string_append(vm, &out, replacement);
        from = copied = at + old.size;
        limit -= limit > 0;
        if (from == s.size) break;
        if (old.size == 0) char_next(text_of(s), &from); /* the empty string is found between characters */
    }
    string_append(vm, &out, string_slice(s, copied, s.size));
    return out;
}

Value string_split_lines(Vm *vm, Value s, bool keep_ends) {
    vm_charge(vm, s.size / 4);
    Value lines = list_new(vm, KIND_LIST);
    size_t begin = 0;
    for (size_t at = 0; at < s.size;) {
        size_t end = at;
        int32_t c = char_next(text_of(s), &at);
        if (!char_is_line_break(c)) continue;
        if (c == '\r' && at < s.size && s.text[at] == '\n') at++;
        list_push(vm, lines, string_slice(s, begin, keep_ends ? at : end));
        begin = at;
    }
    if (begin < s.size) list_push(vm, lines, string_slice(s, begin, s.size));
    return lines;
}

Value string_pad(Vm *vm, Value s, int64_t width, Value fill, Side sides) {
    if (string_length(vm, value_as_string(vm, fill)) != 1) vm_fail(vm, "the fill must be one character");
    int64_t length = (int64_t)string_length(vm, s);
    if (width <= length) return s;
    int64_t gap = width - length;
    /* An odd character goes left if the width is odd too. */
    int64_t left = sides == SIDE_BOTH ? gap / 2 + (gap & width & 1) : sides == SIDE_LEFT ? gap : 0;
    Value out = string_slice(s, 0, 0);
    string_repeat(vm, &out, fill, left);
    string_append(vm, &out, s);
    string_repeat(vm, &out, fill, gap - left);
    return out;
}

/* `previous` is -1 at the start. */
static Case case_after(int32_t previous, Casing casing) {
    switch (casing) {
    case CASING_UPPER: return CASE_UPPER;
    case CASING_CAPITALIZE: return previous < 0 ? CASE_TITLE : CASE_LOWER;
    case CASING_TITLE: return previous < 0 || !char_is_cased(previous) ? CASE_TITLE : CASE_LOWER;
    case CASING_WORDS: {
        bool opens = previous > 0 && previous < 0x80 && strchr("-({[<", previous);
        return previous < 0 || opens || char_is_space(previous) ? CASE_UPPER : CASE_LOWER;
    }
    default: return CASE_LOWER;
    }
}

Value string_change_case(Vm *vm, Value s, Casing casing) {
    enum { CAPITAL_SIGMA = 0x3A3 };
    Value out = string_slice(s, 0, 0);
    int32_t previous = -1;
    bool after_letter = false;
    for (size_t at = 0; at < s.size;) {
        bool untrusted = string_is_untrusted(s, at);
        int32_t c = char_next(text_of(s), &at);
        Case to = case_after(previous, casing);
        size_t next = at;
        bool final_sigma = c == CAPITAL_SIGMA && to == CASE_LOWER && after_letter &&
                           (at == s.size || !char_is_cased(char_next(text_of(s), &next)));
        char bytes[4];
        string_add(vm, &out, final_sigma ? STR("ς") : char_change_case(c, to, bytes), untrusted);
        previous = c;
        after_letter = to != CASE_UPPER && char_is_cased(c); /* the filter lowers the rest of a word alone */
    }
    return out;
}

bool string_has_case(Vm *vm, Value s, Case wanted) {
    vm_charge(vm, s.size);
    bool any = false;
    for (size_t at = 0; at < s.size;) {
        int32_t c = char_next(text_of(s), &at);
        if (wanted == CASE_LOWER ? char_is_upper(c) : char_is_lower(c)) return false;
        any |= char_is_cased(c);
    }
    return any;
}

void string_append_escaped(Vm *vm, Value *out, Value s, Escape *escape) {
    vm_charge(vm, s.size / 4);
    size_t copied = 0;
    for (size_t at = 0; at < s.size;) {
        size_t begin = at;
        char sequence[MAX_ESCAPE];
        int size = escape(char_next(text_of(s), &at), sequence);
        if (size == 0) continue;
        string_append(vm, out, string_slice(s, copied, begin));
        string_add(vm, out, (Str){sequence, size}, string_is_untrusted(s, begin));
        copied = at;
    }
    string_append(vm, out, string_slice(s, copied, s.size));
}

static int escape_html(int32_t c, char sequence[MAX_ESCAPE]) {
    if (c == '"' || c == '\'') return snprintf(sequence, MAX_ESCAPE, "&#%d;", c);
    const char *name = c == '&' ? "amp" : c == '<' ? "lt" : c == '>' ? "gt" : NULL;
    return name ? snprintf(sequence, MAX_ESCAPE, "&%s;", name) : 0;
}

Value string_to_markup(Vm *vm, Value value) {
    Value s = value_to_string(vm, value), out = EMPTY;
    if (s.markup) return s;
    string_append_escaped(vm, &out, s, escape_html);
    out.markup = true;
    return out;
}
