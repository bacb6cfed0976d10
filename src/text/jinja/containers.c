/* Lists, dicts and iterators. */
#include "text/jinja/interpreter.h"
#include "text/jinja/marked_string.h"

enum { MAX_RANGE = 100000 }; /* the sandbox's own limit */

static void push(Vm *vm, Object *object, Value item) {
    vm_charge(vm, 1);
    if (!object->items || object->count == object->capacity) {
        size_t capacity = MAX(4, 2 * object->capacity);
        object->items =
            heap_resize(vm, object, object->items, object->capacity * sizeof item, capacity * sizeof item);
        object->capacity = capacity;
    }
    object->items[object->count++] = item;
}

Value list_new(Vm *vm, Kind kind) {
    return value_object(kind, heap_new(vm, 0));
}

Value list_of(Vm *vm, Kind kind, const Value *items, size_t count) {
    Value list = list_new(vm, kind);
    for (size_t i = 0; i < count; i++) push(vm, list.object, items[i]);
    return list;
}

void list_push(Vm *vm, Value list, Value item) {
    push(vm, list.object, item);
}

void list_reverse(Value list) {
    Value *items = list.object->items;
    for (size_t low = 0, high = list.object->count; low + 1 < high; low++, high--) {
        Value item = items[low];
        items[low] = items[high - 1];
        items[high - 1] = item;
    }
}

/* Sorts the indices in order[0..count) by their keys, with as many in `spare` to merge through. */
static void merge_sort(Vm *vm, Value *order, Value *spare, size_t count, const Value *keys, Order before) {
    if (count < 2) return;
    size_t half = count / 2;
    merge_sort(vm, order, spare, half, keys, before);
    merge_sort(vm, order + half, spare, count - half, keys, before);
    for (size_t i = 0, left = 0, right = half; i < count; i++) {
        bool take_right = left == half || (right < count && value_order(vm, keys[order[right].integer],
                                                                        keys[order[left].integer]) == before);
        spare[i] = order[take_right ? right++ : left++];
    }
    memcpy(order, spare, count * sizeof *order);
}

Value list_sorted(Vm *vm, Value items, Value keys, bool reverse) {
    size_t count = items.object->count;
    Value sorted = list_new(vm, KIND_LIST);
    for (size_t i = 0; i < count; i++) list_push(vm, sorted, value_int((int64_t)i));
    Value *order = sorted.object->items;
    Value spare = list_of(vm, KIND_LIST, order, count);
    merge_sort(vm, order, spare.object->items, count, keys.object->items,
               reverse ? ORDER_GREATER : ORDER_LESS);
    for (size_t i = 0; i < count; i++) order[i] = items.object->items[order[i].integer];
    return sorted;
}

Value range_new(Vm *vm, int64_t start, int64_t stop, int64_t step) {
    if (step == 0) vm_fail(vm, "the step of a range cannot be zero");
    Value range = list_new(vm, KIND_RANGE);
    memcpy(range.object->bounds, (int64_t[]){start, stop, step}, sizeof range.object->bounds);
    for (int64_t i = start; step > 0 ? i < stop : i > stop;) {
        if (range.object->count == MAX_RANGE) vm_fail(vm, "a range has at most %d items", MAX_RANGE);
        list_push(vm, range, value_int(i));
        if (__builtin_add_overflow(i, step, &i)) break;
    }
    return range;
}

/* Equal values hash alike, so 1, 1.0 and true do. */
static uint64_t hash_of(Vm *vm, Value key) {
    if (key.kind == KIND_STRING) {
        vm_charge(vm, key.size / 8);
        return str_hash(text_of(key));
    }
    if (is_number(key)) {
        double real = value_as_real(vm, key) + 0.0; /* the sum turns -0 into 0 */
        return str_hash((Str){(const char *)&real, sizeof real});
    }
    if (key.kind == KIND_LIST || key.kind == KIND_KEYS || key.kind == KIND_ITEMS || key.kind == KIND_DICT)
        vm_fail_type(vm, "a key", key);
    uint64_t hash = key.kind;
    if (key.kind == KIND_TUPLE) {
        for (size_t i = 0; i < key.object->count; i++) {
            vm_descend(vm);
            hash = hash * 31 + hash_of(vm, key.object->items[i]);
            vm_ascend(vm);
        }
    }
    return hash;
}

