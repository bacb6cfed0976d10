/* Statements, scopes and output. */
#include "text/jinja/interpreter.h"
#include "text/jinja/marked_string.h"

Object *scope_enter(Vm *vm, Object *outer, const Node *scope) {
    Object *previous = vm->scope;
    vm->scope = heap_new(vm, 0);
    vm->scope->scope = outer;
    const Node *hidden = scope->children[SCOPE_HIDDEN];
    for (size_t i = 0; i < hidden->count; i++)
        dict_set(vm, vm->scope, hidden->children[i]->value, value_undefined(hidden->children[i]->value));
    return previous;
}

void scope_assign(Vm *vm, const Node *target, Value value) {
    if (target->kind == NODE_NAME) {
        dict_set(vm, vm->scope, target->value, value);
    } else if (target->kind == NODE_ATTRIBUTE) {
        Value owner = evaluate_expression(vm, target->children[0]);
        if (owner.kind != KIND_NAMESPACE) vm_fail_type(vm, "assigning an attribute", owner);
        dict_set(vm, owner.object, target->value, value);
    } else {
        const Object *parts = value_to_list(vm, value).object;
        if (parts->count != target->count)
            vm_fail(vm, "cannot unpack %zu values into %zu", parts->count, target->count);
        for (size_t i = 0; i < parts->count; i++) scope_assign(vm, target->children[i], parts->items[i]);
    }
}

void scope_run(Vm *vm, Object *outer, const Node *scope, Value value) {
    Object *previous = scope_enter(vm, outer, scope);
    if (scope->children[SCOPE_BINDINGS]) scope_assign(vm, scope->children[SCOPE_BINDINGS], value);
    execute_statement(vm, scope->children[SCOPE_BODY]);
    vm->scope = previous;
}

/* The text lies in a list of one, where the collector sees it. */
Value *capture_begin(Vm *vm) {
    Value *outer = vm->capture, empty = EMPTY;
    vm->capture = list_of(vm, KIND_LIST, &empty, 1).object->items;
    return outer;
}

Value capture_end(Vm *vm, Value *outer) {
    Value text = *vm->capture;
    vm->capture = outer;
    return text;
}

static void write_output(Vm *vm, Value text) {
    if (vm->capture) {
        string_append(vm, vm->capture, text);
        return;
    }
    if (text.size == 0) return;
    if (vm->out->text.size + text.size > vm->memory_limit / 4) vm_fail(vm, "the output is too long");
    buffer_add(&vm->out->text, text_of(text));
    char *marks = buffer_extend(&vm->out->untrusted, text.size);
    if (!marks || vm->out->text.failed) vm_fail_memory(vm);
    string_copy_marks(text, marks);
}

static void execute_if(Vm *vm, const Node *node) {
    for (size_t i = 0; i < node->count; i += 2) {
        if (!node->children[i] || value_truth(evaluate_expression(vm, node->children[i]))) {
            execute_statement(vm, node->children[i + 1]);
            return;
        }
    }
}

/* Statements that start by evaluating their first child. */
static void execute_with_value(Vm *vm, const Node *node) {
    Value value = node->children[0] ? evaluate_expression(vm, node->children[0]) : NONE;
    if (vm->flow != FLOW_NORMAL) return; /* break or continue left a set or filter block */
    switch (node->kind) {
    case NODE_PRINT: write_output(vm, value_to_string(vm, value)); break;
    case NODE_SET: scope_assign(vm, node->children[1], value); break;
    case NODE_FOR: loop_run(vm, node, vm->scope, value, 1); break;
    default: scope_run(vm, vm->scope, node->children[1], value);
    }
}

void execute_statement(Vm *vm, const Node *node) {
    size_t pins = vm->pin_count;
    vm->line = node->line;
    vm_descend(vm);
    switch (node->kind) {
    case NODE_BLOCK:
        for (size_t i = 0; i < node->count && vm->flow == FLOW_NORMAL; i++)
            execute_statement(vm, node->children[i]);
        break;
    case NODE_IF: execute_if(vm, node); break;
    case NODE_BREAK: vm->flow = FLOW_BREAK; break;
    case NODE_CONTINUE: vm->flow = FLOW_CONTINUE; break;
    default: execute_with_value(vm, node);
    }
    vm_ascend(vm);
    heap_unpin(vm, pins);
}
