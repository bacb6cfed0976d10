#include "program/window.h"

#include "base/size.h"

enum { RINGS_IN_USE = 3 }; /* at the least: a sequence's own, and two snapshots */

/* 0 if some op needs more than a window's entries, or writes them out of turn. */
static uint32_t widest_window(const Program *program, uint32_t state) {
    uint32_t widest = 0;
    for (const Op *op = program->ops; op < program->ops + program->op_count; op++) {
        if (op->kind == OP_SPARSE && op->sparse.near == state) widest = MAX(widest, op->sparse.window);
        if (op->kind == OP_SPARSE && op->sparse.far == state) return 0;
        if (op->kind != OP_ATTENTION || op->attention.state != state) continue;
        if (!op->attention.window || op->attention.sees_ahead || (op->in[1] && op_drafts(program, op)))
            return 0;
        widest = MAX(widest, op->attention.window);
    }
    return widest;
}

void program_use_rings(Program *program, uint32_t context) {
    for (uint32_t i = 0; i < program->state_count; i++) {
        State *state = &program->states[i];
        uint32_t window = widest_window(program, i);
        if (!window || (uint64_t)window * RINGS_IN_USE > context) continue;
        state->window = window;
        if (is_coarse(state->key_format)) state->key_format = state->value_format = KV_INT8;
    }
}

bool program_has_slots(const Program *program) {
    for (const State *state = program->states; state < program->states + program->state_count; state++)
        if (state->window) return true;
    return program_sizes(program).recurrent_floats > 0 || program_has_tails(program);
}
