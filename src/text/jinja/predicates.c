/* Jinja's tests: what follows `is`. */
#include "text/jinja/builtins.h"
#include "text/jinja/marked_string.h"

#define ONLY(kind) (1 << (kind))

/* An undefined value has a length and items, and can be called, at least as far as these tests can tell. */
enum {
    NUMBERS = ONLY(KIND_BOOL) | ONLY(KIND_INT) | ONLY(KIND_FLOAT),
    SEQUENCES = ONLY(KIND_UNDEFINED) | ONLY(KIND_STRING) | ONLY(KIND_LIST) | ONLY(KIND_TUPLE) |
                ONLY(KIND_RANGE) | ONLY(KIND_DICT),
    CALLABLES = ONLY(KIND_UNDEFINED) | ONLY(KIND_LOOP) | ONLY(KIND_MACRO) | ONLY(KIND_FUNCTION)
};

static Value has_kind(const Call *call) {
    return value_bool(call->variant & ONLY(call->self.kind));
}

static Value is_boolean(const Call *call) {
    return value_bool(call->self.kind == KIND_BOOL && call->self.integer == call->variant);
}

static Value is_iterable(const Call *call) {
    return value_bool(value_is_iterable(call->self));
}

static Value is_escaped(const Call *call) {
    return value_bool(call->self.kind == KIND_STRING && call->self.markup);
}

static Value compares(const Call *call) {
    return value_bool(value_compare(call->vm, (Operator)call->variant, call->self, call->args[0]));
}

static Value has_remainder(const Call *call) {
    Value rest =
        value_calculate(call->vm, OPERATOR_MODULO, call->self, value_or(call->args[0], value_int(2)));
    return value_bool(value_equal(call->vm, rest, value_int(call->variant)));
}

static Value has_case(const Call *call) {
    return value_bool(string_has_case(call->vm, value_to_string(call->vm, call->self), (Case)call->variant));
}

/* Equal numbers and strings count as one object, which Python leaves open. */
static Value is_same(const Call *call) {
    Value a = call->self, b = call->args[0];
    if (a.kind != b.kind || a.kind == KIND_UNDEFINED) return value_bool(false);
    return value_bool(a.kind <= KIND_STRING ? value_equal(call->vm, a, b) : a.object == b.object);
}

static Value names_filter(const Call *call) {
    return value_bool(call->self.kind == KIND_STRING && builtin_filter(text_of(call->self)));
}

static Value names_test(const Call *call) {
    return value_bool(call->self.kind == KIND_STRING && builtin_test(text_of(call->self)));
}

const Builtin jinja_tests[] = {
    {"defined", has_kind, "", ~ONLY(KIND_UNDEFINED)},
    {"undefined", has_kind, "", ONLY(KIND_UNDEFINED)},
    {"none", has_kind, "", ONLY(KIND_NONE)},
    {"boolean", has_kind, "", ONLY(KIND_BOOL)},
    {"integer", has_kind, "", ONLY(KIND_INT)},
    {"float", has_kind, "", ONLY(KIND_FLOAT)},
    {"number", has_kind, "", NUMBERS},
    {"string", has_kind, "", ONLY(KIND_STRING)},
    {"mapping", has_kind, "", ONLY(KIND_DICT)},
    {"sequence", has_kind, "", SEQUENCES},
    {"callable", has_kind, "", CALLABLES},
    {"iterable", is_iterable, ""},
    {"true", is_boolean, "", true},
    {"false", is_boolean, "", false},
    {"escaped", is_escaped, ""},
    {"odd", has_remainder, "", 1},
    {"even", has_remainder, "", 0},
    {"divisibleby", has_remainder, "num", 0},
    {"lower", has_case, "", CASE_LOWER},
    {"upper", has_case, "", CASE_UPPER},
    {"sameas", is_same, "other"},
    {"filter", names_filter, ""},
    {"test", names_test, ""},
    {"in", compares, "seq", OPERATOR_IN},
    {"==", compares, "_", OPERATOR_EQUAL},
    {"eq", compares, "_", OPERATOR_EQUAL},
    {"equalto", compares, "_", OPERATOR_EQUAL},
    {"!=", compares, "_", OPERATOR_NOT_EQUAL},
    {"ne", compares, "_", OPERATOR_NOT_EQUAL},
    {"<", compares, "_", OPERATOR_LESS},
    {"lt", compares, "_", OPERATOR_LESS},
    {"lessthan", compares, "_", OPERATOR_LESS},
    {"<=", compares, "_", OPERATOR_LESS_EQUAL},
    {"le", compares, "_", OPERATOR_LESS_EQUAL},
    {">", compares, "_", OPERATOR_GREATER},
    {"gt", compares, "_", OPERATOR_GREATER},
    {"greaterthan", compares, "_", OPERATOR_GREATER},
    {">=", compares, "_", OPERATOR_GREATER_EQUAL},
    {"ge", compares, "_", OPERATOR_GREATER_EQUAL},
    {0},
};
