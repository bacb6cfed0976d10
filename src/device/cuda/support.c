#include "device/cuda/support.h"

/* Each case spells out all its op's parameters, so a new one does not compile until it is judged here. */
#pragma GCC diagnostic error "-Wmissing-field-initializers"
#define JUDGED(Type, ...)                                                                                    \
    (void)(Type) {                                                                                           \
        __VA_ARGS__                                                                                          \
    }

static const char *activation_lacked(Activation activation) {
    return activation == ACTIVATION_SILU || activation == ACTIVATION_SIGMOID ? NULL
                                                                             : activation_name(activation);
}

static const char *matrix_lacked(const Matrix *matrix) {
    return matrix->scale != 0 ? "a matrix with a second scale" : NULL;
}

static const char *experts_lacked(ExpertsOp e, ExpertBank b) {
    JUDGED(ExpertsOp, e.bank, e.activation, e.limit);
    JUDGED(ExpertBank, b.count, b.gate, b.up, b.down, b.gate_bias, b.up_bias, b.down_bias);
    if (b.gate_bias || b.up_bias || b.down_bias) return "experts with biases";
    if (!b.gate || e.activation != ACTIVATION_SILU || e.limit > 0) return "experts other than SwiGLU";
    return matrix_lacked(matrix_lacked(b.gate) ? b.gate : matrix_lacked(b.up) ? b.up : b.down);
}

/* What the kernels lack of `op`, or NULL. */
static const char *lacked(const Program *program, const Op *op) {
    switch (op->kind) {
    case OP_EMBED:
        JUDGED(EmbedOp, op->embed.table, op->embed.tokens_only);
        return op->embed.tokens_only ? "per-layer embeddings" : matrix_lacked(&op->embed.table);
    case OP_NORM: {
        NormOp n = op->norm;
        JUDGED(NormOp, n.group, n.epsilon, n.weight, n.bias, n.centred);
        return n.centred || n.bias ? "LayerNorm" : !n.weight ? "a norm without weights" : NULL;
    }
    case OP_PROJECT:
        JUDGED(ProjectOp, op->project.matrix, op->project.bias, op->project.parts);
        return op->project.parts ? "a projection for each head" : matrix_lacked(&op->project.matrix);
    case OP_GATE: JUDGED(GateOp, op->gate.activation); return activation_lacked(op->gate.activation);
    case OP_ROPE: {
        RopeOp r = op->rope;
        JUDGED(RopeOp, r.head_width, r.pairs, r.adjacent, r.magnitude, r.frequency, r.axis);
        return NULL;
    }
    case OP_ATTENTION: {
        AttentionOp a = op->attention;
        JUDGED(AttentionOp, a.state, a.heads, a.scale, a.window, a.sinks, a.period, a.growth);
        if (program->states[a.state].key_format) return "a compact --kv-dtype";
        if (a.window) return "sliding windows";
        if (a.period) return "an attention scale that grows";
        return a.sinks ? "attention sinks" : !op->in[1] ? "shared keys and values" : NULL;
    }
    case OP_CONV: {
        ConvOp c = op->conv;
        JUDGED(ConvOp, c.state, c.taps, c.weight, c.bias, c.activation);
        return c.bias || c.activation != ACTIVATION_SILU ? "a convolution with a bias or without SiLU" : NULL;
    }
    case OP_DELTA: {
        DeltaOp d = op->delta;
        JUDGED(DeltaOp, d.state, d.k_heads, d.v_heads, d.key_width, d.value_width, d.tiled, d.epsilon, d.rate,
               d.bias);
        return NULL;
    }
    case OP_ROUTE: {
        RouteOp r = op->route;
        JUDGED(RouteOp, r.rescale, r.sigmoid, r.bias, r.scales, r.groups, r.kept_groups);
        return r.sigmoid || r.bias || r.scales || r.groups ? "routing other than by plain softmax" : NULL;
    }
    case OP_EXPERTS: return experts_lacked(op->experts, program->banks[op->experts.bank]);
    case OP_ADD:
    case OP_SELECT:
    case OP_TOP: return NULL;
    default: return op_name(op->kind);
    }
}

bool cuda_supports(const Program *program, Error *error) {
    for (const Op *op = program->ops; op < program->ops + program->op_count; op++) {
        const char *what = lacked(program, op);
        if (!what) continue;
        error_set(error, ERROR_UNSUPPORTED, "there is no CUDA kernel for %s", what);
        return fail_remedy(error, "Use --device cpu.");
    }
    return true;
}
