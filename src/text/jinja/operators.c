/* Arithmetic and comparisons. Integers have 64 bits, and overflow is an error where Python's would grow. */
#include <math.h>

#include "text/jinja/marked_string.h"

static bool power_overflows(int64_t base, int64_t exponent, int64_t *result) {
    for (*result = 1; exponent > 0; exponent /= 2) {
        if (exponent % 2 && __builtin_mul_overflow(*result, base, result)) return true;
        if (exponent > 1 && __builtin_mul_overflow(base, base, &base)) return true;
    }
    return false;
}

static Value calculate_integers(Vm *vm, Operator op, int64_t a, int64_t b) {
    int64_t result = 0;
    bool overflow = false;
    switch (op) {
    case OPERATOR_ADD: overflow = __builtin_add_overflow(a, b, &result); break;
    case OPERATOR_SUBTRACT: overflow = __builtin_sub_overflow(a, b, &result); break;
    case OPERATOR_MULTIPLY: overflow = __builtin_mul_overflow(a, b, &result); break;
    case OPERATOR_POWER: overflow = power_overflows(a, b, &result); break;
    default: {
        if (b == 0) vm_fail(vm, "division by zero");
        if (b == -1) return op == OPERATOR_MODULO ? value_int(0) : value_negate(vm, value_int(a));
        bool rounded_up = a % b != 0 && (a < 0) != (b < 0); /* Python rounds down, and C towards zero */
        result = op == OPERATOR_MODULO ? a % b + (rounded_up ? b : 0) : a / b - rounded_up;
    }
    }
    if (overflow) vm_fail(vm, "an integer does not fit 64 bits");
    return value_int(result);
}

static double calculate_reals(Vm *vm, Operator op, double a, double b) {
    if (op == OPERATOR_ADD) return a + b;
    if (op == OPERATOR_SUBTRACT) return a - b;
    if (op == OPERATOR_MULTIPLY) return a * b;
    if (op == OPERATOR_POWER) {
        double power = pow(a, b);
        if (!isfinite(power) && isfinite(a) && isfinite(b))
            vm_fail(vm, "a power is not a finite real number");
        return power;
    }
    if (b == 0) vm_fail(vm, "division by zero");
    if (op == OPERATOR_DIVIDE) return a / b;
    double rest = fmod(a, b);
    bool rounded_up = rest != 0 && (rest < 0) != (b < 0);
    if (op == OPERATOR_MODULO) return rounded_up ? rest + b : copysign(rest, b);
    return copysign(round((a - rest) / b) - rounded_up, a / b);
}

static bool is_repeatable(Value value) {
    return value.kind == KIND_STRING || value.kind == KIND_LIST || value.kind == KIND_TUPLE;
}

static void extend(Vm *vm, Value list, const Object *more) {
    for (size_t i = 0; i < more->count; i++) list_push(vm, list, more->items[i]);
}

static Value concatenate(Vm *vm, Value a, Value b) {
    if (a.kind != KIND_STRING) {
        Value list = list_of(vm, a.kind, a.object->items, a.object->count);
        extend(vm, list, b.object);
        return list;
    }
    if (a.markup || b.markup) {
        a = string_to_markup(vm, a);
        b = string_to_markup(vm, b);
    }
    string_append(vm, &a, b);
    return a;
}

static Value repeat(Vm *vm, Value sequence, int64_t times) {
    if (sequence.kind == KIND_STRING) {
        Value out = string_slice(sequence, 0, 0);
        string_repeat(vm, &out, sequence, times);
        return out;
    }
    Value list = list_new(vm, sequence.kind);
    for (; times > 0 && sequence.object->count > 0; times--) extend(vm, list, sequence.object);
    return list;
}

Value value_calculate(Vm *vm, Operator op, Value a, Value b) {
    static const char *const symbols[] = {"+", "-", "*", "/", "//", "%", "**"};
    if (op == OPERATOR_CONCATENATE) {
        a = string_plain(value_to_string(vm, a));
        return concatenate(vm, a, string_plain(value_to_string(vm, b)));
    }
    if (is_integer(a) && is_integer(b) && op != OPERATOR_DIVIDE && (op != OPERATOR_POWER || b.integer >= 0))
        return calculate_integers(vm, op, a.integer, b.integer);
    if (is_number(a) && is_number(b))
        return value_float(calculate_reals(vm, op, value_as_real(vm, a), value_as_real(vm, b)));
    if (op == OPERATOR_ADD && a.kind == b.kind && is_repeatable(a)) return concatenate(vm, a, b);
    if (op == OPERATOR_MULTIPLY && is_repeatable(a) && is_integer(b)) return repeat(vm, a, b.integer);
    if (op == OPERATOR_MULTIPLY && is_integer(a) && is_repeatable(b)) return repeat(vm, b, a.integer);
    if (op == OPERATOR_MODULO && a.kind == KIND_STRING) return format_percent(vm, a, b);
    if (a.kind == KIND_UNDEFINED || b.kind == KIND_UNDEFINED)
        vm_fail_type(vm, symbols[op], a.kind == KIND_UNDEFINED ? a : b);
    vm_fail(vm, "cannot compute %s %s %s", value_type_name(a), symbols[op], value_type_name(b));
}

Value value_negate(Vm *vm, Value value) {
    if (is_integer(value)) return calculate_integers(vm, OPERATOR_SUBTRACT, 0, value.integer);
    return value_float(-value_as_real(vm, value));
}

static bool contains(Vm *vm, Value container, Value wanted) {
    if (container.kind == KIND_STRING)
        return string_find(vm, container, value_as_string(vm, wanted), 0) != STR_NOT_FOUND;
    if (container.kind == KIND_DICT) return dict_find(vm, container.object, wanted);
    if (container.kind == KIND_KEYS) dict_find(vm, NULL, wanted); /* fails on what cannot be a key */
    Value iterator = value_iterate(vm, container);
    for (Value item; iterator_next(vm, iterator, &item);)
        if (value_equal(vm, item, wanted)) return true;
    return false;
}

bool value_compare(Vm *vm, Operator op, Value a, Value b) {
    switch (op) {
    case OPERATOR_EQUAL: return value_equal(vm, a, b);
    case OPERATOR_NOT_EQUAL: return !value_equal(vm, a, b);
    case OPERATOR_IN: return contains(vm, b, a);
    case OPERATOR_NOT_IN: return !contains(vm, b, a);
    default: break;
    }
    Order order = value_order(vm, a, b);
    if (order == ORDER_EQUAL) return op == OPERATOR_LESS_EQUAL || op == OPERATOR_GREATER_EQUAL;
    return order == (op == OPERATOR_LESS || op == OPERATOR_LESS_EQUAL ? ORDER_LESS : ORDER_GREATER);
}
