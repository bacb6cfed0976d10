/* The values of a running template, which behave as Python's do, and the state of one render.
 *
 * Failure inside a render does not return: vm_fail jumps back to jinja_render. That is safe because the Vm
 * owns every allocation, so nothing in between may hold memory of its own. */
#pragma once

#include <setjmp.h>

#include "base/size.h"
#include "text/jinja/jinja.h"

typedef enum Kind {
    KIND_ABSENT, /* an optional argument that was not given; templates never see it */
    KIND_UNDEFINED,
    KIND_NONE,
    KIND_BOOL,
    KIND_INT,
    KIND_FLOAT,
    KIND_STRING,
    KIND_LIST, /* from here to KIND_ITEMS, the object's items are the elements */
    KIND_TUPLE,
    KIND_RANGE,
    KIND_KEYS,
    KIND_VALUES,
    KIND_ITEMS,
    KIND_DICT,
    KIND_NAMESPACE,
    KIND_ITERATOR,
    KIND_LOOP,
    KIND_CYCLER,
    KIND_MACRO,
    KIND_FUNCTION
} Kind;

typedef struct Vm Vm;
typedef struct Object Object;
typedef struct Node Node;
typedef struct Builtin Builtin;

/* A string is a view. It points into its object, which has a mark for each byte, or else into the template or
 * the caller's JSON, and then `untrusted` holds for all of it. An undefined value's text is its name. */
typedef struct Value {
    uint8_t kind;
    bool untrusted;
    bool markup; /* a string that went through `safe` or `escape`, and so escapes whatever is added to it */
    uint32_t size;
    union {
        int64_t integer; /* 0 or 1 in a bool */
        double real;
        const char *text;
    };
    Object *object;
} Value;

typedef bool Advance(Vm *vm, Object *iterator, Value *item);

struct Object {
    Object *older, *pending; /* the heap's list, and the collector's */
    bool reached;
    size_t weight; /* bytes held */
    Value *items;  /* in a dict, keys and values by turns */
    size_t count, capacity;
    uint32_t *table; /* a dict's hash table: `capacity` slots, each 0 or the position of a value */
    Object *scope;   /* the one around a scope, macro or loop */
    size_t position; /* of an iterator, loop or cycler; the bytes in use of a string */
    union {
        size_t room;       /* string: `bytes` has this many for text, then as many for marks */
        int64_t bounds[3]; /* range: start, stop, step */
        bool is_group;     /* tuple: made by groupby, so its parts have names */
        Advance *advance;  /* iterator */
        const Node *node;  /* macro, loop */
        const Builtin *builtin;
    };
    char bytes[];
};

typedef struct Arguments {
    const Value *positional;
    size_t count;
    const Object *keywords; /* a dict, or NULL */
} Arguments;

typedef enum Flow { FLOW_NORMAL, FLOW_BREAK, FLOW_CONTINUE } Flow;

struct Vm {
    jmp_buf failure;
    Error *error;
    uint32_t line, depth;
    uint64_t steps_left, memory_limit;
    bool exhausted; /* one of those has ended the render */
    int64_t now;

    Object *newest;
    Object **pins;
    size_t pin_count, pin_capacity;
    uint64_t held, collect_at;
    Buffer scratch; /* for numbers on their way to a string */

    Object *scope;
    Flow flow;
    Value *capture; /* where output goes inside a macro or a set block, instead of `out` */
    Rendered *out;
};

/* Limits and failure: vm.c. */

_Noreturn void vm_fail(Vm *vm, const char *format, ...) PRINTF_LIKE(2, 3);
_Noreturn void vm_fail_memory(Vm *vm);
/* Blames `value` for being undefined if it is, and otherwise says that `what` does not take its type. */
_Noreturn void vm_fail_type(Vm *vm, const char *what, Value value);
/* A step is about as much work as evaluating one node, or as copying or scanning BYTES_PER_STEP. */
enum { BYTES_PER_STEP = 32 };
void vm_charge(Vm *vm, uint64_t steps);
/* Every recursion goes through these, and pays a step. */
void vm_descend(Vm *vm);
static inline void vm_ascend(Vm *vm) {
    vm->depth--;
}

/* The heap: vm.c. A new object is pinned, and lives at least until heap_unpin goes back to a count of pins
 * from before it. Statements do that as they end, so expressions and builtins never think about lifetimes. */

Object *heap_new(Vm *vm, size_t bytes);
void heap_pin(Vm *vm, Object *object);
/* May free whatever the remaining pins do not reach. */
void heap_unpin(Vm *vm, size_t pin_count);
/* Resizes an array that belongs to `object`. */
void *heap_resize(Vm *vm, Object *object, void *block, size_t old_bytes, size_t bytes);
void heap_free(Vm *vm);

/* Values: value.c. */

#define NONE ((Value){.kind = KIND_NONE})
#define LITERAL(text) value_string(STR(text))

