#include <math.h>

#include "models/blocks/blocks.h"

static const Key heads_key = {"attention.head_count", "num_attention_heads"};
static const Key kv_heads_key = {"attention.head_count_kv", "num_key_value_heads"};

Attention attention_shaped(const Trunk *trunk, AttentionStyle style, uint32_t kv_heads, uint32_t head_width) {
    Attention a = {style, kv_heads, head_width};
    a.op.heads = setting_size(trunk->loader, heads_key, REQUIRED);
    a.op.scale = 1 / sqrtf((float)head_width);
    a.rope = rope_read(trunk->loader, style.rope, head_width);
    return a;
}

Attention attention_read(const Trunk *trunk, AttentionStyle style) {
    Loader *loader = trunk->loader;
    uint32_t heads = setting_size(loader, heads_key, REQUIRED),
             kv_heads = setting_size(loader, kv_heads_key, heads);
    uint32_t head_width =
        setting_size(loader, (Key){"attention.key_length", "head_dim"},
                     style.head_width && !loader->gguf ? style.head_width : trunk->width / heads);
    if (setting_size(loader, (Key){"attention.value_length"}, head_width) != head_width)
        builder_fail(&loader->builder, ERROR_UNSUPPORTED, "its attention keys and values differ in width");
    return attention_shaped(trunk, style, kv_heads, head_width);
}

Windows windows_read(const Trunk *trunk, uint32_t period) {
    static const char *const kinds[] = {"full_attention|0", "sliding_attention|1", NULL};
    Loader *loader = trunk->loader;
    Key key = {"attention.sliding_window_pattern", "layer_types"};
    const Json *list = setting(loader, key);
    int32_t *sliding;
    if (period && !json_is(list, JSON_ARRAY)) {
        period = setting_size(loader, key, period);
        sliding = builder_alloc(&loader->builder, trunk->layers, sizeof *sliding);
        for (uint32_t i = 0; sliding && i < trunk->layers; i++) sliding[i] = (i + 1) % period != 0;
    } else {
        sliding = setting_kinds(loader, key, trunk->layers, kinds);
        export_list(loader, key.gguf, sliding, trunk->layers);
    }
    return (Windows){setting_size(loader, (Key){"attention.sliding_window", "sliding_window"}, REQUIRED),
                     sliding};
}

void export_attending_layers(const Trunk *trunk, const int32_t *kinds, int32_t kind) {
    Loader *loader = trunk->loader;
    if (!loader->export || loader->gguf) return;
    uint32_t kv_heads =
        setting_size(loader, (Key){NULL, kv_heads_key.hf}, setting_size(loader, heads_key, REQUIRED));
    int32_t *counts = builder_alloc(&loader->builder, trunk->layers, sizeof *counts);
    for (uint32_t i = 0; counts && i < trunk->layers; i++)
        counts[i] = kinds[i] == kind ? (int32_t)kv_heads : 0;
    export_list(loader, kv_heads_key.gguf, counts, trunk->layers);
}

const int32_t *attending_layers_read(const Trunk *trunk, const char *other) {
    Loader *loader = trunk->loader;
    const char *const kinds[] = {other, "full_attention|attention|deepseek_sparse_attention", NULL};
    int32_t *attends = loader->gguf ? builder_alloc(&loader->builder, trunk->layers, sizeof *attends)
                                    : setting_kinds(loader, (Key){NULL, "layer_types"}, trunk->layers, kinds);
    for (uint32_t i = 0; loader->gguf && attends && i < trunk->layers; i++)
        attends[i] = setting_of_layer(loader, kv_heads_key, i) > 0;
    export_attending_layers(trunk, attends, 1);
    return attends;
}

typedef struct Projections {
    Linear q, k, v;
} Projections;

static Projections load_projections(const Trunk *trunk, const Attention *a, uint32_t q_rows) {
    Loader *loader = trunk->loader;
    uint32_t kv_rows = size_product(loader, a->kv_heads, a->head_width);
    Projections p = {0};
    Weight fused = {"attn_qkv", a->style.fused ? "self_attn.qkv_proj" : NULL};
    if (loader->gguf ? matrix_outputs(loader, fused) > 0 : a->style.fused) {
        Linear all = load_linear(loader, fused, trunk->width, q_rows + 2 * kv_rows);
        p.q = linear_rows(loader, all, 0, q_rows);
        p.k = linear_rows(loader, all, q_rows, kv_rows);
        p.v = linear_rows(loader, all, q_rows + kv_rows, kv_rows);
        return p;
    }
    bool reordered = a->style.rope.pairing == PAIRING_ADJACENT_IN_GGUF && a->head_width % 2 == 0;
    Transpose pairs = {0, 2, a->head_width / 2, reordered ? 1 : 0};
    Weight to_k = {"attn_k", "self_attn.k_proj", .outputs = pairs},
           to_v = {"attn_v", "self_attn.v_proj", ROLE_SENSITIVE};
    p.q = load_linear(loader, (Weight){"attn_q", "self_attn.q_proj", .outputs = pairs}, trunk->width, q_rows);
    if (a->borrows) {
        /* Some checkpoints have kept them. */
        pass_over_weight(loader, to_k, ".weight");
        pass_over_weight(loader, to_v, ".weight");
        pass_over_weight(loader, (Weight){"attn_k_norm", "self_attn.k_norm"}, ".weight");
        return p;
    }
    p.k = load_linear(loader, to_k, trunk->width, kv_rows);
    if (!a->values_are_keys) p.v = load_linear(loader, to_v, trunk->width, kv_rows);
    return p;
}

