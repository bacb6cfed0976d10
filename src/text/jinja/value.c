/* Truth, equality and order. */
#include "text/jinja/value.h"

const char *value_type_name(Value value) {
    static const char *const names[] = {[KIND_ABSENT] = "nothing",
                                        [KIND_UNDEFINED] = "Undefined",
                                        [KIND_NONE] = "NoneType",
                                        [KIND_BOOL] = "bool",
                                        [KIND_INT] = "int",
                                        [KIND_FLOAT] = "float",
                                        [KIND_STRING] = "str",
                                        [KIND_LIST] = "list",
                                        [KIND_TUPLE] = "tuple",
                                        [KIND_RANGE] = "range",
                                        [KIND_KEYS] = "dict_keys",
                                        [KIND_VALUES] = "dict_values",
                                        [KIND_ITEMS] = "dict_items",
                                        [KIND_DICT] = "dict",
                                        [KIND_NAMESPACE] = "Namespace",
                                        [KIND_ITERATOR] = "generator",
                                        [KIND_LOOP] = "LoopContext",
                                        [KIND_CYCLER] = "Cycler",
                                        [KIND_MACRO] = "Macro",
                                        [KIND_FUNCTION] = "function"};
    return names[value.kind];
}

bool value_truth(Value value) {
    if (value.kind <= KIND_NONE) return false;
    if (is_integer(value)) return value.integer != 0;
    if (value.kind == KIND_FLOAT) return value.real != 0;
    if (value.kind == KIND_STRING) return value.size > 0;
    return value.kind > KIND_DICT || value.object->count > 0;
}

int64_t value_as_int(Vm *vm, Value value) {
    if (!is_integer(value)) vm_fail_type(vm, "an integer argument", value);
    return value.integer;
}

double value_as_real(Vm *vm, Value value) {
    if (!is_number(value)) vm_fail_type(vm, "arithmetic", value);
    return value.kind == KIND_FLOAT ? value.real : (double)value.integer;
}

Value value_as_string(Vm *vm, Value value) {
    if (value.kind != KIND_STRING) vm_fail_type(vm, "a string argument", value);
    return value;
}

Value value_truncate(Vm *vm, double real) {
    if (!(real >= -0x1p63 && real < 0x1p63)) vm_fail(vm, "an integer does not fit 64 bits");
    return value_int((int64_t)real);
}

#define ORDER_OF(a, b)                                                                                       \
    ((a) < (b) ? ORDER_LESS : (a) > (b) ? ORDER_GREATER : (a) == (b) ? ORDER_EQUAL : ORDER_NONE)

/* A long double holds every 64-bit integer exactly. */
static long double widen(Value number) {
    return number.kind == KIND_FLOAT ? (long double)number.real : (long double)number.integer;
}

static Order order_numbers(Value a, Value b) {
    return is_integer(a) && is_integer(b) ? ORDER_OF(a.integer, b.integer) : ORDER_OF(widen(a), widen(b));
}

static size_t common_prefix(Vm *vm, const Object *a, const Object *b) {
    size_t i = 0;
    while (i < a->count && i < b->count && value_equal(vm, a->items[i], b->items[i])) i++;
    return i;
}

static bool containers_equal(Vm *vm, Value a, Value b) {
    const Object *left = a.object;
    if (left->count != b.object->count) return false;
    if (is_indexable(a)) return common_prefix(vm, left, b.object) == left->count;
    for (size_t i = 0; i < left->count; i++) {
        if (a.kind == KIND_DICT) {
            const Value *other = dict_find(vm, b.object, left->items[i++]);
            if (!other || !value_equal(vm, left->items[i], *other)) return false;
        } else if (!value_compare(vm, OPERATOR_IN, left->items[i], b)) {
            return false; /* views of keys and of items compare as sets */
        }
    }
    return true;
}

bool value_equal(Vm *vm, Value a, Value b) {
    vm_charge(vm, 1);
    if (is_number(a) && is_number(b)) return order_numbers(a, b) == ORDER_EQUAL;
    if (a.kind != b.kind) return false;
    if (a.kind <= KIND_NONE) return true;
    if (a.kind == KIND_STRING) {
        if (a.size == b.size) vm_charge(vm, a.size / BYTES_PER_STEP);
        return str_equal(text_of(a), text_of(b));
    }
    if (a.object == b.object) return true;
    if (a.kind > KIND_DICT || a.kind == KIND_VALUES) return false;
    vm_descend(vm);
    bool equal = containers_equal(vm, a, b);
    vm_ascend(vm);
    return equal;
}

Order value_order(Vm *vm, Value a, Value b) {
    vm_charge(vm, 1);
    if (is_number(a) && is_number(b)) return order_numbers(a, b);
    if (a.kind == KIND_STRING && b.kind == KIND_STRING) {
        vm_charge(vm, MIN(a.size, b.size) / BYTES_PER_STEP);
        int sign = str_compare(text_of(a), text_of(b)); /* UTF-8 sorts as its code points do */
        return ORDER_OF(sign, 0);
    }
    if (a.kind != b.kind || (a.kind != KIND_LIST && a.kind != KIND_TUPLE))
        vm_fail(vm, "%s and %s have no order", value_type_name(a), value_type_name(b));
    size_t i = common_prefix(vm, a.object, b.object);
    if (i == a.object->count || i == b.object->count) return ORDER_OF(a.object->count, b.object->count);
    vm_descend(vm);
    Order order = value_order(vm, a.object->items[i], b.object->items[i]);
    vm_ascend(vm);
    return order;
}
