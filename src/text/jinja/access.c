/* Attributes, items and slices, by the rules of Jinja2's sandbox. */
#include "text/jinja/builtins.h"
#include "text/jinja/interpreter.h"
#include "text/jinja/marked_string.h"

Value value_own_attribute(Vm *vm, Value owner, Value name) {
    if (owner.kind == KIND_UNDEFINED) vm_fail_type(vm, "an attribute", owner);
    if (owner.kind == KIND_NAMESPACE) {
        bool hidden = name.size > 0 && name.text[0] == '_'; /* by the sandbox */
        const Value *found = dict_find(vm, owner.object, name);
        if (!found || hidden) return (Value){0};
        heap_pin(vm, found->object); /* a macro may replace it while this expression still needs it */
        return *found;
    }
    if (owner.kind == KIND_CYCLER && str_is(text_of(name), "current"))
        return owner.object->items[owner.object->position];
    if (owner.kind == KIND_TUPLE && owner.object->is_group) {
        if (str_is(text_of(name), "grouper")) return owner.object->items[0];
        if (str_is(text_of(name), "list")) return owner.object->items[1];
    }
    const Builtin *method = builtin_method(owner, text_of(name));
    if (method) return method->run ? function_new(vm, method, owner) : value_undefined(name);
    return owner.kind == KIND_LOOP ? loop_attribute(vm, owner.object, name) : (Value){0};
}

static Value own_item(Vm *vm, Value owner, Value key) {
    const Value absent = {0};
    if (owner.kind == KIND_DICT) {
        const Value *found =
            key.kind < KIND_LIST || key.kind == KIND_TUPLE ? dict_find(vm, owner.object, key) : NULL;
        return found ? *found : absent;
    }
    if (!is_indexable(owner) || !is_integer(key)) return absent;
    if (owner.kind == KIND_STRING) {
        size_t begin;
        if (!string_offset(vm, owner, key.integer, &begin) || begin == owner.size) return absent;
        size_t end = begin;
        char_next(text_of(owner), &end);
        return string_slice(owner, begin, end);
    }
    int64_t count = (int64_t)owner.object->count, index = key.integer + (key.integer < 0 ? count : 0);
    return index >= 0 && index < count ? owner.object->items[index] : absent;
}

Value value_attribute(Vm *vm, Value owner, Value name) {
    Value found = value_own_attribute(vm, owner, name);
    if (found.kind == KIND_ABSENT) found = own_item(vm, owner, name);
    return value_or(found, value_undefined(name));
}

Value value_item(Vm *vm, Value owner, Value key) {
    if (owner.kind == KIND_UNDEFINED) vm_fail_type(vm, "an item", owner);
    Value found = own_item(vm, owner, key);
    if (found.kind == KIND_ABSENT && key.kind == KIND_STRING) found = value_own_attribute(vm, owner, key);
    return value_or(found, value_undefined(key));
}

/* Puts a bound between -1 and count - 1 for a slice that runs backwards, or else between 0 and count. */
static int64_t clamp_bound(Vm *vm, Value bound, int64_t count, bool backwards, int64_t fallback) {
    if (!is_given(bound)) return fallback;
    int64_t index = value_as_int(vm, bound);
    if (index < 0) index += count;
    return MAX(-(int64_t)backwards, MIN(index, count - backwards));
}

static Value slice_range(Vm *vm, const int64_t bounds[3], int64_t start, int64_t stop, int64_t step) {
    int64_t sliced[3] = {start, stop, step};
    for (int i = 0; i < 3; i++) {
        Value scaled = value_calculate(vm, OPERATOR_MULTIPLY, value_int(sliced[i]), value_int(bounds[2]));
        sliced[i] = value_calculate(vm, OPERATOR_ADD, scaled, value_int(i < 2 ? bounds[0] : 0)).integer;
    }
    return range_new(vm, sliced[0], sliced[1], sliced[2]);
}

static Value slice_array(Vm *vm, Value array, Value start, Value stop, int64_t step) {
    int64_t count = (int64_t)array.object->count;
    bool backwards = step < 0;
    int64_t first = clamp_bound(vm, start, count, backwards, backwards ? count - 1 : 0);
    int64_t end = clamp_bound(vm, stop, count, backwards, backwards ? -1 : count);
    if (array.kind == KIND_RANGE) return slice_range(vm, array.object->bounds, first, end, step);
    Value slice = list_new(vm, array.kind);
    step = MIN(step, count); /* so that i cannot overflow */
    for (int64_t i = first; backwards ? i > end : i < end; i += step)
        list_push(vm, slice, array.object->items[i]);
    return slice;
}

Value value_slice(Vm *vm, Value owner, Value start, Value stop, Value step) {
    if (!is_indexable(owner)) vm_fail_type(vm, "a slice", owner);
    int64_t stride = is_given(step) ? value_as_int(vm, step) : 1;
    if (stride == 0) vm_fail(vm, "the step of a slice cannot be zero");
    if (owner.kind != KIND_STRING) return slice_array(vm, owner, start, stop, stride);
    if (stride == 1) {
        size_t begin = 0, end = owner.size;
        if (is_given(start)) string_offset(vm, owner, value_as_int(vm, start), &begin);
        if (is_given(stop)) string_offset(vm, owner, value_as_int(vm, stop), &end);
        return string_slice(owner, begin, MAX(begin, end));
    }
    const Object *characters = slice_array(vm, value_to_list(vm, owner), start, stop, stride).object;
    Value out = string_slice(owner, 0, 0);
    for (size_t i = 0; i < characters->count; i++) string_append(vm, &out, characters->items[i]);
    return out;
}
