/* Python's str and repr. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "text/jinja/interpreter.h"
#include "text/jinja/marked_string.h"

static void add_repr(Vm *vm, Value *out, Value value);

static int escape_in_double_quotes(int32_t c, char sequence[MAX_ESCAPE]) {
    int letter = c == '\\' ? c : c == '\n' ? 'n' : c == '\r' ? 'r' : c == '\t' ? 't' : 0;
    if (letter) return snprintf(sequence, MAX_ESCAPE, "\\%c", letter);
    if (char_is_printable(c)) return 0;
    return snprintf(sequence, MAX_ESCAPE,
                    c < 0x100     ? "\\x%02x"
                    : c < 0x10000 ? "\\u%04x"
                                  : "\\U%08x",
                    (unsigned)c);
}

static int escape_in_single_quotes(int32_t c, char sequence[MAX_ESCAPE]) {
    return c == '\'' ? snprintf(sequence, MAX_ESCAPE, "\\'") : escape_in_double_quotes(c, sequence);
}

static void add_string(Vm *vm, Value *out, Value s) {
    bool single = !memchr(s.text, '\'', s.size) || memchr(s.text, '"', s.size);
    Value quote = single ? LITERAL("'") : LITERAL("\"");
    if (s.markup) string_append(vm, out, LITERAL("Markup("));
    string_append(vm, out, quote);
    string_append_escaped(vm, out, s, single ? escape_in_single_quotes : escape_in_double_quotes);
    string_append(vm, out, quote);
    if (s.markup) string_append(vm, out, LITERAL(")"));
}

static void add_float(Vm *vm, Value *out, double real) {
    if (!isfinite(real)) {
        string_append(vm, out, isnan(real) ? LITERAL("nan") : real < 0 ? LITERAL("-inf") : LITERAL("inf"));
        return;
    }
    vm_charge(vm, 100); /* the search for the shortest digits */
    buffer_truncate(&vm->scratch, 0);
    json_write_number(&vm->scratch, real);
    if (vm->scratch.failed) vm_fail_memory(vm);
    string_add(vm, out, buffer_str(&vm->scratch), false);
}

static void add_container(Vm *vm, Value *out, Value container) {
    static const char *const brackets[][2] = {[KIND_LIST] = {"[", "]"},
                                              [KIND_TUPLE] = {"(", ")"},
                                              [KIND_KEYS] = {"dict_keys([", "])"},
                                              [KIND_VALUES] = {"dict_values([", "])"},
                                              [KIND_ITEMS] = {"dict_items([", "])"},
                                              [KIND_DICT] = {"{", "}"},
                                              [KIND_NAMESPACE] = {"<Namespace {", "}>"}};
    const Object *object = container.object;
    string_add(vm, out, str_from(brackets[container.kind][0]), false);
    for (size_t i = 0; i < object->count; i++) {
        if (i > 0) string_append(vm, out, !is_array(container) && i % 2 ? LITERAL(": ") : LITERAL(", "));
        add_repr(vm, out, object->items[i]);
    }
    if (container.kind == KIND_TUPLE && object->count == 1) string_append(vm, out, LITERAL(","));
    string_add(vm, out, str_from(brackets[container.kind][1]), false);
}

static void add_range(Vm *vm, Value *out, const int64_t bounds[3]) {
    string_printf(vm, out, false, "range(%" PRId64 ", %" PRId64, bounds[0], bounds[1]);
    if (bounds[2] != 1) string_printf(vm, out, false, ", %" PRId64, bounds[2]);
    string_append(vm, out, LITERAL(")"));
}

static void add_repr(Vm *vm, Value *out, Value value) {
    vm_descend(vm);
    switch (value.kind) {
    case KIND_UNDEFINED: string_append(vm, out, LITERAL("Undefined")); break;
    case KIND_ABSENT:
    case KIND_NONE: string_append(vm, out, LITERAL("None")); break;
    case KIND_BOOL: string_append(vm, out, value.integer ? LITERAL("True") : LITERAL("False")); break;
    case KIND_INT: string_printf(vm, out, false, "%" PRId64, value.integer); break;
    case KIND_FLOAT: add_float(vm, out, value.real); break;
    case KIND_STRING: add_string(vm, out, value); break;
    case KIND_RANGE: add_range(vm, out, value.object->bounds); break;
    case KIND_LOOP: {
        size_t length = loop_length(vm, value.object);
        string_printf(vm, out, false, "<LoopContext %zu/%zu>", value.object->position + 1, length);
        break;
    }
    case KIND_MACRO:
        string_printf(vm, out, false, "<Macro '%.*s'>", STR_ARG(text_of(value.object->node->value)));
        break;
    /* Python shows the address of these, so there is no text to match. */
    case KIND_ITERATOR:
    case KIND_CYCLER:
    case KIND_FUNCTION: string_printf(vm, out, false, "<%s object>", value_type_name(value)); break;
    default: add_container(vm, out, value);
    }
    vm_ascend(vm);
}

Value value_repr(Vm *vm, Value value) {
    Value out = EMPTY;
    add_repr(vm, &out, value);
    return out;
}

Value value_to_string(Vm *vm, Value value) {
    if (value.kind == KIND_STRING) return value;
    return value.kind == KIND_UNDEFINED ? EMPTY : value_repr(vm, value);
}
