#include <math.h>

#include "models/blocks/sparse.h"

/* Only the compressing layers' is scaled, and YaRN leaves its magnitude alone. */
static RopeOp read_rope(Loader *loader, bool compresses, uint32_t head_width) {
    static const Spelling nested[] = {{"rope_parameters", "rope_parameters.compress"}, {0}};
    Key base = compresses ? (Key){"attention.compress_rope_freq_base",
                                  "rope_parameters.compress.rope_theta|compress_rope_theta"}
                          : (Key){"rope.freq_base", "rope_parameters.main.rope_theta|rope_theta"};
    RopeStyle style = {.pairing = PAIRING_ADJACENT,
                       .own_base = setting_float(loader, base, REQUIRED),
                       .unscaled = !compresses};
    uint32_t turning = setting_size(loader, (Key){"rope.dimension_count", "qk_rope_head_dim"}, REQUIRED);
    const Spelling *family = loader->spellings;
    bool is_nested = setting(loader, (Key){NULL, nested->own});
    if (is_nested) loader->spellings = nested;
    RopeOp rope = rope_read(loader, style, turning);
    loader->spellings = family;
    if (!is_nested) rope.magnitude = 1;
    rope.head_width = head_width;
    rope.first = head_width - turning;
    return rope;
}

static RopeOp turned_back(Builder *b, RopeOp rope) {
    float *frequency = builder_alloc(b, rope.pairs, sizeof *frequency);
    for (uint32_t i = 0; frequency && i < rope.pairs; i++) frequency[i] = -rope.frequency[i];
    rope.frequency = frequency;
    return rope;
}

NarrowAttention narrow_attention_read(const Trunk *trunk, bool normed_queries) {
    Loader *loader = trunk->loader;
    NarrowAttention a = {.normed_queries = normed_queries};
    export_refuse(loader, "a folder's compressed attention");
    a.heads = setting_size(loader, (Key){"attention.head_count", "num_attention_heads"}, REQUIRED);
    a.head_width = setting_size(loader, (Key){"attention.key_length", "head_dim"}, REQUIRED);
    a.window = setting_size(loader, (Key){"attention.sliding_window", "sliding_window"}, REQUIRED);
    a.q_rank = setting_size(loader, (Key){"attention.q_lora_rank", "q_lora_rank"}, REQUIRED);
    a.groups = setting_size(loader, (Key){"attention.output_group_count", "o_groups"}, REQUIRED);
    a.group_rank = setting_size(loader, (Key){"attention.output_lora_rank", "o_lora_rank"}, REQUIRED);

    for (int i = 0; i < 2; i++) {
        a.ropes[i] = read_rope(loader, i, a.head_width);
        a.back[i] = turned_back(&loader->builder, a.ropes[i]);
    }
    a.indexer = indexer_read(trunk, 1, a.ropes[1]);
    a.indexer.rope.first = a.indexer.width - 2 * a.indexer.rope.pairs;
    return a;
}

static ValueId query_source(const Trunk *trunk, const NarrowAttention *a, ValueId x) {
    Loader *loader = trunk->loader;
    x = project(loader, x,
                load_linear(loader, (Weight){"attn_q_a", "self_attn.wq_a"}, trunk->width, a->q_rank));
    return trunk_norm(trunk, x, "attn_q_a_norm.weight", "self_attn.q_norm.weight", a->q_rank);
}

static ValueId queries(const Trunk *trunk, const NarrowAttention *a, bool compresses, ValueId source) {
    Loader *loader = trunk->loader;
    Builder *b = &loader->builder;
    Linear to_q = load_linear(loader, (Weight){"attn_q_b", "self_attn.wq_b"}, a->q_rank,
                              size_product(loader, a->heads, a->head_width));
    ValueId q = project(loader, source, to_q);
    return op_rope(b, a->normed_queries ? op_norm(b, q, (NormOp){a->head_width, trunk->epsilon}) : q,
                   a->ropes[compresses]);
}

static ValueId entry(const Trunk *trunk, const NarrowAttention *a, bool compresses, ValueId x) {
    Loader *loader = trunk->loader;
    x = project(loader, x,
                load_linear(loader, (Weight){"attn_kv", "self_attn.wkv"}, trunk->width, a->head_width));
    x = trunk_norm(trunk, x, "attn_kv_a_norm.weight", "self_attn.norm.weight|self_attn.kv_norm.weight",
                   a->head_width);
    return op_rope(&loader->builder, x, a->ropes[compresses]);
}

static const float *load_sinks(const Trunk *trunk, const NarrowAttention *a) {
    return load_vector(trunk->loader, (Weight){"attn_sinks.weight", "self_attn.attn_sink"}, a->heads, 1);
}

static ValueId output(const Trunk *trunk, const NarrowAttention *a, bool compresses, ValueId x) {
    Loader *loader = trunk->loader;
    uint32_t ranks = size_product(loader, a->groups, a->group_rank);
    Linear each = load_linear(loader, (Weight){"attn_output_a", "self_attn.wo_a"},
                              a->heads * a->head_width / a->groups, ranks);
    x = op_rope(&loader->builder, x, a->back[compresses]); /* the values have turned with the keys */
    x = op_project_parts(&loader->builder, x, each.matrix, a->groups);
    return project(loader, x,
                   load_linear(loader, (Weight){"attn_output_b", "self_attn.wo_b"}, ranks, trunk->width));
}

NarrowLayer narrow_attention_begin(const Trunk *trunk, const NarrowAttention *a, bool compresses, ValueId x) {
    NarrowLayer layer = {compresses, query_source(trunk, a, x)};
    layer.op = (SparseOp){a->heads, 1, a->head_width,      0, 1 / sqrtf((float)a->head_width),
                          NO_STATE, 1, .window = a->window};
    layer.op.sinks = load_sinks(trunk, a);
    layer.op.near = op_keep(&trunk->loader->builder, entry(trunk, a, compresses, x), 1);
    return layer;
}

ValueId narrow_attention_end(const Trunk *trunk, const NarrowAttention *a, const NarrowLayer *layer) {
    ValueId q = queries(trunk, a, layer->compresses, layer->source);
    return output(trunk, a, layer->compresses,
                  op_sparse(&trunk->loader->builder, q, layer->picks, layer->op));
}

uint32_t narrow_attention_remember(const Trunk *trunk, const NarrowAttention *a, ValueId x) {
    x = entry(trunk, a, false, x);
    return attention_store(&trunk->loader->builder, x, x, 1);
}

ValueId narrow_attention_resume(const Trunk *trunk, const NarrowAttention *a, uint32_t state, ValueId x) {
    /* The block is a canvas, and a whole window lies before it. */
    AttentionOp op = {state,
                      a->heads,
                      1 / sqrtf((float)a->head_width),
                      a->window + 1,
                      load_sinks(trunk, a),
                      .sees_ahead = true};
    ValueId own = entry(trunk, a, false, x), q = queries(trunk, a, false, query_source(trunk, a, x));
    return output(trunk, a, false, op_resumed_attention(&trunk->loader->builder, q, own, own, op));
}
