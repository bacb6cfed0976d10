/* Python's json.dumps. */
#include <math.h>
#include <stdio.h>

#include "text/jinja/marked_string.h"

typedef struct JsonOutput {
    Vm *vm;
    const JsonStyle *style;
    Value text;
    int64_t level;
} JsonOutput;

static void add_value(JsonOutput *out, Value value);

static int escape_json(int32_t c, char sequence[MAX_ESCAPE]) {
    static const char letters[] = {
        ['\b'] = 'b', ['\t'] = 't', ['\n'] = 'n', ['\f'] = 'f', ['\r'] = 'r', ['"'] = '"', ['\\'] = '\\'};
    if ((size_t)c >= sizeof letters || !letters[c])
        return c < ' ' ? snprintf(sequence, MAX_ESCAPE, "\\u%04x", (unsigned)c) : 0;
    sequence[0] = '\\';
    sequence[1] = letters[c];
    return 2;
}

static int escape_json_to_ascii(int32_t c, char sequence[MAX_ESCAPE]) {
    if (c < 0x7F) return escape_json(c, sequence);
    if (c < 0x10000) return snprintf(sequence, MAX_ESCAPE, "\\u%04x", (unsigned)c);
    unsigned bits = c - 0x10000;
    return snprintf(sequence, MAX_ESCAPE, "\\u%04x\\u%04x", 0xD800 | (bits >> 10 & 0x3FF),
                    0xDC00 | (bits & 0x3FF));
}

static void add(JsonOutput *out, Value text) {
    string_append(out->vm, &out->text, text);
}

static void add_string(JsonOutput *out, Value s) {
    add(out, LITERAL("\""));
    string_append_escaped(out->vm, &out->text, s, out->style->ascii ? escape_json_to_ascii : escape_json);
    add(out, LITERAL("\""));
}

static Value scalar_text(Vm *vm, Value value) {
    if (value.kind == KIND_NONE) return LITERAL("null");
    if (value.kind == KIND_BOOL) return value.integer ? LITERAL("true") : LITERAL("false");
    if (!is_number(value)) vm_fail_type(vm, "tojson", value);
    if (value.kind == KIND_INT || isfinite(value.real)) return value_repr(vm, value);
    return isnan(value.real) ? LITERAL("NaN") : value.real < 0 ? LITERAL("-Infinity") : LITERAL("Infinity");
}

static void break_line(JsonOutput *out) {
    if (out->style->indent.kind != KIND_STRING) return;
    add(out, LITERAL("\n"));
    string_repeat(out->vm, &out->text, out->style->indent, out->level);
}

static void add_member(JsonOutput *out, const Value pair[2]) {
    add_string(out, pair[0].kind == KIND_STRING ? pair[0] : scalar_text(out->vm, pair[0]));
    add(out, out->style->colon);
    add_value(out, pair[1]);
}

static void add_container(JsonOutput *out, Value container) {
    bool is_dict = container.kind == KIND_DICT;
    if (is_dict) container = dict_view(out->vm, container.object, KIND_ITEMS);
    if (is_dict && out->style->sort_keys) container = list_sorted(out->vm, container, container, false);
    const Object *list = container.object;
    add(out, is_dict ? LITERAL("{") : LITERAL("["));
    out->level++;
    for (size_t i = 0; i < list->count; i++) {
        if (i > 0) add(out, out->style->comma);
        break_line(out);
        if (is_dict)
            add_member(out, list->items[i].object->items);
        else
            add_value(out, list->items[i]);
    }
    out->level--;
    if (list->count > 0) break_line(out);
    add(out, is_dict ? LITERAL("}") : LITERAL("]"));
}

static void add_value(JsonOutput *out, Value value) {
    vm_descend(out->vm);
    if (value.kind == KIND_STRING)
        add_string(out, value);
    else if (value.kind == KIND_LIST || value.kind == KIND_TUPLE || value.kind == KIND_DICT)
        add_container(out, value);
    else
        add(out, scalar_text(out->vm, value));
    vm_ascend(out->vm);
}

Value value_to_json(Vm *vm, Value value, const JsonStyle *style) {
    JsonOutput out = {vm, style, EMPTY};
    add_value(&out, value);
    return out.text;
}
