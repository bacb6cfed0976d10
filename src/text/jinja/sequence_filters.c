/* Filters that go through the items of a value. */
#include "text/jinja/builtins.h"
#include "text/jinja/marked_string.h"

static Value path_step(Value part) {
    enum { MAX_DIGITS = 18 };
    int64_t index = 0;
    for (size_t i = 0; i < part.size; i++) {
        if (i == MAX_DIGITS || char_digit_value(part.text[i]) >= 10) return part;
        index = index * 10 + (part.text[i] - '0');
    }
    return part.size ? value_int(index) : part;
}

/* Follows a path such as "function.name" or "0". `fallback`, if given, stands in for what is undefined. */
static Value follow(Vm *vm, Value item, Value path, Value fallback) {
    if (!is_given(path)) return item;
    for (size_t begin = 0, end = 0; end != STR_NOT_FOUND; begin = end + 1) {
        bool dotted = path.kind == KIND_STRING;
        end = dotted ? string_find(vm, path, LITERAL("."), begin) : STR_NOT_FOUND;
        item =
            value_item(vm, item, dotted ? path_step(string_slice(path, begin, MIN(end, path.size))) : path);
        if (item.kind == KIND_UNDEFINED && is_given(fallback)) item = fallback;
    }
    return item;
}

static Value fold_case(Vm *vm, Value key, Value case_sensitive) {
    return key.kind == KIND_STRING && !value_truth(case_sensitive) ? string_change_case(vm, key, CASING_LOWER)
                                                                   : key;
}

static Value keys_of(Vm *vm, Value list, Value path, Value fallback, Value case_sensitive) {
    Value keys = list_new(vm, KIND_LIST);
    for (size_t i = 0; i < list.object->count; i++)
        list_push(vm, keys, fold_case(vm, follow(vm, list.object->items[i], path, fallback), case_sensitive));
    return keys;
}

static Value length(const Call *call) {
    return value_int((int64_t)value_length(call->vm, call->self));
}

static Value list(const Call *call) {
    return value_to_list(call->vm, call->self);
}

static Value first(const Call *call) {
    Value item;
    return iterator_next(call->vm, value_iterate(call->vm, call->self), &item)
               ? item
               : value_undefined(LITERAL("first"));
}

static Value last(const Call *call) {
    if (call->self.kind == KIND_ITERATOR) vm_fail_type(call->vm, "last", call->self);
    return value_item(call->vm, is_indexable(call->self) ? call->self : list(call), value_int(-1));
}

static Value reverse(const Call *call) {
    if (call->self.kind == KIND_STRING) return value_slice(call->vm, call->self, NONE, NONE, value_int(-1));
    Value items = list(call);
    list_reverse(items);
    return call->self.kind == KIND_ITERATOR ? items : value_iterate(call->vm, items);
}

static Value join(const Call *call) {
    Vm *vm = call->vm;
    Value out = EMPTY, separator = value_to_string(vm, value_or(call->args[0], EMPTY));
    const Object *items = list(call).object;
    for (size_t i = 0; i < items->count; i++) {
        if (i > 0) string_append(vm, &out, separator);
        string_append(vm, &out, value_to_string(vm, follow(vm, items->items[i], call->args[1], NONE)));
    }
    return out;
}

static Value sum(const Call *call) {
    Vm *vm = call->vm;
    Value total = value_or(call->args[1], value_int(0));
    if (total.kind == KIND_STRING) vm_fail_type(vm, "sum", total);
    const Object *items = list(call).object;
    for (size_t i = 0; i < items->count; i++)
        total = value_calculate(vm, OPERATOR_ADD, total, follow(vm, items->items[i], call->args[0], NONE));
    return total;
}

static Value extreme(const Call *call) {
    Value items = list(call);
    if (items.object->count == 0) return value_undefined(NONE);
    const Value *keys = keys_of(call->vm, items, call->args[1], NONE, call->args[0]).object->items;
    size_t best = 0;
    for (size_t i = 1; i < items.object->count; i++)
        if (value_order(call->vm, keys[i], keys[best]) == (Order)call->variant) best = i;
    return items.object->items[best];
}

