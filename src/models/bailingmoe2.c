/* Ling 2.0 and Ring 2.0: experts that are picked from the best groups, after the first layers. */
#include "models/blocks/blocks.h"

static const Spelling spellings[] = {
    {"embed_tokens", "word_embeddings"},
    {"self_attn", "attention"},
    {"qkv_proj", "query_key_value"},
    {"o_proj", "dense"},
    {"q_norm", "query_layernorm"},
    {"k_norm", "key_layernorm"},
    {"e_score_correction_bias", "expert_bias"},
    {"shared_expert", "shared_experts"},
    {0},
};

static void build(Loader *loader, Model *model) {
    setting_must_be_off(loader, (Key){NULL, "norm_head"});
    Trunk trunk = trunk_read(loader, model, (TrunkStyle){0});
    Attention attention = attention_read(
        &trunk, (AttentionStyle){.rope = {.share = 0.5f}, .qk_norm = QK_NORM_HEADS, .fused = true});
    if ((uint64_t)attention.op.heads * attention.head_width != trunk.width)
        export_refuse(loader, "heads that do not add up to its width");
    Networks n = {feed_forward_read(&trunk)};
    n.mixture = mixture_read(
        &trunk,
        (MixtureStyle){.sigmoid = true, .rescale = true, .rule_is_stated = true, .bias = BIAS_IF_STORED});
    uint32_t shared = setting_size(loader, (Key){"expert_shared_count", "num_shared_experts"}, REQUIRED);
    Key each = {"expert_shared_feed_forward_length", "moe_shared_expert_intermediate_size"};
    n.mixture.shared_inner = size_product(loader, shared, setting_size(loader, each, n.mixture.inner));
    n.sparse = sparse_layers_read(&trunk, 0);
    trunk_transformer(&trunk, model, &attention, &n);
}

const Family bailingmoe2_family = {
    "bailingmoe2", {"bailing_moe"}, build, {.temperature = 0.7f, .top_p = 0.8f, .top_k = 20}, spellings};
