#include "program/share.h"

#include "base/size.h"
#include "program/channels.h"

enum { MOST_OP_STATES = 2 };

/* Lists the members of `op` that name a state. Returns how many. */
static uint32_t states_of(Op *op, uint32_t *states[MOST_OP_STATES]) {
    uint32_t count = 0;
    switch (op->kind) {
    case OP_ATTENTION: states[count++] = &op->attention.state; break;
    case OP_POOL: states[count++] = &op->pool.state; break;
    case OP_KEEP: states[count++] = &op->keep.state; break;
    case OP_INDEX: states[count++] = &op->index.state; break;
    case OP_CONV: states[count++] = &op->conv.state; break;
    case OP_DELTA: states[count++] = &op->delta.state; break;
    case OP_MAMBA: states[count++] = &op->mamba.state; break;
    case OP_SPARSE:
        if (op->sparse.far != NO_STATE) states[count++] = &op->sparse.far;
        if (op->sparse.near != NO_STATE) states[count++] = &op->sparse.near;
        break;
    default: break;
    }
    return count;
}

static void tie_layers(const Program *program, uint32_t first, uint32_t last, bool *can_cut) {
    for (uint32_t layer = first + 1; layer <= last && layer < program->layers; layer++)
        can_cut[layer] = false;
}

bool program_find_cuts(const Program *program, bool *can_cut, Error *error) {
    const Op **first_users = mem_alloc(program->state_count + 1, sizeof(const Op *));
    if (!first_users) return fail_memory(error);
    for (uint32_t layer = 0; layer < program->layers; layer++) can_cut[layer] = layer > 0;
    for (const Op *op = program->ops; op < program->ops + program->op_count; op++) {
        Op copy = *op;
        uint32_t *states[MOST_OP_STATES];
        for (uint32_t i = 0, count = states_of(&copy, states); i < count; i++) {
            if (!first_users[*states[i]]) first_users[*states[i]] = op;
            tie_layers(program, first_users[*states[i]]->layer, op->layer, can_cut);
        }
        for (int i = 0; i < OP_MAX_INPUTS && op->in[i]; i++) {
            const Value *in = &program->values[op->in[i]];
            if (in->type == VALUE_PICKS || in->selected)
                tie_layers(program, value_producer(program, op->in[i])->layer, op->layer, can_cut);
        }
        /* Only the first share gets the step's own embeddings, and only the last is read. */
        if ((op->kind == OP_EMBED || op->kind == OP_INPUT) && !op_drafts(program, op))
            tie_layers(program, 0, op->layer, can_cut);
        if (program->values[op->out].tapped) tie_layers(program, op->layer, program->layers, can_cut);
    }
    mem_free((void *)first_users);
    return true;
}

typedef struct Copier {
    const Program *whole;
    ShareRule rule;
    Builder builder;
    ValueId *names;
    uint32_t *last_read;   /* by value: a layer */
    uint32_t *state_names; /* one more than the share's index, or 0 */
    uint32_t *blocks;      /* by value: for one whose channels are divided, the Portion's */
} Copier;

static bool crosses(const Copier *c, ValueId value, uint32_t cut) {
    return value_producer(c->whole, value)->layer < cut && c->last_read[value] >= cut;
}

static uint32_t take_inputs(Copier *c) {
    uint32_t width = 0, at = 0;
    for (ValueId v = 1; v < c->whole->value_count; v++)
        if (crosses(c, v, c->rule.first)) width += value_width(c->whole, v);
    ValueId all = width ? op_input(&c->builder, width) : 0;
    for (ValueId v = 1; v < c->whole->value_count; v++) {
        if (!crosses(c, v, c->rule.first)) continue;
        uint32_t own = value_width(c->whole, v);
        c->names[v] = own == width ? all : op_slice(&c->builder, all, at, own);
        at += own;
    }
    return width;
}