static inline Value value_bool(bool truth) {
    return (Value){.kind = KIND_BOOL, .integer = truth};
}
static inline Value value_int(int64_t integer) {
    return (Value){.kind = KIND_INT, .integer = integer};
}
static inline Value value_float(double real) {
    return (Value){.kind = KIND_FLOAT, .real = real};
}
/* Borrows trusted text. */
static inline Value value_string(Str s) {
    return (Value){.kind = KIND_STRING, .size = (uint32_t)s.size, .text = s.data ? s.data : ""};
}
static inline Value value_object(Kind kind, Object *object) {
    return (Value){.kind = kind, .object = object};
}
static inline Value value_undefined(Value name) {
    if (name.kind != KIND_STRING) name = LITERAL("an item");
    name.kind = KIND_UNDEFINED;
    return name;
}

static inline Str text_of(Value string) {
    return (Str){string.text, string.size};
}
static inline bool is_integer(Value value) {
    return value.kind == KIND_BOOL || value.kind == KIND_INT;
}
static inline bool is_number(Value value) {
    return is_integer(value) || value.kind == KIND_FLOAT;
}
static inline bool is_array(Value value) {
    return value.kind >= KIND_LIST && value.kind <= KIND_ITEMS;
}
static inline bool is_indexable(Value value) {
    return value.kind >= KIND_STRING && value.kind <= KIND_RANGE;
}
/* Whether an optional argument is there, and is not none. */
static inline bool is_given(Value value) {
    return value.kind != KIND_ABSENT && value.kind != KIND_NONE;
}
static inline Value value_or(Value argument, Value fallback) {
    return argument.kind == KIND_ABSENT ? fallback : argument;
}

const char *value_type_name(Value value);
bool value_truth(Value value);
/* These fail on a value of another type. */
int64_t value_as_int(Vm *vm, Value value);
double value_as_real(Vm *vm, Value value);
Value value_as_string(Vm *vm, Value value);
/* Rounds towards zero, and fails unless the result fits an integer. */
Value value_truncate(Vm *vm, double real);

bool value_equal(Vm *vm, Value a, Value b);
typedef enum Order { ORDER_LESS, ORDER_EQUAL, ORDER_GREATER, ORDER_NONE /* with a NaN */ } Order;
Order value_order(Vm *vm, Value a, Value b);

/* Lists, dicts and iterators: containers.c. */

Value list_new(Vm *vm, Kind kind);
Value list_of(Vm *vm, Kind kind, const Value *items, size_t count);
void list_push(Vm *vm, Value list, Value item);
void list_reverse(Value list);
/* A new list of `items`, in the stable order of the list `keys`. */
Value list_sorted(Vm *vm, Value items, Value keys, bool reverse);
Value range_new(Vm *vm, int64_t start, int64_t stop, int64_t step);

/* Dicts keep their order. Namespaces and scopes are dicts too. A NULL dict has nothing in it. */
Value *dict_find(Vm *vm, const Object *dict, Value key);
void dict_set(Vm *vm, Object *dict, Value key, Value value);
/* `kind` is KIND_KEYS, KIND_VALUES or KIND_ITEMS. */
Value dict_view(Vm *vm, const Object *dict, Kind kind);

/* Iterators are lazy and run once, like the generators that Jinja2's filters return. */
Value iterator_new(Vm *vm, Advance *advance, const Value *state, size_t count);
bool iterator_next(Vm *vm, Value iterator, Value *item);
bool value_is_iterable(Value value);
Value value_iterate(Vm *vm, Value value);
/* A new list of what `value` yields. */
Value value_to_list(Vm *vm, Value value);
size_t value_length(Vm *vm, Value value);

/* Conversions to text: print.c, json_output.c and format.c. All of them carry marks along. */

Value value_to_string(Vm *vm, Value value);
Value value_repr(Vm *vm, Value value);

typedef struct JsonStyle {
    bool ascii, sort_keys;
    Value indent; /* a string, or none for a single line */
    Value comma, colon;
} JsonStyle;
Value value_to_json(Vm *vm, Value value, const JsonStyle *style);

/* `pattern % values` and `pattern.format(arguments)`. */
Value format_percent(Vm *vm, Value pattern, Value values);
Value format_braces(Vm *vm, Value pattern, Arguments arguments);

/* Operators: operators.c and access.c. */

typedef enum Operator {
    OPERATOR_ADD,
    OPERATOR_SUBTRACT,
    OPERATOR_MULTIPLY,
    OPERATOR_DIVIDE,
    OPERATOR_FLOOR_DIVIDE,
    OPERATOR_MODULO,
    OPERATOR_POWER,
    OPERATOR_CONCATENATE,
    OPERATOR_EQUAL,
    OPERATOR_NOT_EQUAL,
    OPERATOR_LESS,
    OPERATOR_LESS_EQUAL,
    OPERATOR_GREATER,
    OPERATOR_GREATER_EQUAL,
    OPERATOR_IN,
    OPERATOR_NOT_IN,
    OPERATOR_AND,
    OPERATOR_OR
} Operator;

Value value_calculate(Vm *vm, Operator op, Value a, Value b);
bool value_compare(Vm *vm, Operator op, Value a, Value b);
Value value_negate(Vm *vm, Value value);

/* `owner.name` tries attributes and then items, and `owner[key]` the other way round. */
Value value_attribute(Vm *vm, Value owner, Value name);
Value value_item(Vm *vm, Value owner, Value key);
/* Attributes alone; absent if there is no such thing. */
Value value_own_attribute(Vm *vm, Value owner, Value name);
Value value_slice(Vm *vm, Value owner, Value start, Value stop, Value step);
