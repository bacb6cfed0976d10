/* Runs the syntax tree. */
#pragma once

#include "text/jinja/syntax.h"

/* evaluate.c */
Value evaluate_expression(Vm *vm, const Node *node);

/* execute.c */
void execute_statement(Vm *vm, const Node *node);
/* Makes a new scope inside `outer` the current one. Returns the one to go back to. */
Object *scope_enter(Vm *vm, Object *outer, const Node *scope);
void scope_assign(Vm *vm, const Node *target, Value value);
/* Runs the body of a NODE_SCOPE, with its names bound to `value` if it has any. */
void scope_run(Vm *vm, Object *outer, const Node *scope, Value value);
/* Output between these two becomes a string. The first returns what the second needs. */
Value *capture_begin(Vm *vm);
Value capture_end(Vm *vm, Value *outer);

/* calls.c */
Value value_call(Vm *vm, Value callee, Arguments arguments);

/* loop.c */
void loop_run(Vm *vm, const Node *node, Object *outer, Value sequence, int64_t depth);
/* Calling `loop` in a recursive loop. */
Value loop_recurse(Vm *vm, const Object *loop, Arguments arguments);
size_t loop_length(Vm *vm, Object *loop);
/* Absent if there is no such attribute. */
Value loop_attribute(Vm *vm, Object *loop, Value name);
