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

OwnCompression own_compression_read(const Trunk *trunk) {
    OwnCompression c = {0};
    c.layers = read_layers(trunk, c.kinds);
    return c;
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

ValueId own_compression_block(const Trunk *trunk, const NarrowAttention *a, OwnCompression *c, ValueId x) {
    Loader *loader = trunk->loader;
    if (loader->builder.failed) return 0;
    Compression *kind = c->layers[loader->layer] ? &c->kinds[c->layers[loader->layer] - 1] : NULL;
    NarrowLayer layer = narrow_attention_begin(trunk, a, kind != NULL, x);
    if (kind) layer.op.far = compress(trunk, &for_attention, kind, a->ropes[1], x);
    if (kind && kind->indexed)
        layer.picks = indexer_picks(trunk, &a->indexer, x, layer.source,
                                    compress(trunk, &for_indexer, kind, a->indexer.rope, x));
    return narrow_attention_end(trunk, a, &layer);
}
