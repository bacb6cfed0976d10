/* Three patterns fuse, whatever the family:
 *  - a cheap op is deferred into its readers, which redo it as they load (norms, gates, activations, RoPE,
 *    convolution, routes);
 *  - a scale, a gate and sums are absorbed by the product, norm or mix whose result they take;
 *  - projections of one input are hoisted into one instruction. */
#include "program/fusion.h"

typedef struct Use {
    const Op *reader; /* the last one */
    uint32_t product_readers;
    bool deferred;
    bool taken;  /* its op is part of an instruction */
    bool stored; /* by an earlier instruction than the one being made */
} Use;

typedef struct Fuser {
    const Program *program;
    FusionRules rules;
    Use *uses; /* [value] */
} Fuser;

/* The op that alone reads `value`, if it is in the same layer and of that kind. */
static const Op *sole_reader(const Fuser *f, ValueId value, OpKind kind) {
    const Op *reader = f->uses[value].reader;
    bool alone = value_is_private(f->program, value);
    return alone && reader->kind == kind && reader->layer == value_producer(f->program, value)->layer ? reader
                                                                                                      : NULL;
}

static bool only_products_read(const Fuser *f, ValueId value) {
    const Value *v = &f->program->values[value];
    return !v->tapped && v->readers == f->uses[value].product_readers;
}

static bool is_usual_gate(const Fuser *f, const Op *gate) {
    return source_takes_activation(gate->gate.activation) &&
           value_width(f->program, gate->in[1]) == value_width(f->program, gate->out);
}

static bool gate_defers(const Fuser *f, const Op *gate) {
    return is_usual_gate(f, gate) && only_products_read(f, gate->out);
}

static bool feeds_mix(const Fuser *f, ValueId value, int input) {
    const Op *mix = sole_reader(f, value, OP_MIX);
    return f->rules.mixes && mix && mix->in[input] == value;
}

/* Whether `value` is an attention's queries, keys or values, in heads of that width. */
static bool feeds_heads(const Fuser *f, ValueId value, uint32_t head_width) {
    if (!f->rules.heads) return false;
    const Op *op = sole_reader(f, value, OP_ATTENTION);
    if (!op && !(op = sole_reader(f, value, OP_BIDIRECTIONAL))) return false;
    uint32_t heads = op->kind == OP_ATTENTION ? op->attention.heads : op->bidirectional.heads;
    return value_width(f->program, op->in[2] == value ? op->out : op->in[0]) == heads * head_width;
}

static bool rope_defers(const Fuser *f, const Op *rope) {
    return !rope->rope.first && !rope->in[1] && feeds_heads(f, rope->out, rope->rope.head_width);
}

static bool norm_defers(const Fuser *f, const Op *norm) {
    uint32_t group = norm->norm.group;
    const Op *rope = sole_reader(f, norm->out, OP_ROPE), *gate = sole_reader(f, norm->out, OP_GATE);
    if (norm->norm.centred || norm->norm.bias) return false;
    if (rope) return rope->rope.head_width == group && rope_defers(f, rope);
    if (feeds_heads(f, norm->out, group)) return true;
    return f->rules.source_takes_norm(group, value_width(f->program, norm->out)) &&
           (gate ? gate->in[0] == norm->out && gate_defers(f, gate) : only_products_read(f, norm->out));
}

static bool defers(const Fuser *f, const Op *op) {
    const Op *reader = f->uses[op->out].reader;
    switch (op->kind) {
    case OP_NORM: return norm_defers(f, op);
    case OP_GATE: return gate_defers(f, op) || (is_usual_gate(f, op) && feeds_mix(f, op->out, 0));
    case OP_ACTIVATE:
        return feeds_mix(f, op->out, 1) ||
               (op->activation == ACTIVATION_SILU && only_products_read(f, op->out));
    case OP_ROPE: return rope_defers(f, op);
    case OP_CONV:
        return f->rules.delta_takes_conv && !op->conv.bias && op->conv.activation == ACTIVATION_SILU &&
               sole_reader(f, op->out, OP_DELTA) && reader->in[0] == op->out &&
               f->rules.delta_takes_conv(&reader->delta);
    case OP_ROUTE:
        return f->rules.routes && !route_reads_words(&op->route) &&
               f->program->values[op->out].readers == 1; /* the experts store it */
    default: return false;
    }
}

static FusedInput unwrap(const Fuser *f, ValueId value) {
    FusedInput in = {value};
    while (f->uses[in.value].deferred) {
        const Op *op = value_producer(f->program, in.value);
        if (op->kind == OP_NORM) in.norm = op;
        if (op->kind == OP_GATE) in.gate = op;
        if (op->kind == OP_ROPE) in.rope = op;
        if (op->kind == OP_CONV) in.conv = op;
        if (op->kind == OP_ROUTE) in.route = op;
        if (op->kind == OP_ACTIVATE) in.activate = op;
        in.value = op->in[0];
    }
    return in;
}

