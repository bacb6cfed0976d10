#include "device/cpu/hoist.h"

#include <string.h>

#include "program/sources.h"

/* Attention that stores nothing needs only its own queries, so whole layers that share keys can leave rows
 * out. */
static bool needs_every_row(const Op *op) {
    OpKind kind = op->kind;
    return op_is_source(kind) || kind == OP_BIDIRECTIONAL || (kind == OP_ATTENTION && op->in[1]) ||
           kind == OP_BLEND || kind == OP_SUM || kind == OP_RELATIVE || op_is_recurrent(kind);
}

/* Narrows each value whose readers all work on selected rows. `wide_readers` is room to count the others. */
static void narrow_values(const Program *program, Value *values, uint32_t *wide_readers) {
    for (uint32_t i = program->op_count; i-- > 0;) {
        const Op *op = &program->ops[i];
        Value *out = &values[op->out];
        if (out->readers && !wide_readers[op->out] && !out->tapped && !needs_every_row(op))
            out->selected = true;
        bool wide = !out->selected || (op->kind == OP_SELECT && op->select.followers);
        for (int j = 0; j < OP_MAX_INPUTS; j++) wide_readers[op->in[j]] += wide;
    }
}

static void append_op(Program *program, Op op) {
    program->values[op.out].producer = program->op_count;
    program->ops[program->op_count++] = op;
}

/* The value that holds the selected rows of `wide`, made now if `twins` has none. */
static ValueId selected_twin(Program *program, ValueId *twins, ValueId wide, uint32_t layer) {
    if (!twins[wide]) {
        const Value *value = &program->values[wide];
        twins[wide] = program->value_count++;
        program->values[twins[wide]] = (Value){value->type, value->width, .selected = true};
        append_op(program, (Op){.kind = OP_SELECT, .layer = layer, .in = {wide}, .out = twins[wide]});
    }
    program->values[twins[wide]].readers++;
    return twins[wide];
}

bool hoist_selection(const Program *program, Arena *arena, Program *out) {
    size_t count = program->value_count;
    *out = *program;
    out->arena = (Arena){0};
    out->ops = ARENA_NEW(arena, Op, program->op_count + count);
    out->values = ARENA_NEW(arena, Value, 2 * count);
    uint32_t *wide_readers = ARENA_NEW(arena, uint32_t, count);
    ValueId *twins = ARENA_NEW(arena, ValueId, count);
    if (!out->ops || !out->values || !wide_readers || !twins) return false;
    memcpy(out->values, program->values, count * sizeof(Value));
    narrow_values(program, out->values, wide_readers);

    out->op_count = 0;
    for (uint32_t i = 0; i < program->op_count; i++) {
        Op op = program->ops[i];
        bool takes_selected = out->values[op.out].selected && op.kind != OP_SELECT;
        for (int j = 0; takes_selected && j < OP_MAX_INPUTS && op.in[j]; j++)
            if (!out->values[op.in[j]].selected) op.in[j] = selected_twin(out, twins, op.in[j], op.layer);
        append_op(out, op);
    }
    return true;
}
