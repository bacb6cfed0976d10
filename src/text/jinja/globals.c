/* The functions that every template can call: Jinja's own, and the two that transformers adds. */
#include <stdio.h>
#include <time.h>

#include "text/jinja/builtins.h"
#include "text/jinja/marked_string.h"

static Value range(const Call *call) {
    Vm *vm = call->vm;
    int64_t first = value_as_int(vm, call->args[0]);
    if (call->args[1].kind == KIND_ABSENT) return range_new(vm, 0, first, 1);
    int64_t stop = value_as_int(vm, call->args[1]);
    return range_new(vm, first, stop, value_as_int(vm, value_or(call->args[2], value_int(1))));
}

static void add_pairs(Vm *vm, Object *dict, const Object *pairs) {
    for (size_t i = 0; pairs && i < pairs->count; i += 2)
        dict_set(vm, dict, pairs->items[i], pairs->items[i + 1]);
}

static Value dict(const Call *call) {
    Vm *vm = call->vm;
    if (call->rest.count > 1) vm_fail(vm, "dict and namespace take at most one positional argument");
    Value made = list_new(vm, (Kind)call->variant);
    if (call->rest.count == 1) {
        Value source = call->rest.positional[0];
        if (source.kind == KIND_UNDEFINED) vm_fail_type(vm, "dict", source);
        Value pairs =
            value_iterate(vm, source.kind == KIND_DICT ? dict_view(vm, source.object, KIND_ITEMS) : source);
        for (Value item; iterator_next(vm, pairs, &item);) {
            const Object *pair = value_to_list(vm, item).object;
            if (pair->count != 2) vm_fail(vm, "a dict is made of pairs");
            add_pairs(vm, made.object, pair);
        }
    }
    add_pairs(vm, made.object, call->rest.keywords);
    return made;
}

static Value cycler(const Call *call) {
    if (call->rest.count == 0) vm_fail(call->vm, "cycler needs more arguments");
    return list_of(call->vm, KIND_CYCLER, call->rest.positional, call->rest.count);
}

static Value cycler_next(const Call *call) {
    Object *state = call->self.object;
    Value item = state->items[state->position];
    state->position = (state->position + 1) % state->count;
    return item;
}

static Value cycler_reset(const Call *call) {
    call->self.object->position = 0;
    return NONE;
}

const Builtin cycler_methods[] = {{"next", cycler_next, ""}, {"reset", cycler_reset, ""}, {0}};

static Value joiner_next(const Call *call) {
    Object *state = call->self.object;
    return state->position++ ? state->items[0] : EMPTY;
}

static Value joiner(const Call *call) {
    static const Builtin next = {"joiner", joiner_next, ""};
    Value separator = value_or(call->args[0], LITERAL(", "));
    return function_new(call->vm, &next, list_of(call->vm, KIND_LIST, &separator, 1));
}

static Value raise_exception(const Call *call) {
    Vm *vm = call->vm;
    Value message = value_to_string(vm, call->args[0]);
    size_t size = MIN(message.size, sizeof vm->error->message - 1);
    while (size < message.size && size > 0 && (message.text[size] & 0xC0) == 0x80) size--;
    error_set(vm->error, ERROR_TEMPLATE, "%.*s", (int)size, message.text);
    longjmp(vm->failure, 1);
}

/* Python's datetime.now() has no time zone to show, and the clock here has no microseconds. */
static Str expand_directive(Str directive, const struct tm *moment, char *text, size_t capacity) {
    if (str_is(directive, "%z") || str_is(directive, "%Z")) return STR("");
    if (str_is(directive, "%f")) return STR("000000");
    char pattern[4];
    snprintf(pattern, sizeof pattern, "%.*s", (int)directive.size, directive.data);
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
    return (Str){text, strftime(text, capacity, pattern, moment)};
#pragma GCC diagnostic pop
}

static Value strftime_now(const Call *call) {
    Vm *vm = call->vm;
    Value pattern = value_as_string(vm, call->args[0]), out = EMPTY;
    time_t now = (time_t)vm->now;
    struct tm moment;
    if (!localtime_r(&now, &moment)) vm_fail(vm, "the time is out of range");
    size_t copied = 0;
    for (size_t at;
         (at = string_find(vm, pattern, LITERAL("%"), copied)) < pattern.size && at + 1 < pattern.size;) {
        string_append(vm, &out, string_slice(pattern, copied, at));
        bool has_flag = at + 2 < pattern.size && strchr("-_0^#EO", pattern.text[at + 1]);
        copied = at + 2 + has_flag;
        char text[64];
        Str expanded =
            expand_directive(text_of(string_slice(pattern, at, copied)), &moment, text, sizeof text);
        vm_charge(vm, sizeof text);
        string_add(vm, &out, expanded,
                   string_is_untrusted(pattern, at) || string_is_untrusted(pattern, copied - 1));
    }
    string_append(vm, &out, string_slice(pattern, copied, pattern.size));
    return out;
}

const Builtin jinja_globals[] = {
    {"range", range, "_ | _ _"},
    {"dict", dict, "*", KIND_DICT},
    {"namespace", dict, "*", KIND_NAMESPACE},
    {"cycler", cycler, "*"},
    {"joiner", joiner, "| sep"},
    {"raise_exception", raise_exception, "message"},
    {"strftime_now", strftime_now, "format"},
    {0},
};