static bool is_whole_projection(const Op *op) {
    return op->kind == OP_PROJECT && !op->project.parts;
}

static bool is_free_projection(const Fuser *f, const Op *op, const Op *like) {
    return is_whole_projection(op) && op->in[0] == like->in[0] && op->layer == like->layer &&
           !f->uses[op->out].taken;
}

static const Op *fusing_gate(const Fuser *f, const Op *projection) {
    const Op *gate = sole_reader(f, projection->out, OP_GATE);
    if (!gate || !sink_takes_activation(gate->gate.activation)) return NULL;
    uint32_t gates = value_width(f->program, gate->in[1]);
    return gates == 1 || gates == value_width(f->program, gate->out) ? gate : NULL;
}

/* A norm takes any. A projection takes a plain factor into its weights' scale. */
static const Op *fusing_scale(const Fuser *f, const Op *op) {
    const Op *scale = sole_reader(f, op->out, OP_SCALE);
    if (!scale || op->kind == OP_NORM) return scale;
    return op->kind == OP_PROJECT && !op->project.bias && !scale->scale.weight && !scale->scale.bias ? scale
                                                                                                     : NULL;
}

/* The gate that `projection` meets with another projection of the same input, if there is one. */
static const Op *pairing_gate(const Fuser *f, const Op *projection) {
    const Op *gate = fusing_gate(f, projection);
    if (!gate || value_width(f->program, gate->in[0]) != value_width(f->program, gate->in[1])) return NULL;
    for (int i = 0; i < 2; i++) {
        const Op *side = value_producer(f->program, gate->in[i]);
        if (!is_free_projection(f, side, projection) || !value_is_private(f->program, side->out)) return NULL;
    }
    return value_producer(f->program, gate->in[1])->project.bias ? NULL : gate;
}

static void absorb(Fuser *f, FusedOutput *out, const Op *op) {
    f->uses[op->out].taken = true;
    out->value = op->out;
}

static FusedOutput extend_result(Fuser *f, const Op *op) {
    FusedOutput out = {op};
    if (op->kind == OP_PROJECT && (out.gate = pairing_gate(f, op))) {
        out.op = value_producer(f->program, out.gate->in[0]);
        out.partner = value_producer(f->program, out.gate->in[1]);
        absorb(f, &out, out.partner);
    } else if (op->kind == OP_PROJECT) {
        const Op *gate = fusing_gate(f, op);
        if (gate && f->uses[gate->in[1]].stored) out.gate = gate;
    }
    absorb(f, &out, out.op);
    if ((out.scale = fusing_scale(f, op))) absorb(f, &out, out.scale);
    if (out.gate) absorb(f, &out, out.gate);
    for (size_t i = 0; i < (op->kind == OP_MIX ? 1 : COUNT_OF(out.add)); i++) {
        const Op *sum = sole_reader(f, out.value, OP_ADD);
        if (!sum || !f->uses[sum->in[sum->in[0] == out.value]].stored) break;
        out.add[i] = sum->in[sum->in[0] == out.value];
        absorb(f, &out, sum);
    }
    return out;
}

static Fused fuse_from(Fuser *f, const Op *op) {
    Fused fused = {.out = {{op, .value = op->out}}, .out_count = 1};
    for (int i = 0; i < OP_MAX_INPUTS; i++) fused.in[i] = unwrap(f, op->in[i]);
    if (is_whole_projection(op) || op->kind == OP_EXPERTS || op->kind == OP_NORM ||
        (op->kind == OP_MIX && f->rules.mixes))
        fused.out[0] = extend_result(f, op);
    const Op *end = is_whole_projection(op) ? f->program->ops + f->program->op_count : op;
    for (const Op *next = op + 1; next < end && next->layer == op->layer && fused.out_count < MAX_SEGMENTS;
         next++)
        if (is_free_projection(f, next, op)) fused.out[fused.out_count++] = extend_result(f, next);
    for (uint32_t i = 0; i < fused.out_count; i++) f->uses[fused.out[i].value].stored = true;
    return fused;
}

Fused *fuse_program(const Program *program, FusionRules rules, Arena *arena, uint32_t *count) {
    Fuser f = {program, rules, ARENA_NEW(arena, Use, program->value_count)};
    Fused *list = ARENA_NEW(arena, Fused, program->op_count);
    if (!f.uses || !list) return NULL;
    const Op *end = program->ops + program->op_count;
    for (const Op *op = program->ops; op < end; op++) {
        for (int i = 0; i < OP_MAX_INPUTS; i++) f.uses[op->in[i]].reader = op;
        f.uses[op->in[0]].product_readers += is_whole_projection(op) || op->kind == OP_EXPERTS;
    }
    *count = 0;
    for (const Op *op = program->ops; op < end; op++) {
        Use *use = &f.uses[op->out];
        if (!use->taken && !(use->deferred = defers(&f, op))) list[(*count)++] = fuse_from(&f, op);
    }
    return list;
}
