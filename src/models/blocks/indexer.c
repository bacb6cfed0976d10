#include "base/size.h"
#include "models/blocks/sparse.h"

Indexer indexer_read(const Trunk *trunk, uint32_t ratio, RopeOp rope) {
    Loader *loader = trunk->loader;
    Indexer x = {.ratio = ratio, .rope = rope};
    x.heads = setting_size(loader, (Key){"attention.indexer.head_count", "indexer_n_heads|index_n_heads"},
                           REQUIRED);
    x.width = setting_size(loader, (Key){"attention.indexer.key_length", "indexer_head_dim|index_head_dim"},
                           REQUIRED);
    Key budget = {"attention.indexer.top_k", "indexer_budget|index_topk"};
    uint32_t tokens = setting_size(loader, budget, REQUIRED);
    if (tokens % ratio) setting_refuse(loader, budget);
    x.picks = tokens / ratio;
    x.rope.head_width = x.width;
    return x;
}

ValueId block_position(Builder *b, uint32_t ratio) {
    float *taps = builder_alloc(b, 3 * (size_t)ratio, sizeof *taps);
    for (size_t axis = 0; taps && axis < 3; axis++) taps[axis * ratio] = 1;
    return op_conv(b, op_position(b), (ConvOp){.taps = ratio, .weight = taps, .activation = ACTIVATION_NONE});
}

Choice mean_indexer_block(const Trunk *trunk, Indexer *ix, ValueId x) {
    Loader *loader = trunk->loader;
    Builder *b = &loader->builder;
    uint32_t queries = size_product(loader, ix->heads, ix->width);
    Weight own_q = {"indexer.q_proj"}, own_k = {"indexer.k_proj"};
    Linear to_q, to_k;
    if (loader->gguf) {
        to_q = load_linear(loader, own_q, trunk->width, queries);
        to_k = load_linear(loader, own_k, trunk->width, ix->width);
    } else {
        Linear both = load_linear(loader, (Weight){NULL, "self_attn.indexer.index_qk_proj"}, trunk->width,
                                  queries + ix->width);
        to_q = export_linear(loader, own_q, linear_rows(loader, both, 0, queries));
        to_k = export_linear(loader, own_k, linear_rows(loader, both, queries, ix->width));
    }
    if (!ix->block_position) ix->block_position = block_position(b, ix->ratio);
    ValueId q = project(loader, x, to_q), k = project(loader, x, to_k);
    k = op_pool(b, k, 0, (PoolOp){.ratio = ix->ratio});
    k = trunk_norm(trunk, k, "indexer.k_norm.weight", "self_attn.indexer.k_layernorm.weight", ix->width);
    uint32_t state = op_keep(b, op_rope_at(b, k, ix->block_position, ix->rope), ix->ratio);
    q = trunk_norm(trunk, q, "indexer.q_norm.weight", "self_attn.indexer.q_layernorm.weight", ix->width);
    return (Choice){op_index(b, op_rope(b, q, ix->rope), 0, state, ix->picks), ix->ratio};
}

IndexQuery indexer_query(const Trunk *trunk, const Indexer *ix, ValueId x, ValueId source) {
    Loader *loader = trunk->loader;
    Builder *b = &loader->builder;
    if (b->failed) return (IndexQuery){0};
    Weight to_q = {"indexer.attn_q_b", "self_attn.indexer.wq_b"},
           to_weights = {"indexer.proj", "self_attn.indexer.weights_proj", ROLE_EXACT};
    ValueId weights = project(loader, x, load_linear(loader, to_weights, trunk->width, ix->heads));
    ValueId q = project(loader, source,
                        load_linear(loader, to_q, value_width(&b->program, source),
                                    size_product(loader, ix->heads, ix->width)));
    return (IndexQuery){ix->rope.pairs ? op_rope(b, q, ix->rope) : q, weights};
}

ValueId indexer_picks(const Trunk *trunk, const Indexer *ix, ValueId x, ValueId source, uint32_t state) {
    IndexQuery q = indexer_query(trunk, ix, x, source);
    return op_index(&trunk->loader->builder, q.heads, q.weights, state, ix->picks);
}

/* Without a list, the first `offset` layers have their own, and then one in every `period`. */
const int32_t *own_indexers_read(const Trunk *trunk, bool shared_if_unstated) {
    static const char *const kinds[] = {"shared|S|0", "full|F|1", NULL};
    Loader *loader = trunk->loader;
    Key list = {"attention.indexer.types", "indexer_types|index_topk_pattern"};
    loader_pass_over(loader, ".indexer."); /* some files repeat them in the layers that share */
    if (setting(loader, list)) return setting_kinds(loader, list, trunk->layers, kinds);
    uint32_t period = setting_size(loader, (Key){NULL, "index_topk_freq"}, shared_if_unstated ? 4 : 1);
    uint32_t offset = setting_size(loader, (Key){NULL, "index_skip_topk_offset"}, shared_if_unstated ? 3 : 2);
    int32_t *own = builder_alloc(&loader->builder, trunk->layers, sizeof *own);
    for (uint32_t i = 0; own && i < trunk->layers; i++) own[i] = (MAX(i + 1, offset) - offset) % period == 0;
    return own;
}

static ValueId weighted_key(const Trunk *trunk, const Indexer *ix, ValueId x) {
    Loader *loader = trunk->loader;
    Builder *b = &loader->builder;
    NormOp norm = {ix->width, 1e-6f, .centred = true};
    norm.weight = load_vector(loader, (Weight){"indexer.k_norm.weight", "self_attn.indexer.k_norm.weight"},
                              ix->width, 1);
    norm.bias =
        load_vector(loader, (Weight){"indexer.k_norm.bias", "self_attn.indexer.k_norm.bias"}, ix->width, 1);
    ValueId k = project(
        loader, x,
        load_linear(loader, (Weight){"indexer.attn_k", "self_attn.indexer.wk"}, trunk->width, ix->width));
    k = op_norm(b, k, norm);
    if (ix->rope.pairs) return op_rope(b, k, ix->rope);
    Weight to_gates = {"indexer_compressor_gate", "self_attn.indexer.index_kpool_compress_gate"};
    Weight bias = {"indexer_compressor_ape.weight", "self_attn.indexer.index_kpool_compress_ape"};
    ValueId gates = project(loader, x, load_bare_linear(loader, to_gates, trunk->width, ix->width));
    return op_pool(b, k, gates,
                   (PoolOp){.ratio = ix->ratio, .bias = load_vector(loader, bias, ix->width, ix->ratio)});
}

ValueId sparse_latent_block(const Trunk *trunk, const LatentAttention *a, Indexer *ix, ValueId x) {
    Loader *loader = trunk->loader;
    if (loader->builder.failed) return 0;
    ValueId source = latent_query_source(trunk, a, x);
    if (ix->own[loader->layer]) {
        uint32_t state = op_keep(&loader->builder, weighted_key(trunk, ix, x), ix->ratio);
        ix->choice = (Choice){indexer_picks(trunk, ix, x, source, state), ix->ratio};
    }
    if (!ix->choice.picks)
        builder_fail(&loader->builder, ERROR_BAD_MODEL, "layer %u has no earlier indexer to share",
                     loader->layer);
    return latent_attention_from(trunk, a, x, source, ix->choice);
}
