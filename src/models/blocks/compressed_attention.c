#include <math.h>

#include "models/blocks/sparse.h"

enum { INDEXED, PLAIN }; /* the kinds of compression */

static const int32_t *read_layers(const Trunk *trunk, Compression kinds[2]) {
    static const char *const names[] = {"sliding_attention", "compressed_sparse_attention",
                                        "heavily_compressed_attention", NULL};
    Loader *loader = trunk->loader;
    Key types = {NULL, "layer_types"}, ratios = {"attention.compress_ratios", "compress_ratios"};
    kinds[INDEXED] = (Compression){
        setting_size(loader, (Key){NULL, "compress_rates.compressed_sparse_attention"}, 4), true};
    kinds[PLAIN] =
        (Compression){setting_size(loader, (Key){NULL, "compress_rates.heavily_compressed_attention"}, 128)};
    if (setting(loader, types)) return setting_kinds(loader, types, trunk->layers, names);
    int32_t *layers = builder_alloc(&loader->builder, trunk->layers, sizeof *layers);
    for (uint32_t i = 0; layers && i < trunk->layers; i++) {
        int64_t ratio = json_int(json_at(setting(loader, ratios), i), -1);
        layers[i] = ratio == 4 ? 1 + INDEXED : ratio == 128 ? 1 + PLAIN : 0;
        if (ratio && !layers[i]) setting_refuse(loader, ratios);
    }
    return layers;
}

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

CompressedAttention compressed_attention_read(const Trunk *trunk) {
    Loader *loader = trunk->loader;
    CompressedAttention a = {0};
    export_refuse(loader, "a folder's compressed attention");
    a.heads = setting_size(loader, (Key){"attention.head_count", "num_attention_heads"}, REQUIRED);
    a.head_width = setting_size(loader, (Key){"attention.key_length", "head_dim"}, REQUIRED);
    a.window = setting_size(loader, (Key){"attention.sliding_window", "sliding_window"}, REQUIRED);
    a.q_rank = setting_size(loader, (Key){"attention.q_lora_rank", "q_lora_rank"}, REQUIRED);
    a.groups = setting_size(loader, (Key){"attention.output_group_count", "o_groups"}, REQUIRED);
    a.group_rank = setting_size(loader, (Key){"attention.output_lora_rank", "o_lora_rank"}, REQUIRED);
    a.layers = read_layers(trunk, a.kinds);
    for (int i = 0; i < 2; i++) {
        a.ropes[i] = read_rope(loader, i, a.head_width);
        a.back[i] = turned_back(&loader->builder, a.ropes[i]);
    }
    a.indexer = indexer_read(trunk, 1, a.ropes[1]);
    a.indexer.rope.first = a.indexer.width - 2 * a.indexer.rope.pairs;
    return a;
}

typedef struct Compressor {
    Weight values, gates, bias, norm;
} Compressor;

static const Compressor for_attention = {
    {"attn_compressor_kv", "self_attn.compressor.wkv"},
    {"attn_compressor_gate", "self_attn.compressor.wgate"},
    {"attn_compressor_ape.weight", "self_attn.compressor.ape"},
    {"attn_compressor_norm.weight", "self_attn.compressor.norm.weight"},
};

static const Compressor for_indexer = {
    {"indexer_compressor_kv", "self_attn.indexer.compressor.wkv"},
    {"indexer_compressor_gate", "self_attn.indexer.compressor.wgate"},
    {"indexer_compressor_ape.weight", "self_attn.indexer.compressor.ape"},
    {"indexer_compressor_norm.weight", "self_attn.indexer.compressor.norm.weight"},
};

/* Returns the state that has an entry, one head of `rope` wide, for each block. */
static uint32_t compress(const Trunk *trunk, const Compressor *names, Compression *kind, RopeOp rope,
                         ValueId x) {
    Loader *loader = trunk->loader;
    Builder *b = &loader->builder;
    uint32_t width = (1 + kind->indexed) * rope.head_width;
    if (!kind->position) kind->position = block_position(b, kind->ratio);
    ValueId values = project(loader, x, load_linear(loader, names->values, trunk->width, width));
    ValueId gates = project(loader, x, load_linear(loader, names->gates, trunk->width, width));
    x = op_pool(
        b, values, gates,
        (PoolOp){0, kind->ratio, kind->indexed, load_vector(loader, names->bias, width, kind->ratio)});
    x = trunk_norm(trunk, x, names->norm.gguf, names->norm.hf, rope.head_width);
    return op_keep(b, op_rope_at(b, x, kind->position, rope), kind->ratio);
}

static ValueId project_by_group(const Trunk *trunk, const CompressedAttention *a, ValueId x) {
    Loader *loader = trunk->loader;
    uint32_t ranks = size_product(loader, a->groups, a->group_rank);
    Linear each = load_linear(loader, (Weight){"attn_output_a", "self_attn.wo_a"},
                              a->heads * a->head_width / a->groups, ranks);
    x = op_project_parts(&loader->builder, x, each.matrix, a->groups);
    return project(loader, x,
                   load_linear(loader, (Weight){"attn_output_b", "self_attn.wo_b"}, ranks, trunk->width));
}

ValueId compressed_attention_block(const Trunk *trunk, CompressedAttention *a, ValueId x) {
    Loader *loader = trunk->loader;
    Builder *b = &loader->builder;
    if (b->failed) return 0;
    Compression *kind = a->layers[loader->layer] ? &a->kinds[a->layers[loader->layer] - 1] : NULL;
    RopeOp rope = a->ropes[kind != NULL];
    SparseOp op = {a->heads, 1, a->head_width,      0, 1 / sqrtf((float)a->head_width),
                   NO_STATE, 1, .window = a->window};
    op.sinks = load_vector(loader, (Weight){"attn_sinks.weight", "self_attn.attn_sink"}, a->heads, 1);

    ValueId source = project(
        loader, x, load_linear(loader, (Weight){"attn_q_a", "self_attn.wq_a"}, trunk->width, a->q_rank));
    ValueId entry = project(
        loader, x, load_linear(loader, (Weight){"attn_kv", "self_attn.wkv"}, trunk->width, a->head_width));
    source = trunk_norm(trunk, source, "attn_q_a_norm.weight", "self_attn.q_norm.weight", a->q_rank);
    entry = trunk_norm(trunk, entry, "attn_kv_a_norm.weight",
                       "self_attn.norm.weight|self_attn.kv_norm.weight", a->head_width);
    op.near = op_keep(b, op_rope(b, entry, rope), 1);
    if (kind) op.far = compress(trunk, &for_attention, kind, rope, x);
    ValueId picks = kind && kind->indexed
                        ? indexer_picks(trunk, &a->indexer, x, source,
                                        compress(trunk, &for_indexer, kind, a->indexer.rope, x))
                        : 0;

    Linear to_q = load_linear(loader, (Weight){"attn_q_b", "self_attn.wq_b"}, a->q_rank,
                              size_product(loader, a->heads, a->head_width));
    ValueId q =
        op_rope(b, op_norm(b, project(loader, source, to_q), (NormOp){a->head_width, trunk->epsilon}), rope);
    /* The values have turned with the keys. */
    return project_by_group(trunk, a, op_rope(b, op_sparse(b, q, picks, op), a->back[kind != NULL]));
}