/* The key of an item is a list, with one part for each path between commas. */
static Value sort(const Call *call) {
    Vm *vm = call->vm;
    Value items = list(call), keys = list_new(vm, KIND_LIST), paths = call->args[2], comma = LITERAL(",");
    paths = paths.kind == KIND_STRING
                ? value_call(vm, value_attribute(vm, paths, LITERAL("split")), (Arguments){&comma, 1})
                : list_of(vm, KIND_LIST, &paths, 1);
    for (size_t i = 0; i < items.object->count; i++) {
        Value key = list_new(vm, KIND_LIST);
        for (size_t k = 0; k < paths.object->count; k++)
            list_push(vm, key,
                      fold_case(vm, follow(vm, items.object->items[i], paths.object->items[k], NONE),
                                call->args[1]));
        list_push(vm, keys, key);
    }
    return list_sorted(vm, items, keys, value_truth(call->args[0]));
}

static Value dictsort(const Call *call) {
    Vm *vm = call->vm;
    if (call->self.kind != KIND_DICT) vm_fail_type(vm, "dictsort", call->self);
    Str by = text_of(value_as_string(vm, value_or(call->args[1], LITERAL("key"))));
    if (!str_is(by, "key") && !str_is(by, "value")) vm_fail(vm, "dictsort sorts by key or by value");
    Value items = dict_view(vm, call->self.object, KIND_ITEMS);
    Value keys = keys_of(vm, items, value_int(str_is(by, "value")), NONE, call->args[0]);
    return list_sorted(vm, items, keys, value_truth(call->args[2]));
}

static Value groupby(const Call *call) {
    Vm *vm = call->vm;
    Value items = list(call), groups = list_new(vm, KIND_LIST), members = NONE;
    Value keys = keys_of(vm, items, call->args[0], call->args[1], call->args[2]);
    items = list_sorted(vm, items, keys, false);
    keys = list_sorted(vm, keys, keys, false);
    for (size_t i = 0; i < items.object->count; i++) {
        Value item = items.object->items[i];
        if (i == 0 || !value_equal(vm, keys.object->items[i - 1], keys.object->items[i])) {
            members = list_new(vm, KIND_LIST);
            Value group = list_of(vm, KIND_TUPLE,
                                  (Value[]){follow(vm, item, call->args[0], call->args[1]), members}, 2);
            group.object->is_group = true;
            list_push(vm, groups, group);
        }
        list_push(vm, members, item);
    }
    return groups;
}

/* The rest return generators, which do no work and raise nothing until they are read. These are the items of
 * one: the subject, which becomes its iterator; the filter's variant; and then the filter's own. */
enum { LAZY_SOURCE, LAZY_VARIANT, LAZY_FIRST, LAZY_SECOND, LAZY_THIRD };

static Value lazy(const Call *call, Advance *advance, Value one, Value two, Value three) {
    Value state[] = {call->self, value_int(call->variant), one, two, three};
    return iterator_new(call->vm, advance, state, COUNT_OF(state));
}

static bool next_source(Vm *vm, Object *generator, Value *item) {
    Value *source = &generator->items[LAZY_SOURCE];
    *source = value_iterate(vm, *source);
    return iterator_next(vm, *source, item);
}

static bool advance_items(Vm *vm, Object *generator, Value *item) {
    Value *source = &generator->items[LAZY_SOURCE];
    if (generator->position++ == 0 && source->kind != KIND_UNDEFINED) {
        if (source->kind != KIND_DICT) vm_fail_type(vm, "items", *source);
        *source = dict_view(vm, source->object, KIND_ITEMS);
    }
    return next_source(vm, generator, item);
}

static Value items(const Call *call) {
    return lazy(call, advance_items, NONE, NONE, NONE);
}

static bool advance_unique(Vm *vm, Object *generator, Value *item) {
    const Value *state = generator->items;
    while (next_source(vm, generator, item)) {
        Value key = fold_case(vm, follow(vm, *item, state[LAZY_SECOND], NONE), state[LAZY_FIRST]);
        if (dict_find(vm, state[LAZY_THIRD].object, key)) continue;
        dict_set(vm, state[LAZY_THIRD].object, key, NONE);
        return true;
    }
    return false;
}

static Value unique(const Call *call) {
    return lazy(call, advance_unique, call->args[0], call->args[1], list_new(call->vm, KIND_DICT));
}

