/* The limits of a render, and its mark-and-sweep heap. */
#include <stdarg.h>
#include <stdio.h>

#include "text/jinja/value.h"

enum {
    MAX_DEPTH = 1200, /* over 100 levels of a recursive macro, in under 1 MiB of stack */
    MIN_GARBAGE = 16 << 10
};

void vm_fail(Vm *vm, const char *format, ...) {
    char cause[sizeof vm->error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    error_set(vm->error, ERROR_TEMPLATE, "template line %u: %s", vm->line, cause);
    longjmp(vm->failure, 1);
}

void vm_fail_memory(Vm *vm) {
    (void)fail_memory(vm->error);
    longjmp(vm->failure, 1);
}

void vm_fail_type(Vm *vm, const char *what, Value value) {
    if (value.kind == KIND_UNDEFINED) vm_fail(vm, "'%.*s' is undefined", STR_ARG(text_of(value)));
    vm_fail(vm, "%s cannot take a value of type %s", what, value_type_name(value));
}

static void give_up(Vm *vm, const char *amount) {
    vm->exhausted = true;
    vm_fail(vm, "rendering takes too %s", amount);
}

void vm_charge(Vm *vm, uint64_t steps) {
    if (steps > vm->steps_left) give_up(vm, "many steps");
    vm->steps_left -= steps;
}

void vm_descend(Vm *vm) {
    vm_charge(vm, 1);
    if (++vm->depth > MAX_DEPTH) vm_fail(vm, "calls or values are nested too deeply");
}

static void reserve(Vm *vm, size_t bytes) {
    if (bytes > vm->memory_limit - vm->held) give_up(vm, "much memory");
    vm->held += bytes;
}

Object *heap_new(Vm *vm, size_t bytes) {
    size_t weight = sizeof(Object) + bytes;
    vm_charge(vm, 2);
    reserve(vm, weight);
    Object *object = mem_resize(NULL, 1, weight); /* spare room is left untouched */
    if (!object) vm_fail_memory(vm);
    memset(object, 0, sizeof *object);
    object->weight = weight;
    object->older = vm->newest;
    vm->newest = object;
    heap_pin(vm, object);
    return object;
}

void *heap_resize(Vm *vm, Object *object, void *block, size_t old_bytes, size_t bytes) {
    reserve(vm, bytes - old_bytes);
    object->weight += bytes - old_bytes;
    void *resized = mem_resize(block, 1, bytes);
    if (!resized) vm_fail_memory(vm);
    return resized;
}

void heap_pin(Vm *vm, Object *object) {
    if (!mem_grow(&vm->pins, &vm->pin_capacity, vm->pin_count + 1, sizeof *vm->pins)) vm_fail_memory(vm);
    vm->pins[vm->pin_count++] = object;
}

static void reach(Object *object, Object **pending) {
    if (!object || object->reached) return;
    object->reached = true;
    object->pending = *pending;
    *pending = object;
}

static void sweep(Vm *vm) {
    for (Object **link = &vm->newest; *link;) {
        Object *object = *link;
        if (object->reached) {
            object->reached = false;
            link = &object->older;
            continue;
        }
        *link = object->older;
        vm->held -= object->weight;
        mem_free(object->items);
        mem_free(object->table);
        mem_free(object);
    }
}

void heap_unpin(Vm *vm, size_t pin_count) {
    vm->pin_count = pin_count;
    if (vm->held < vm->collect_at) return;
    Object *pending = NULL;
    for (size_t i = 0; i < pin_count; i++) reach(vm->pins[i], &pending);
    while (pending) {
        Object *object = pending;
        pending = object->pending;
        reach(object->scope, &pending);
        for (size_t i = 0; i < object->count; i++) reach(object->items[i].object, &pending);
    }
    sweep(vm);
    /* In proportion to what survives, so that collecting costs a constant for each byte allocated. */
    vm->collect_at = vm->held + vm->held / 2 + MIN_GARBAGE;
}

void heap_free(Vm *vm) {
    sweep(vm);
    mem_free(vm->pins);
    buffer_free(&vm->scratch);
}
