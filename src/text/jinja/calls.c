/* Finding builtins, and matching arguments to the parameters of builtins and macros. */
#include "text/jinja/builtins.h"

static const Builtin *find(const Builtin *table, Str name) {
    for (; name.size > 0 && table->name; table++)
        if (table->name[0] == name.data[0] && str_is(name, table->name)) return table;
    return NULL;
}

const Builtin *builtin_filter(Str name) {
    const Builtin *filter = find(scalar_filters, name);
    return filter ? filter : find(sequence_filters, name);
}

const Builtin *builtin_test(Str name) {
    return find(jinja_tests, name);
}

const Builtin *builtin_global(Str name) {
    return find(jinja_globals, name);
}

const Builtin *builtin_method(Value owner, Str name) {
    static const Builtin *const tables[KIND_FUNCTION + 1] = {
        [KIND_STRING] = string_methods, [KIND_LIST] = list_methods, [KIND_TUPLE] = tuple_methods,
        [KIND_RANGE] = tuple_methods,   [KIND_DICT] = dict_methods, [KIND_LOOP] = loop_methods,
        [KIND_CYCLER] = cycler_methods};
    return tables[owner.kind] ? find(tables[owner.kind], name) : NULL;
}

Value function_new(Vm *vm, const Builtin *builtin, Value self) {
    Value function = list_of(vm, KIND_FUNCTION, &self, 1);
    function.object->builtin = builtin;
    return function;
}

static size_t keyword_count(Arguments arguments) {
    return arguments.keywords ? arguments.keywords->count / 2 : 0;
}

static void bind_builtin(Call *call, const Builtin *builtin, Arguments arguments) {
    size_t count = 0, keywords_used = 0;
    bool optional = false;
    for (const char *next = builtin->parameters; *next;) {
        Str name = {next, strcspn(next, " ")};
        next += name.size + (next[name.size] == ' ');
        if (str_is(name, "|")) {
            optional = true;
            continue;
        }
        const Value *given = count < arguments.count ? &arguments.positional[count] : NULL;
        if (!given && arguments.keywords && !str_is(name, "_")) {
            given = dict_find(call->vm, arguments.keywords, value_string(name));
            keywords_used += given != NULL;
        }
        if (!given && !optional) vm_fail(call->vm, "%s needs more arguments", builtin->name);
        call->args[count++] = given ? *given : (Value){0};
    }
    if (arguments.count > count || keywords_used < keyword_count(arguments))
        vm_fail(call->vm, "%s got an argument that it does not take", builtin->name);
}

Value builtin_call(Vm *vm, const Builtin *builtin, Value self, Arguments arguments) {
    Call call = {vm, self, builtin->variant, .rest = arguments};
    vm_descend(vm);
    if (builtin->parameters[0] != '*') bind_builtin(&call, builtin, arguments);
    Value result = builtin->run(&call);
    vm_ascend(vm);
    return result;
}

Value builtin_apply(Vm *vm, const Builtin *builtin, Value name, Value subject, Arguments arguments) {
    if (!builtin) vm_fail(vm, "unknown filter or test '%.*s'", STR_ARG(text_of(name)));
    return builtin_call(vm, builtin, subject, arguments);
}

/* Binds caller, kwargs and varargs to what the named parameters left over. `taken` has the keywords used. */
static void bind_leftovers(Vm *vm, const Node *macro, size_t named, Arguments arguments,
                           const Object *taken) {
    Value kwargs = list_new(vm, KIND_DICT), varargs = list_new(vm, KIND_TUPLE);
    Value caller = value_undefined(LITERAL("caller"));
    for (size_t i = 0; i < keyword_count(arguments); i++) {
        const Value *pair = &arguments.keywords->items[2 * i];
        if (macro->flags & USES_CALLER && str_is(text_of(pair[0]), "caller"))
            caller = pair[1];
        else if (!dict_find(vm, taken, pair[0]))
            dict_set(vm, kwargs.object, pair[0], pair[1]);
    }
    for (size_t i = named; i < arguments.count; i++) list_push(vm, varargs, arguments.positional[i]);
    if ((value_truth(kwargs) && !(macro->flags & USES_KWARGS)) ||
        (value_truth(varargs) && !(macro->flags & USES_VARARGS)))
        vm_fail(vm, "the macro '%.*s' got an argument that it does not take", STR_ARG(text_of(macro->value)));
    if (macro->flags & USES_CALLER) dict_set(vm, vm->scope, LITERAL("caller"), caller);
    if (macro->flags & USES_KWARGS) dict_set(vm, vm->scope, LITERAL("kwargs"), kwargs);
    if (macro->flags & USES_VARARGS) dict_set(vm, vm->scope, LITERAL("varargs"), varargs);
}

static void bind_macro(Vm *vm, const Node *macro, Arguments arguments) {
    const Node *parameters = macro->children[0]->children[SCOPE_BINDINGS];
    Object *taken = heap_new(vm, 0);
    for (size_t i = 0; i < parameters->count; i++) {
        Value name = parameters->children[i]->value;
        const Value *named = i < arguments.count ? NULL : dict_find(vm, arguments.keywords, name);
        if (named) dict_set(vm, taken, name, NONE);
        dict_set(vm, vm->scope, name,
                 i < arguments.count ? arguments.positional[i]
                 : named             ? *named
                                     : value_undefined(name));
    }
    bind_leftovers(vm, macro, parameters->count, arguments, taken);
    /* Defaults come last, because they may use the other parameters. */
    for (size_t i = arguments.count; i < parameters->count; i++) {
        const Node *parameter = parameters->children[i];
        if (parameter->children[0] && !dict_find(vm, taken, parameter->value))
            dict_set(vm, vm->scope, parameter->value, evaluate_expression(vm, parameter->children[0]));
    }
}

static Value call_macro(Vm *vm, const Object *macro, Arguments arguments) {
    const Node *scope = macro->node->children[0];
    Object *outer = scope_enter(vm, macro->scope, scope);
    bind_macro(vm, macro->node, arguments);
    Value *outer_capture = capture_begin(vm);
    execute_statement(vm, scope->children[SCOPE_BODY]);
    vm->scope = outer;
    return capture_end(vm, outer_capture);
}

Value value_call(Vm *vm, Value callee, Arguments arguments) {
    switch (callee.kind) {
    case KIND_FUNCTION: return builtin_call(vm, callee.object->builtin, callee.object->items[0], arguments);
    case KIND_MACRO: return call_macro(vm, callee.object, arguments);
    case KIND_LOOP: return loop_recurse(vm, callee.object, arguments);
    default: vm_fail_type(vm, "a call", callee);
    }
}