/* The slot that has `key`, or the empty one where it belongs. At most half of the slots are in use. */
static uint32_t *find_slot(Vm *vm, const Object *dict, Value key, uint64_t hash) {
    for (;; hash++) {
        uint32_t *slot = &dict->table[hash & (dict->capacity - 1)];
        if (!*slot || value_equal(vm, dict->items[*slot - 1], key)) return slot;
    }
}

Value *dict_find(Vm *vm, const Object *dict, Value key) {
    uint64_t hash = hash_of(vm, key);
    if (!dict || dict->count == 0) return NULL;
    uint32_t at = *find_slot(vm, dict, key, hash);
    return at ? &dict->items[at] : NULL;
}

void dict_set(Vm *vm, Object *dict, Value key, Value value) {
    Value *known = dict_find(vm, dict, key);
    if (known) {
        *known = value;
        return;
    }
    size_t old_capacity = dict->capacity, unindexed = dict->count;
    push(vm, dict, key);
    push(vm, dict, value);
    if (dict->capacity != old_capacity) {
        size_t bytes = dict->capacity * sizeof *dict->table;
        dict->table = heap_resize(vm, dict, dict->table, old_capacity * sizeof *dict->table, bytes);
        memset(dict->table, 0, bytes);
        unindexed = 0;
    }
    for (size_t i = unindexed; i < dict->count; i += 2)
        *find_slot(vm, dict, dict->items[i], hash_of(vm, dict->items[i])) = (uint32_t)i + 1;
}

Value dict_view(Vm *vm, const Object *dict, Kind kind) {
    Value view = list_new(vm, kind);
    for (size_t i = 0; i < dict->count; i += 2) {
        const Value *pair = &dict->items[i];
        list_push(vm, view,
                  kind == KIND_ITEMS ? list_of(vm, KIND_TUPLE, pair, 2) : pair[kind == KIND_VALUES]);
    }
    return view;
}

Value iterator_new(Vm *vm, Advance *advance, const Value *state, size_t count) {
    Value iterator = list_of(vm, KIND_ITERATOR, state, count);
    iterator.object->advance = advance;
    return iterator;
}

bool iterator_next(Vm *vm, Value iterator, Value *item) {
    vm_descend(vm);
    bool more = iterator.object->advance(vm, iterator.object, item);
    vm_ascend(vm);
    return more;
}

static bool advance_container(Vm *vm, Object *iterator, Value *item) {
    (void)vm;
    Value source = iterator->items[0];
    if (source.kind == KIND_STRING) {
        size_t begin = iterator->position;
        if (begin == source.size) return false;
        char_next(text_of(source), &iterator->position);
        *item = string_plain(string_slice(source, begin, iterator->position));
        return true;
    }
    if (source.kind == KIND_UNDEFINED || iterator->position == source.object->count) return false;
    *item = source.object->items[iterator->position];
    iterator->position += source.kind == KIND_DICT ? 2 : 1;
    return true;
}

bool value_is_iterable(Value value) {
    return value.kind == KIND_UNDEFINED || value.kind == KIND_ITERATOR ||
           (value.kind >= KIND_STRING && value.kind <= KIND_DICT);
}

Value value_iterate(Vm *vm, Value value) {
    if (!value_is_iterable(value)) vm_fail_type(vm, "iteration", value);
    return value.kind == KIND_ITERATOR ? value : iterator_new(vm, advance_container, &value, 1);
}

Value value_to_list(Vm *vm, Value value) {
    Value list = list_new(vm, KIND_LIST), iterator = value_iterate(vm, value);
    for (Value item; iterator_next(vm, iterator, &item);) list_push(vm, list, item);
    return list;
}

size_t value_length(Vm *vm, Value value) {
    if (is_array(value)) return value.object->count;
    switch (value.kind) {
    case KIND_UNDEFINED: return 0;
    case KIND_STRING: return string_length(vm, value);
    case KIND_DICT: return value.object->count / 2;
    case KIND_LOOP: return loop_length(vm, value.object);
    default: vm_fail_type(vm, "length", value);
    }
}
