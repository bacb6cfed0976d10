/* Expressions. */
#include "text/jinja/builtins.h"

static Value evaluate_child(Vm *vm, const Node *node, size_t index) {
    return node->children[index] ? evaluate_expression(vm, node->children[index]) : NONE;
}

static Value evaluate_constant(Vm *vm, const Node *node) {
    (void)vm;
    return node->value;
}

static Value evaluate_name(Vm *vm, const Node *node) {
    for (const Object *scope = vm->scope; scope; scope = scope->scope) {
        vm_charge(vm, 1);
        const Value *found = dict_find(vm, scope, node->value);
        if (found) return *found;
    }
    const Builtin *global = builtin_global(text_of(node->value));
    return global ? function_new(vm, global, NONE) : value_undefined(node->value);
}

static Value evaluate_list(Vm *vm, const Node *node) {
    Value list = list_new(vm, node->kind == NODE_LIST ? KIND_LIST : KIND_TUPLE);
    for (size_t i = 0; i < node->count; i++) list_push(vm, list, evaluate_child(vm, node, i));
    return list;
}

static Value evaluate_dict(Vm *vm, const Node *node) {
    Value dict = list_new(vm, KIND_DICT);
    for (size_t i = 0; i < node->count; i += 2) {
        Value key = evaluate_child(vm, node, i);
        dict_set(vm, dict.object, key, evaluate_child(vm, node, i + 1));
    }
    return dict;
}

static Value evaluate_attribute(Vm *vm, const Node *node) {
    return value_attribute(vm, evaluate_child(vm, node, 0), node->value);
}

static Value evaluate_item(Vm *vm, const Node *node) {
    Value owner = evaluate_child(vm, node, 0);
    return value_item(vm, owner, evaluate_child(vm, node, 1));
}

static Value evaluate_slice(Vm *vm, const Node *node) {
    Value parts[4];
    for (size_t i = 0; i < COUNT_OF(parts); i++) parts[i] = evaluate_child(vm, node, i);
    return value_slice(vm, parts[0], parts[1], parts[2], parts[3]);
}

static void add_keyword(Vm *vm, Object **keywords, Value name, Value value) {
    if (dict_find(vm, *keywords, value_as_string(vm, name)))
        vm_fail(vm, "the argument '%.*s' is given twice", STR_ARG(text_of(name)));
    if (!*keywords) *keywords = heap_new(vm, 0);
    dict_set(vm, *keywords, name, value);
}

static Arguments evaluate_arguments(Vm *vm, const Node *call) {
    if (call->count == 1) return (Arguments){0};
    Value positional = list_new(vm, KIND_LIST);
    Object *keywords = NULL;
    for (size_t i = 1; i < call->count; i++) {
        const Node *argument = call->children[i];
        if (argument->kind == NODE_KEYWORD) {
            add_keyword(vm, &keywords, argument->value, evaluate_child(vm, argument, 0));
        } else if (argument->kind == NODE_SPREAD) {
            const Object *list = value_to_list(vm, evaluate_child(vm, argument, 0)).object;
            for (size_t k = 0; k < list->count; k++) list_push(vm, positional, list->items[k]);
        } else if (argument->kind == NODE_SPREAD_KEYWORDS) {
            Value dict = evaluate_child(vm, argument, 0);
            if (dict.kind != KIND_DICT) vm_fail_type(vm, "**", dict);
            for (size_t k = 0; k < dict.object->count; k += 2)
                add_keyword(vm, &keywords, dict.object->items[k], dict.object->items[k + 1]);
        } else {
            list_push(vm, positional, evaluate_expression(vm, argument));
        }
    }
    return (Arguments){positional.object->items, positional.object->count, keywords};
}

static Value evaluate_call(Vm *vm, const Node *node) {
    Value callee = evaluate_child(vm, node, 0);
    return value_call(vm, callee, evaluate_arguments(vm, node));
}

static Value evaluate_filter(Vm *vm, const Node *node) {
    Value subject = evaluate_child(vm, node, 0);
    if (vm->flow != FLOW_NORMAL) return subject; /* break or continue left a filter block */
    return builtin_apply(vm, node->builtin, node->value, subject, evaluate_arguments(vm, node));
}

static Value evaluate_not(Vm *vm, const Node *node) {
    return value_bool(!value_truth(evaluate_child(vm, node, 0)));
}

static Value evaluate_sign(Vm *vm, const Node *node) {
    Value operand = evaluate_child(vm, node, 0);
    if (node->op == OPERATOR_SUBTRACT) return value_negate(vm, operand);
    return is_integer(operand) ? value_int(operand.integer) : value_float(value_as_real(vm, operand));
}

static Value evaluate_chain(Vm *vm, const Node *node) {
    Value left = evaluate_child(vm, node, 0);
    for (size_t i = 1; i < node->count; i++) {
        Operator op = node->children[i]->op;
        if (op >= OPERATOR_AND && value_truth(left) == (op == OPERATOR_OR)) break;
        Value right = evaluate_child(vm, node->children[i], 0);
        if (op >= OPERATOR_EQUAL && op < OPERATOR_AND) {
            bool holds = value_compare(vm, op, left, right); /* a < b < c is a < b and b < c */
            if (!holds || i + 1 == node->count) return value_bool(holds);
        }
        left = op < OPERATOR_EQUAL ? value_calculate(vm, op, left, right) : right;
    }
    return left;
}

static Value evaluate_conditional(Vm *vm, const Node *node) {
    const Node *chosen = node->children[value_truth(evaluate_child(vm, node, 0)) ? 1 : 2];
    return chosen ? evaluate_expression(vm, chosen) : value_undefined(LITERAL("else"));
}

static Value evaluate_capture(Vm *vm, const Node *node) {
    Value *outer = capture_begin(vm);
    scope_run(vm, vm->scope, node->children[0], NONE);
    return capture_end(vm, outer);
}

static Value evaluate_macro(Vm *vm, const Node *node) {
    Value macro = list_new(vm, KIND_MACRO);
    macro.object->node = node;
    macro.object->scope = vm->scope;
    return macro;
}

Value evaluate_expression(Vm *vm, const Node *node) {
    static Value (*const rules[])(Vm *, const Node *) = {[NODE_CONSTANT] = evaluate_constant,
                                                         [NODE_NAME] = evaluate_name,
                                                         [NODE_LIST] = evaluate_list,
                                                         [NODE_TUPLE] = evaluate_list,
                                                         [NODE_DICT] = evaluate_dict,
                                                         [NODE_ATTRIBUTE] = evaluate_attribute,
                                                         [NODE_ITEM] = evaluate_item,
                                                         [NODE_SLICE] = evaluate_slice,
                                                         [NODE_CALL] = evaluate_call,
                                                         [NODE_FILTER] = evaluate_filter,
                                                         [NODE_TEST] = evaluate_filter,
                                                         [NODE_NOT] = evaluate_not,
                                                         [NODE_SIGN] = evaluate_sign,
                                                         [NODE_CHAIN] = evaluate_chain,
                                                         [NODE_CONDITIONAL] = evaluate_conditional,
                                                         [NODE_CAPTURE] = evaluate_capture,
                                                         [NODE_MACRO] = evaluate_macro};
    uint32_t outer_line = vm->line;
    vm->line = node->line;
    vm_descend(vm);
    Value value = rules[node->kind](vm, node);
    vm_ascend(vm);
    vm->line = outer_line;
    return value;
}
