#include "base/size.h"
#include "device/reference/ops.h"
#include "device/reference/reference.h"

bool allocate_logs(Reference *r) {
    const Program *p = r->program;
    size_t largest = 0;
    if (!(r->logs = arena_alloc(&r->arena, p->op_count, sizeof *r->logs))) return false;
    for (uint32_t i = 0; i < p->op_count; i++) {
        const Op *op = &p->ops[i];
        if (!op_is_recurrent(op->kind)) continue;
        largest = MAX(largest, p->states[recurrent_state_of(op)].floats);
        for (int j = 0; j < OP_MAX_INPUTS; j++)
            if (!(r->logs[i][j] = arena_alloc(&r->arena, DECODE_TILE, value_row_bytes(p, op->in[j]))))
                return false;
    }
    return (r->spare_state = ARENA_NEW(&r->arena, float, largest));
}

static void run_recurrent(Reference *r, const Op *op, const StepSequence *sequence) {
    size_t floats = r->program->states[recurrent_state_of(op)].floats;
    float *state = (float *)r->states[recurrent_state_of(op)].bytes + sequence->slot * floats;
    if (sequence->index == 0) memset(state, 0, floats * sizeof *state);
    if (sequence->tentative) state = memcpy(r->spare_state, state, floats * sizeof *state);
    for (uint32_t row = sequence->first_row; row < sequence->first_row + sequence->rows; row++) {
        const float *in[OP_MAX_INPUTS];
        for (int i = 0; i < OP_MAX_INPUTS; i++) {
            size_t width = value_width(r->program, op->in[i]);
            float *log = r->logs[op - r->program->ops][i];
            in[i] = r->step->kind == STEP_REPLAY ? log + (r->step->logged_row + row) * width
                                                 : row_of(r, op->in[i], row);
            if (sequence->tentative) memcpy(log + row * width, in[i], width * sizeof *log);
        }
        float *out = row_of(r, op->out, row);
        if (op->kind == OP_CONV)
            reference_conv(&op->conv, state, in[0], value_width(r->program, op->out), out);
        if (op->kind == OP_POOL)
            reference_pool(&op->pool, state, sequence->index + (row - sequence->first_row), in[0],
                           op->in[1] ? in[1] : NULL, value_width(r->program, op->in[0]), out);
        if (op->kind == OP_DELTA) reference_delta(&op->delta, state, in[0], in[1], in[2], out);
        if (op->kind == OP_MAMBA) reference_mamba(&op->mamba, state, in[0], in[1], out);
    }
}

static void run_attention(Reference *r, const Op *op, const StepSequence *s) {
    uint32_t state = op->attention.state;
    PagedCache cache = {&r->program->states[state], (float *)r->states[state].bytes, s->pages};
    for (uint32_t i = 0, row = s->first_row; op->in[1] && i < s->rows; i++, row++)
        reference_store(cache, s->index + i, row_of(r, op->in[1], row), row_of(r, op->in[2], row));
    for (uint32_t i = 0, row = s->first_row; i < s->rows; i++, row++)
        reference_attention(&op->attention, cache, s->index + i,
                            sequence_start(&op->attention, s, s->index + i),
                            sequence_last(&op->attention, s, s->index + i), row_of(r, op->in[0], row),
                            r->scores, row_of(r, op->out, row));
}

static void run_stateless(Reference *r, const Op *op, const StepSequence *s) {
    const Program *p = r->program;
    StepSequence seen =
        op->kind == OP_BIDIRECTIONAL && op->bidirectional.whole_step ? (StepSequence){0, r->step->rows} : *s;
    KeysAndValues all = {row_of(r, op->in[1], seen.first_row), row_of(r, op->in[2], seen.first_row),
                         seen.rows, value_width(p, op->in[1]), value_width(p, op->in[2])};
    for (uint32_t i = 0, row = s->first_row; i < s->rows; i++, row++) {
        const float *x = row_of(r, op->in[0], row);
        float *out = row_of(r, op->out, row);
        if (op->kind == OP_BIDIRECTIONAL)
            reference_bidirectional(&op->bidirectional, all, x, r->scores, out);
        else if (op->kind == OP_RELATIVE)
            reference_relative(&op->relative, all, i, x, r->scores, out);
        else
            reference_blend(&op->blend, x, i, s->rows, value_width(p, op->out), row_of(r, op->in[1], row),
                            value_width(p, op->in[1]) / op->blend.taps, out);
    }
}

void run_sequences(Reference *r, const Op *op) {
    for (uint32_t i = 0; i < r->step->sequence_count; i++)
        (op_is_recurrent(op->kind)  ? run_recurrent
         : op->kind == OP_ATTENTION ? run_attention
                                    : run_stateless)(r, op, &r->step->sequences[i]);
}
