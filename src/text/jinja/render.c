/* One render: its variables, its limits and its clean-up. */
#include "text/jinja/interpreter.h"

/* The limits grow with the input, so that they stop a runaway template and never a long conversation. A value
 * in the input weighs as much as VALUE_WEIGHT bytes, which leaves room to scan all the messages for each one.
 */
enum {
    BASE_STEPS = 50 << 20,
    STEPS_PER_BYTE = 32,
    MAX_STEPS = 1 << 30,
    BASE_MEMORY = 256 << 20,
    MEMORY_PER_BYTE = 32,
    VALUE_WEIGHT = 1024
};

static void raise_limits(Vm *vm, uint64_t bytes) {
    vm->steps_left = MIN(vm->steps_left + (bytes + VALUE_WEIGHT) * STEPS_PER_BYTE, MAX_STEPS);
    vm->memory_limit += bytes * MEMORY_PER_BYTE + VALUE_WEIGHT;
}

static Value import_string(Vm *vm, Str s, bool untrusted) {
    raise_limits(vm, s.size);
    Value string = value_string(s);
    string.untrusted = untrusted;
    return string;
}

static Value import_json(Vm *vm, const Json *json, bool untrusted) {
    raise_limits(vm, 0);
    switch (json->type) {
    case JSON_NULL: return NONE;
    case JSON_BOOL: return value_bool(json->boolean);
    case JSON_INT: return value_int(json->integer);
    case JSON_FLOAT: return value_float(json->real);
    case JSON_STRING: return import_string(vm, json_str(json), untrusted);
    default: break;
    }
    Value container = list_new(vm, json->type == JSON_ARRAY ? KIND_LIST : KIND_DICT);
    vm_descend(vm);
    for (size_t i = 0; i < json->count; i++) {
        if (json->type == JSON_ARRAY) {
            list_push(vm, container, import_json(vm, &json->items[i], untrusted));
        } else {
            Value key = import_string(vm, json->members[i].key, untrusted);
            dict_set(vm, container.object, key, import_json(vm, &json->members[i].value, untrusted));
        }
    }
    vm_ascend(vm);
    return container;
}

static void trust_roles(Vm *vm, const Object *messages) {
    for (size_t i = 0; i < messages->count; i++) {
        Value message = messages->items[i];
        Value *role = message.kind == KIND_DICT ? dict_find(vm, message.object, LITERAL("role")) : NULL;
        if (role) role->untrusted = false;
    }
}

static void render(Vm *vm, const Template *parsed, const JinjaVariable *variables, size_t count) {
    Object *scope = heap_new(vm, 0);
    for (size_t i = 0; i < count; i++) {
        if (!variables[i].value) continue;
        Value value = import_json(vm, variables[i].value, variables[i].untrusted);
        if (value.kind == KIND_LIST && strcmp(variables[i].name, "messages") == 0)
            trust_roles(vm, value.object);
        dict_set(vm, scope, value_string(str_from(variables[i].name)), value);
    }
    scope_run(vm, scope, parsed->root, NONE);
}

static bool try_render(Vm *vm, const Template *parsed, const JinjaVariable *variables, size_t count) {
    if (setjmp(vm->failure)) return false;
    render(vm, parsed, variables, count);
    return true;
}

bool jinja_render(const Template *parsed, const JinjaVariable *variables, size_t count, int64_t now,
                  Rendered *out, Error *error) {
    *out = (Rendered){0};
    Vm vm = {.error = error,
             .line = 1,
             .steps_left = BASE_STEPS,
             .memory_limit = BASE_MEMORY,
             .now = now,
             .out = out};
    locale_t outer_locale = uselocale(parsed->locale);
    bool done = try_render(&vm, parsed, variables, count);
    uselocale(outer_locale);
    heap_free(&vm);
    if (!done) rendered_free(out);
    out->exhausted = vm.exhausted;
    return done;
}

void rendered_free(Rendered *rendered) {
    buffer_free(&rendered->text);
    buffer_free(&rendered->untrusted);
}
