#include <math.h>

#include "models/blocks/blocks.h"

Attention attention_read(const Trunk *trunk, AttentionStyle style) {
    Loader *loader = trunk->loader;
    Attention a = {style};
    a.heads = setting_size(loader, (Key){"attention.head_count", "num_attention_heads"}, REQUIRED);
    a.kv_heads = setting_size(loader, (Key){"attention.head_count_kv", "num_key_value_heads"}, a.heads);
    a.head_width =
        setting_size(loader, (Key){"attention.key_length", "head_dim"},
                     style.head_width && !loader->gguf ? style.head_width : trunk->width / a.heads);
    if (setting_size(loader, (Key){"attention.value_length"}, a.head_width) != a.head_width)
        builder_fail(&loader->builder, ERROR_UNSUPPORTED, "its attention keys and values differ in width");
    a.rope = rope_read(loader, style.rope, a.head_width);
    return a;
}

typedef struct Projections {
    Linear q, k, v;
} Projections;

static Projections load_projections(const Trunk *trunk, const Attention *a, uint32_t q_rows) {
    Loader *loader = trunk->loader;
    uint32_t kv_rows = size_product(loader, a->kv_heads, a->head_width);
    Projections p;
    Weight fused = {"attn_qkv"};
    if (matrix_outputs(loader, fused)) {
        Linear all = load_linear(loader, fused, trunk->width, q_rows + 2 * kv_rows);
        p.q = linear_part(loader, all, 0, q_rows, q_rows, q_rows);
        p.k = linear_part(loader, all, q_rows, kv_rows, kv_rows, kv_rows);
        p.v = linear_part(loader, all, q_rows + kv_rows, kv_rows, kv_rows, kv_rows);
        return p;
    }
    Transpose pairs = {0, 2, a->head_width / 2, a->style.rope.adjacent_in_gguf ? 1 : 0};
    p.q = load_linear(loader, (Weight){"attn_q", "self_attn.q_proj", .outputs = pairs}, trunk->width, q_rows);
    p.k =
        load_linear(loader, (Weight){"attn_k", "self_attn.k_proj", .outputs = pairs}, trunk->width, kv_rows);
    p.v = load_linear(loader, (Weight){"attn_v", "self_attn.v_proj", ROLE_SENSITIVE}, trunk->width, kv_rows);
    return p;
}

static void normalise(const Trunk *trunk, const Attention *a, ValueId *q, ValueId *k) {
    const AttentionStyle *style = &a->style;
    bool whole = style->qk_norm == QK_NORM_WHOLE;
    *q = trunk_norm(trunk, *q, "attn_q_norm.weight",
                    style->hf_q_norm ? style->hf_q_norm : "self_attn.q_norm.weight",
                    size_product(trunk->loader, whole ? a->heads : 1, a->head_width));
    *k = trunk_norm(trunk, *k, "attn_k_norm.weight",
                    style->hf_k_norm ? style->hf_k_norm : "self_attn.k_norm.weight",
                    size_product(trunk->loader, whole ? a->kv_heads : 1, a->head_width));
}

ValueId attention_block(const Trunk *trunk, const Attention *a, ValueId x) {
    Loader *loader = trunk->loader;
    Builder *b = &loader->builder;
    uint32_t head = a->head_width, width = size_product(loader, a->heads, head);
    bool gated = a->style.gated;
    Projections p = load_projections(trunk, a, gated ? 2 * width : width);

    ValueId q = project(loader, x, gated ? linear_part(loader, p.q, 0, width, head, 2 * head) : p.q);
    ValueId k = project(loader, x, p.k);
    ValueId v = project(loader, x, p.v);
    ValueId gate = gated ? project(loader, x, linear_part(loader, p.q, head, width, head, 2 * head)) : 0;
    QkNorm norm = a->style.qk_norm;
    if (norm == QK_NORM_HEADS || norm == QK_NORM_WHOLE) normalise(trunk, a, &q, &k);
    q = op_rope(b, q, a->rope);
    k = op_rope(b, k, a->rope);
    if (norm == QK_NORM_TURNED_HEADS) normalise(trunk, a, &q, &k);
    ValueId mixed = op_attention(b, q, k, v, a->heads, a->kv_heads, 1 / sqrtf((float)head));
    if (gated) mixed = op_gate(b, mixed, gate, ACTIVATION_SIGMOID);
    return project(loader, mixed,
                   load_linear(loader, (Weight){"attn_output", "self_attn.o_proj"}, width, trunk->width));
}