static ValueId normalise(const Trunk *trunk, const Attention *a, ValueId x, bool query) {
    Loader *loader = trunk->loader;
    const char *gguf = query ? "attn_q_norm.weight" : "attn_k_norm.weight";
    uint32_t heads = a->style.qk_norm != QK_NORM_WHOLE ? 1 : query ? a->op.heads : a->kv_heads;
    uint32_t group = size_product(loader, heads, a->head_width);
    if (loader->gguf || a->fixed_q_norm == 0)
        return trunk_norm(trunk, x, gguf, query ? "self_attn.q_norm.weight" : "self_attn.k_norm.weight",
                          group);
    const float *weight = constant_vector(loader, query ? a->fixed_q_norm : 1, group);
    export_vector(loader, gguf, weight, group);
    return op_norm(&loader->builder, x, (NormOp){group, trunk->epsilon, weight});
}

/* Either may be no value. */
static void prepare_heads(const Trunk *trunk, const Attention *a, ValueId *q, ValueId *k) {
    Builder *b = &trunk->loader->builder;
    QkNorm norm = a->style.qk_norm;
    bool before = norm == QK_NORM_HEADS || norm == QK_NORM_WHOLE, after = norm == QK_NORM_TURNED_HEADS;
    if (before && *q) *q = normalise(trunk, a, *q, true);
    if (before && *k) *k = normalise(trunk, a, *k, false);
    if (a->rope.pairs && *q) *q = op_rope(b, *q, a->rope);
    if (a->rope.pairs && *k) *k = op_rope(b, *k, a->rope);
    if (after && *q) *q = normalise(trunk, a, *q, true);
    if (after && *k) *k = normalise(trunk, a, *k, false);
}

static ValueId attend_to_borrowed(Builder *b, ValueId q, AttentionOp op) {
    for (uint32_t i = b->program.op_count; i-- > 0;) {
        const Op *earlier = &b->program.ops[i];
        if (earlier->kind != OP_ATTENTION || earlier->attention.window != op.window) continue;
        op.state = earlier->attention.state;
        return op_shared_attention(b, q, op);
    }
    builder_fail(b, ERROR_BAD_MODEL, "layer %u has no earlier layer of its kind to share keys with",
                 b->layer);
    return 0;
}

/* Each key is its own query, and sees only itself. */
uint32_t attention_store(Builder *b, ValueId k, ValueId v, uint32_t kv_heads) {
    uint32_t state = b->program.state_count;
    op_attention(b, k, k, v, kv_heads, (AttentionOp){.heads = kv_heads, .scale = 1, .window = 1});
    return state;
}

static ValueId attend_to_chosen(Builder *b, const Attention *a, ValueId q, ValueId k, ValueId v) {
    SparseOp op = {a->op.heads,     a->kv_heads,
                   a->head_width,   a->kv_heads * a->head_width,
                   a->op.scale,     .span = a->choice.span,
                   .near = NO_STATE};
    op.far = op_keep(b, op_join(b, k, v, 1), 1);
    return op_sparse(b, q, a->choice.picks, op);
}

void attention_remember(const Trunk *trunk, Attention *a, ValueId x) {
    Loader *loader = trunk->loader;
    uint32_t q_rows = size_product(loader, a->op.heads, a->head_width);
    Projections p = load_projections(trunk, a, a->style.gate == GATE_AFTER_EACH_QUERY ? 2 * q_rows : q_rows);
    ValueId q = 0, k = project(loader, x, p.k), v = project(loader, x, p.v);
    prepare_heads(trunk, a, &q, &k);
    a->resumes = true;
    a->op.state = attention_store(&loader->builder, k, v, a->kv_heads);
}

ValueId attention_block(const Trunk *trunk, const Attention *a, ValueId x) {
    Loader *loader = trunk->loader;
    Builder *b = &loader->builder;
    AttentionOp op = a->op;
    uint32_t head = a->head_width, width = size_product(loader, op.heads, head);
    bool interleaved = a->style.gate == GATE_AFTER_EACH_QUERY;
    Projections p = load_projections(trunk, a, interleaved ? 2 * width : width);

    ValueId q = project(loader, x, interleaved ? linear_part(loader, p.q, 0, width, head, 2 * head) : p.q);
    ValueId k = a->borrows ? 0 : project(loader, x, p.k);
    ValueId v = a->borrows || a->values_are_keys ? k : project(loader, x, p.v), gate = 0;
    if (interleaved) gate = project(loader, x, linear_part(loader, p.q, head, width, head, 2 * head));
    if (a->style.gate == GATE_OWN_MATRIX)
        gate =
            project(loader, x,
                    load_linear(loader, (Weight){"attn_gate", "self_attn.gate_proj"}, trunk->width, width));
    prepare_heads(trunk, a, &q, &k);
    if (v && a->style.value_norm) v = op_norm(b, v, (NormOp){head, trunk->epsilon});
    if (a->style.sinks)
        op.sinks = load_vector(loader, (Weight){"attn_sinks.weight", "self_attn.sinks"}, op.heads, 1);
    ValueId mixed = a->borrows        ? attend_to_borrowed(b, q, op)
                    : a->resumes      ? op_resumed_attention(b, q, k, v, op)
                    : a->choice.picks ? attend_to_chosen(b, a, q, k, v)
                                      : op_attention(b, q, k, v, a->kv_heads, op);
    if (gate) mixed = op_gate(b, mixed, gate, ACTIVATION_SIGMOID);
    return project(loader, mixed,
                   load_linear(loader, (Weight){"attn_output", "self_attn.o_proj"}, width, trunk->width));
}
