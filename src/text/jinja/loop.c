/* For loops and their `loop` variable. Items are fetched and filtered no sooner than they are needed, because
 * a filter may read a namespace that the body changes. */
#include "text/jinja/builtins.h"

/* The items of a loop object. */
enum { LOOP_SOURCE, LOOP_FETCHED, LOOP_DEPTH, LOOP_LAST_CHANGED };

static bool passes_filter(Vm *vm, const Object *loop, Value item) {
    const Node *filter = loop->node->children[FOR_FILTER];
    if (!filter) return true;
    Object *previous = scope_enter(vm, loop->scope, filter);
    scope_assign(vm, filter->children[SCOPE_BINDINGS], item);
    bool passes = value_truth(evaluate_expression(vm, filter->children[SCOPE_BODY]));
    vm->scope = previous;
    return passes;
}

/* The item at `index`, or absent if the loop ends before it. */
static Value fetch(Vm *vm, Object *loop, size_t index) {
    Value fetched = loop->items[LOOP_FETCHED];
    size_t pins = vm->pin_count;
    for (Value item; fetched.object->count <= index; heap_unpin(vm, pins)) {
        if (!iterator_next(vm, loop->items[LOOP_SOURCE], &item)) return (Value){0};
        if (passes_filter(vm, loop, item)) list_push(vm, fetched, item);
    }
    return fetched.object->items[index];
}

void loop_run(Vm *vm, const Node *node, Object *outer, Value sequence, int64_t depth) {
    Value state[] = {value_iterate(vm, sequence), list_new(vm, KIND_LIST), value_int(depth), NONE};
    Value loop = list_of(vm, KIND_LOOP, state, COUNT_OF(state));
    loop.object->node = node;
    loop.object->scope = outer;
    Object *with_loop = heap_new(vm, 0);
    with_loop->scope = outer;
    dict_set(vm, with_loop, LITERAL("loop"), loop);

    bool completed = false; /* in Jinja2, `else` runs unless some pass reaches the end of the body */
    size_t pins = vm->pin_count;
    Value item;
    for (size_t i = 0; (item = fetch(vm, loop.object, i)).kind != KIND_ABSENT; i++) {
        loop.object->position = i;
        scope_run(vm, with_loop, node->children[FOR_BODY], item);
        heap_unpin(vm, pins);
        Flow flow = vm->flow;
        vm->flow = FLOW_NORMAL;
        completed |= flow == FLOW_NORMAL;
        if (flow == FLOW_BREAK) break;
    }
    if (!completed && node->children[FOR_ELSE]) scope_run(vm, outer, node->children[FOR_ELSE], NONE);
}

Value loop_recurse(Vm *vm, const Object *loop, Arguments arguments) {
    if (!(loop->node->flags & LOOP_RECURSIVE)) vm_fail(vm, "only a recursive loop can be called");
    if (arguments.count != 1 || arguments.keywords) vm_fail(vm, "a recursive loop takes one argument");
    Value *outer = capture_begin(vm);
    loop_run(vm, loop->node, loop->scope, arguments.positional[0], loop->items[LOOP_DEPTH].integer + 1);
    return capture_end(vm, outer);
}

size_t loop_length(Vm *vm, Object *loop) {
    fetch(vm, loop, SIZE_MAX);
    return loop->items[LOOP_FETCHED].object->count;
}

Value loop_attribute(Vm *vm, Object *loop, Value name) {
    Str word = text_of(name);
    int64_t index = (int64_t)loop->position, depth = loop->items[LOOP_DEPTH].integer;
    if (str_is(word, "index0")) return value_int(index);
    if (str_is(word, "index")) return value_int(index + 1);
    if (str_is(word, "first")) return value_bool(index == 0);
    if (str_is(word, "last")) return value_bool(fetch(vm, loop, index + 1).kind == KIND_ABSENT);
    if (str_is(word, "previtem") && index > 0) return fetch(vm, loop, index - 1);
    if (str_is(word, "nextitem")) return fetch(vm, loop, index + 1);
    if (str_is(word, "length")) return value_int((int64_t)loop_length(vm, loop));
    if (str_is(word, "revindex")) return value_int((int64_t)loop_length(vm, loop) - index);
    if (str_is(word, "revindex0")) return value_int((int64_t)loop_length(vm, loop) - index - 1);
    if (str_is(word, "depth")) return value_int(depth);
    if (str_is(word, "depth0")) return value_int(depth - 1);
    return (Value){0};
}

static Value cycle(const Call *call) {
    if (call->rest.count == 0) vm_fail(call->vm, "cycle needs more arguments");
    return call->rest.positional[call->self.object->position % call->rest.count];
}

static Value changed(const Call *call) {
    Value now = list_of(call->vm, KIND_TUPLE, call->rest.positional, call->rest.count);
    Value *last = &call->self.object->items[LOOP_LAST_CHANGED];
    bool differs = !value_equal(call->vm, *last, now);
    *last = now;
    return value_bool(differs);
}

const Builtin loop_methods[] = {{"cycle", cycle, "*"}, {"changed", changed, "*"}, {0}};
