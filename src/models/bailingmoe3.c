/* Ling 3.0: the delta rule by channel, with gated latent attention every few layers. */
#include "models/blocks/blocks.h"

static const Spelling spellings[] = {
    {"embed_tokens", "word_embeddings"},
    {"self_attn", "attention"},
    {"e_score_correction_bias", "expert_bias"},
    {"shared_expert", "shared_experts"},
    {"n_shared_experts", "num_shared_experts"},
    {"linear_num_heads", "num_attention_heads"},
    {"linear_head_dim", "head_dim"},
    {"linear_conv_kernel_dim", "short_conv_kernel_size"},
    {"linear_lower_bound", "kda_lower_bound"},
    {0},
};

/* The last layer of each group attends, as do any after the last whole group. */
static const int32_t *read_attending(const Trunk *trunk) {
    if (trunk->loader->gguf) return attending_layers_read(trunk, "");
    uint32_t group = setting_size(trunk->loader, (Key){NULL, "layer_group_size"}, REQUIRED);
    int32_t *attends = builder_alloc(&trunk->loader->builder, trunk->layers, sizeof *attends);
    for (uint32_t i = 0; attends && i < trunk->layers; i++)
        attends[i] = (i + 1) % group == 0 || i >= trunk->layers / group * group;
    return attends;
}

static void build(Loader *loader, Model *model) {
    Builder *b = &loader->builder;
    Key bounded = {"kda.safe_gate", "kda_safe_gate"};
    if (!setting_flag(loader, bounded, loader->gguf)) setting_refuse(loader, bounded);
    setting_must_be(loader, (Key){NULL, "gated_attention_proj_granularity_type"}, "head_wise");
    Trunk trunk = trunk_read(loader, model, (TrunkStyle){0});
    gate_limits_read(&trunk, true);
    const int32_t *attends = read_attending(&trunk);
    ChannelDelta delta = channel_delta_read(&trunk, false);
    LatentAttention attention = latent_attention_read(&trunk);
    attention.epsilon = trunk.epsilon;
    attention.gated = true;
    Networks networks = biased_networks_read(&trunk, 0);
    Key shared = {"expert_shared_feed_forward_length", "moe_shared_expert_intermediate_size"};
    if (setting(loader, shared)) networks.mixture.shared_inner = setting_size(loader, shared, REQUIRED);

    ValueId x = trunk_embed(&trunk, model);
    for (uint32_t layer = 0; layer < trunk.layers && loader_enter_layer(loader, layer); layer++) {
        ValueId h = trunk_mixer_norm(&trunk, x);
        x = op_add(b, x,
                   attends[layer] ? latent_attention_block(&trunk, &attention, h)
                                  : channel_delta_block(&trunk, &delta, h));
        x = op_add(b, x, networks_block(&trunk, &networks, trunk_network_norm(&trunk, x)));
    }
    trunk_head(&trunk, x, model);
}

const Family bailingmoe3_family = {
    "bailingmoe3", {"bailing_hybrid"}, build, {.temperature = 0.6f, .top_p = 0.95f, .top_k = 20}, spellings};
