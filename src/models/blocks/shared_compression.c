/* A layer's tensors say whether it compresses or picks. The first published files say so nowhere else. */
#include "models/blocks/sparse.h"

enum { MOST_RATIO = 2 };

static const Weight to_entry = {"attn_compressor_kv", "self_attn.compressor.wkv"},
                    to_query = {"indexer.attn_q_b", "self_attn.indexer.wq_b"};

/* GGUF has two spellings of these, and the first files have neither. */
static void read_filter(const Trunk *trunk, SharedCompression *c) {
    enum { FLASH_LAYERS = 40, FLASH_FILTER = 20 };
    static const Key keys[][3] = {{{"attention.indexer.candidate_source_layer", "candidate_source_layer_id"},
                                   {"attention.indexer.candidate_block_size", "candidate_block_size"},
                                   {"attention.indexer.candidate_top_k_blocks", "candidate_topk_blocks"}},
                                  {{"attention.candidate_source_layer_id"},
                                   {"attention.candidate_block_size"},
                                   {"attention.candidate_top_k_blocks"}}};
    Loader *loader = trunk->loader;
    const Key *own = keys[setting(loader, keys[1][0]) != NULL];
    c->filter_layer = json_int(setting(loader, own[0]), trunk->layers == FLASH_LAYERS ? FLASH_FILTER : -1);
    if (c->filter_layer < 0) return;
    c->run = setting_size(loader, own[1], 8);
    c->run_picks = setting_size(loader, own[2], 2048);
    if (c->filter_layer >= trunk->layers) setting_refuse(loader, own[0]);
}

SharedCompression shared_compression_read(const Trunk *trunk) {
    Loader *loader = trunk->loader;
    Key key = {"attention.compress_ratios", "compress_ratios"};
    int32_t *ratios = builder_alloc(&loader->builder, trunk->layers, sizeof *ratios);
    for (uint32_t i = 0; ratios && i < trunk->layers; i++) {
        int64_t ratio = json_int(json_at(setting(loader, key), i), -1);
        if (ratio < 0 || ratio > MOST_RATIO) setting_refuse(loader, key);
        ratios[i] = (int32_t)ratio;
    }
    SharedCompression c = {ratios};
    read_filter(trunk, &c);
    return c;
}

/* The indexer's key is made from the entry before that turns. */
static void compress(const Trunk *trunk, const NarrowAttention *a, SharedCompression *c, ValueId x) {
    Loader *loader = trunk->loader;
    Builder *b = &loader->builder;
    Weight to_gates = {"attn_compressor_gate", "self_attn.compressor.wgate"},
           to_key = {"indexer.attn_k", "self_attn.indexer.wk"};
    ValueId entry = project(loader, x, load_linear(loader, to_entry, trunk->width, a->head_width)),
            position = 0;
    if (c->ratio > 1) {
        ValueId gates = project(loader, x, load_linear(loader, to_gates, trunk->width, a->head_width));
        entry = op_pool(b, entry, gates, (PoolOp){.ratio = c->ratio});
        position = block_position(b, c->ratio);
    }
    entry = trunk_norm(trunk, entry, "attn_compressor_norm.weight", "self_attn.compressor.norm.weight",
                       a->head_width);
    ValueId key = project(loader, entry, load_linear(loader, to_key, a->head_width, a->indexer.width));
    key =
        trunk_norm(trunk, key, "indexer.k_norm.weight", "self_attn.indexer.k_norm.weight", a->indexer.width);
    c->entries = op_keep(b, op_rope_at(b, entry, position, a->ropes[1]), c->ratio);
    c->keys = op_keep(b, op_rope_at(b, key, position, a->indexer.rope), c->ratio);
}

static void pick(const Trunk *trunk, const Indexer *ix, SharedCompression *c, IndexQuery q) {
    Builder *b = &trunk->loader->builder;
    c->picks = c->runs ? op_index_within(b, q.heads, q.weights, c->runs, ix->picks)
                       : op_index(b, q.heads, q.weights, c->keys, ix->picks);
    if (trunk->loader->layer == c->filter_layer)
        c->runs = op_index_runs(b, q.heads, q.weights, (IndexOp){c->keys, c->run}, c->run_picks);
}

ValueId shared_compression_block(const Trunk *trunk, const NarrowAttention *a, SharedCompression *c,
                                 ValueId x) {
    Loader *loader = trunk->loader;
    Builder *b = &loader->builder;
    if (b->failed) return 0;
    uint32_t ratio = (uint32_t)c->ratios[loader->layer];
    NarrowLayer layer = narrow_attention_begin(trunk, a, ratio > 0, x);
    if (ratio && matrix_outputs(loader, to_entry)) {
        if (c->runs)
            builder_fail(b, ERROR_UNSUPPORTED, "layer %u compresses anew after its candidates are chosen",
                         loader->layer);
        c->ratio = ratio;
        c->picks = 0;
        compress(trunk, a, c, x);
    }
    if (ratio && ratio == c->ratio && matrix_outputs(loader, to_query))
        pick(trunk, &a->indexer, c, indexer_query(trunk, &a->indexer, x, layer.source));
    if (ratio && (ratio != c->ratio || !c->picks))
        builder_fail(b, ERROR_BAD_MODEL, "layer %u has no compressor and indexer of its ratio to share",
                     loader->layer);
    if (loader->layer == c->filter_layer && !c->runs)
        builder_fail(b, ERROR_BAD_MODEL, "layer %u is to choose the candidates, and has no indexer",
                     loader->layer);
    if (ratio) layer.op.far = c->entries, layer.picks = c->picks;
    return narrow_attention_end(trunk, a, &layer);
}