static bool advance_batch(Vm *vm, Object *generator, Value *batch) {
    int64_t size = value_as_int(vm, generator->items[LAZY_FIRST]);
    if (size <= 0) vm_fail(vm, "batch needs a positive size");
    *batch = list_new(vm, KIND_LIST);
    for (Value item, fill = generator->items[LAZY_SECOND]; (int64_t)batch->object->count < size;) {
        bool more = next_source(vm, generator, &item);
        if (!more && (!is_given(fill) || batch->object->count == 0)) break;
        list_push(vm, *batch, more ? item : fill);
    }
    return batch->object->count > 0;
}

static Value batch(const Call *call) {
    return lazy(call, advance_batch, call->args[0], call->args[1], NONE);
}

/* Keeps the arguments of map and the select filters, all of which take a false subject for an empty one. */
static Value lazy_with_arguments(const Call *call, Advance *advance) {
    Value positional = list_of(call->vm, KIND_LIST, call->rest.positional, call->rest.count);
    Value generator =
        lazy(call, advance, positional, value_object(KIND_DICT, (Object *)call->rest.keywords), NONE);
    if (!value_truth(call->self)) generator.object->items[LAZY_SOURCE] = EMPTY;
    return generator;
}

/* Applies the filter or test that the argument at `index` names, with the arguments after it. */
static Value apply_named(Vm *vm, const Object *generator, size_t index, const Builtin *(*find)(Str),
                         Value item) {
    const Object *positional = generator->items[LAZY_FIRST].object;
    Value name = value_as_string(vm, positional->items[index]);
    Arguments rest = {positional->items + index + 1, positional->count - index - 1,
                      generator->items[LAZY_SECOND].object};
    return builtin_apply(vm, find(text_of(name)), name, item, rest);
}

static Value attribute_of(const Call *call) {
    return follow(call->vm, call->self, call->args[0], call->args[1]);
}

static bool advance_map(Vm *vm, Object *generator, Value *item) {
    static const Builtin by_attribute = {"map", attribute_of, "attribute | default"};
    if (!next_source(vm, generator, item)) return false;
    *item = generator->items[LAZY_FIRST].object->count > 0
                ? apply_named(vm, generator, 0, builtin_filter, *item)
                : builtin_call(vm, &by_attribute, *item,
                               (Arguments){.keywords = generator->items[LAZY_SECOND].object});
    return true;
}

static Value map(const Call *call) {
    return lazy_with_arguments(call, advance_map);
}

enum { REJECT = 1, BY_ATTRIBUTE = 2 };

static bool advance_select(Vm *vm, Object *generator, Value *item) {
    int64_t variant = generator->items[LAZY_VARIANT].integer;
    const Object *positional = generator->items[LAZY_FIRST].object;
    size_t test_at = variant & BY_ATTRIBUTE ? 1 : 0;
    while (next_source(vm, generator, item)) {
        if (positional->count < test_at) vm_fail(vm, "selectattr and rejectattr need an attribute");
        Value tested = test_at ? follow(vm, *item, positional->items[0], NONE) : *item;
        if (positional->count > test_at) tested = apply_named(vm, generator, test_at, builtin_test, tested);
        if (value_truth(tested) != (variant & REJECT)) return true;
    }
    return false;
}

static Value select_items(const Call *call) {
    return lazy_with_arguments(call, advance_select);
}

const Builtin sequence_filters[] = {
    {"length", length, ""},
    {"count", length, ""},
    {"list", list, ""},
    {"first", first, ""},
    {"last", last, ""},
    {"reverse", reverse, ""},
    {"join", join, "| d attribute"},
    {"sum", sum, "| attribute start"},
    {"min", extreme, "| case_sensitive attribute", ORDER_LESS},
    {"max", extreme, "| case_sensitive attribute", ORDER_GREATER},
    {"sort", sort, "| reverse case_sensitive attribute"},
    {"dictsort", dictsort, "| case_sensitive by reverse"},
    {"groupby", groupby, "attribute | default case_sensitive"},
    {"items", items, ""},
    {"unique", unique, "| case_sensitive attribute"},
    {"batch", batch, "linecount | fill_with"},
    {"map", map, "*"},
    {"select", select_items, "*"},
    {"reject", select_items, "*", REJECT},
    {"selectattr", select_items, "*", BY_ATTRIBUTE},
    {"rejectattr", select_items, "*", BY_ATTRIBUTE | REJECT},
    {0},
};
