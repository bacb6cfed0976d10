#include "device/cuda/support.h"

enum { WIDEST_HADAMARD = 16384, WIDEST_INDEXER = 16384 }; /* these lie in shared memory */

/* Each case spells out all its op's parameters, so a new one does not compile until it is judged here. */
#pragma GCC diagnostic error "-Wmissing-field-initializers"
#define JUDGED(Type, ...)                                                                                    \
    (void)(Type) {                                                                                           \
        __VA_ARGS__                                                                                          \
    }

/* What the kernels lack of `op`, or NULL. */
static const char *lacked(const Program *program, const Op *op) {
    switch (op->kind) {
    case OP_EMBED:
        JUDGED(EmbedOp, op->embed.table, op->embed.tokens_only, op->embed.shift, op->embed.part);
        break;
    case OP_LOOKUP: JUDGED(LookupOp, op->lookup.table, op->lookup.axis); break;
    case OP_NORM:
        JUDGED(NormOp, op->norm.group, op->norm.epsilon, op->norm.weight, op->norm.bias, op->norm.centred);
        break;
    case OP_SCALE: JUDGED(ScaleOp, op->scale.factor, op->scale.weight, op->scale.bias); break;
    case OP_CLAMP: JUDGED(ClampOp, op->clamp.low, op->clamp.high); break;
    case OP_HADAMARD:
        JUDGED(HadamardOp, op->hadamard.block, op->hadamard.signs, op->hadamard.order);
        return op->hadamard.block > WIDEST_HADAMARD ? "so wide a Hadamard transform" : NULL;
    case OP_PROJECT: JUDGED(ProjectOp, op->project.matrix, op->project.bias, op->project.parts); break;
    case OP_GATE: JUDGED(GateOp, op->gate.activation); break;
    case OP_ROPE: {
        RopeOp r = op->rope;
        JUDGED(RopeOp, r.head_width, r.pairs, r.adjacent, r.magnitude, r.frequency, r.axis, r.first);
        break;
    }
    case OP_ATTENTION: {
        AttentionOp a = op->attention;
        JUDGED(AttentionOp, a.state, a.heads, a.scale, a.window, a.sinks, a.period, a.growth, a.sees_ahead,
               a.skips_first, a.sees_blocks);
        break;
    }
    case OP_BIDIRECTIONAL:
        JUDGED(BidirectionalOp, op->bidirectional.heads, op->bidirectional.kv_heads, op->bidirectional.scale,
               op->bidirectional.whole_step);
        break;
    case OP_RELATIVE: {
        RelativeOp r = op->relative;
        JUDGED(RelativeOp, r.heads, r.scale, r.cap, r.window, {r.biases[0], r.biases[1]});
        break;
    }
    case OP_CONV:
        JUDGED(ConvOp, op->conv.state, op->conv.taps, op->conv.weight, op->conv.bias, op->conv.activation);
        break;
    case OP_BLEND: JUDGED(BlendOp, op->blend.taps, op->blend.weight, op->blend.ahead); break;
    case OP_DELTA: {
        DeltaOp d = op->delta;
        JUDGED(DeltaOp, d.state, d.k_heads, d.v_heads, d.key_width, d.value_width, d.tiled, d.epsilon, d.rate,
               d.bias, d.by_channel, d.floor);
        break;
    }
    case OP_MAMBA: {
        MambaOp m = op->mamba;
        JUDGED(MambaOp, m.state, m.heads, m.groups, m.head_width, m.state_width, m.rate, m.bias, m.skip);
        break;
    }
    case OP_ROUTE: {
        RouteOp r = op->route;
        JUDGED(RouteOp, r.rescale, r.sigmoid, r.bias, r.scales, r.groups, r.kept_groups, r.root_softplus,
               r.by_token, r.words, r.embedding_bias);
        break;
    }
    case OP_EXPERTS: {
        ExpertBank b = program->banks[op->experts.bank];
        JUDGED(ExpertsOp, op->experts.bank, op->experts.activation, op->experts.limits);
        JUDGED(ExpertBank, b.count, b.gate, b.up, b.down, b.gate_bias, b.up_bias, b.down_bias);
        break;
    }
    case OP_MIX: JUDGED(MixOp, op->mix.from, op->mix.to, op->mix.factor); break;
    case OP_SINKHORN: JUDGED(SinkhornOp, op->sinkhorn.size, op->sinkhorn.rounds, op->sinkhorn.epsilon); break;
    case OP_POOL: JUDGED(PoolOp, op->pool.state, op->pool.ratio, op->pool.overlaps, op->pool.bias); break;
    case OP_SUM: JUDGED(SumOp, op->sum.add_up, op->sum.user); break;
    case OP_KEEP: JUDGED(KeepOp, op->keep.state); break;
    case OP_INDEX:
        JUDGED(IndexOp, op->index.state, op->index.run);
        return value_width(program, op->in[0]) > WIDEST_INDEXER ? "so wide an indexer" : NULL;
    case OP_SPARSE: {
        SparseOp s = op->sparse;
        JUDGED(SparseOp, s.heads, s.kv_heads, s.value_width, s.values_at, s.scale, s.far, s.span, s.near,
               s.window, s.sinks);
        break;
    }
    case OP_NGRAMS: /* the host makes these two */
    case OP_CANVAS:
    case OP_POSITION:
    case OP_LIKENESS:
    case OP_INPUT:
    case OP_SLICE:
    case OP_JOIN:
    case OP_ADD:
    case OP_ACTIVATE:
    case OP_TOP: break;
    case OP_SELECT: JUDGED(SelectOp, op->select.followers); break;
    default: return op_name(op->kind);
    }
    return NULL;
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