static ValueId give_outputs(Copier *c) {
    ValueId all = 0;
    for (ValueId v = 1; v < c->whole->value_count; v++)
        if (crosses(c, v, c->rule.end)) all = all ? op_join(&c->builder, all, c->names[v], 1) : c->names[v];
    return builder_tap(&c->builder, all);
}

static void copy_op(Copier *c, const Op *own) {
    Builder *b = &c->builder;
    Op op = *own;
    uint32_t *states[MOST_OP_STATES], width = value_width(c->whole, op.out);
    b->layer = op.layer - c->rule.first;
    b->drafts = op_drafts(c->whole, own);
    for (int i = 0; i < OP_MAX_INPUTS; i++) op.in[i] = c->names[op.in[i]];
    for (uint32_t i = 0, count = states_of(&op, states); i < count; i++) {
        uint32_t *name = &c->state_names[*states[i]];
        if (!*name) *name = 1 + builder_add_state(b, c->whole->states[*states[i]]);
        *states[i] = *name - 1;
    }
    Portion portion = {c->rule.part, c->rule.parts, MAX(c->blocks[own->in[0]], c->blocks[own->out])};
    bool partial = op.kind == OP_PROJECT && c->blocks[own->in[0]];
    if (c->blocks[own->out]) width = portion_size(portion, width);
    if (partial) op.project = channels_read(b, op.project, portion);
    if (op.kind == OP_PROJECT && c->blocks[own->out]) op.project = channels_written(b, op.project, portion);
    ValueId out;
    if (op.kind == OP_EXPERTS) {
        ExpertBank bank = c->whole->banks[op.experts.bank];
        partial = portion.count > 1 && op_has_channels(c->whole, own);
        out = op_experts(b, op.in[0], op.in[1], partial ? channels_of_bank(b, bank, portion) : bank,
                         op.experts);
    } else {
        out = builder_emit(b, op, width);
    }
    if (partial) out = builder_emit(b, (Op){.kind = OP_SUM, .in = {out}, .sum = c->rule.sum}, width);
    c->names[own->out] = c->whole->values[own->out].tapped ? builder_tap(b, out) : out;
}

static bool copy_ops(Copier *c, Share *share, Error *error) {
    const Op *ops = c->whole->ops, *end = ops + c->whole->op_count;
    if (c->rule.parts > 1 && !channels_find(c->whole, c->rule.parts, c->blocks, error)) return false;
    for (const Op *op = ops; op < end; op++)
        for (int i = 0; i < OP_MAX_INPUTS; i++) c->last_read[op->in[i]] = op->layer;
    builder_start(&c->builder, error);
    share->in_width = take_inputs(c);
    for (const Op *op = ops; op < end; op++)
        if (op->layer >= c->rule.first && op->layer < c->rule.end) copy_op(c, op);
    if (c->rule.end < c->whole->layers && c->rule.parts < 2) share->out = give_outputs(c);
    return builder_finish(&c->builder, &share->program);
}

bool program_share(const Program *whole, ShareRule rule, Share *share, ValueId *names, Error *error) {
    Arena arena = {0};
    Copier c = {whole,
                rule,
                .names = memset(names, 0, whole->value_count * sizeof *names),
                ARENA_NEW(&arena, uint32_t, whole->value_count),
                ARENA_NEW(&arena, uint32_t, whole->state_count),
                ARENA_NEW(&arena, uint32_t, whole->value_count)};
    *share = (Share){0};
    bool ok =
        ((c.last_read && c.state_names && c.blocks) || fail_memory(error)) && copy_ops(&c, share, error);
    arena_free(&arena);
    return ok;
}

uint64_t share_sent_bytes(const Share *share) {
    const Program *program = &share->program;
    uint64_t bytes = value_row_bytes(program, share->out);
    for (const Op *op = program->ops; op < program->ops + program->op_count; op++)
        if (op->kind == OP_SUM) bytes += value_row_bytes(program, op->out);
    return bytes;
}
