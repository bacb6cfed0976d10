/* Granite 3 and 4, whose embedding, branches, scores and logits each have a multiplier. The H models have
 * Mamba-2 in most layers, and may have experts. */
#include "models/blocks/blocks.h"

static const Spelling hybrid_spellings[] = {
    {"mlp.gate", "block_sparse_moe.router.layer"},
    {"mlp.experts.gate_up_proj", "block_sparse_moe.input_linear.weight"},
    {"mlp.experts.down_proj", "block_sparse_moe.output_linear.weight"},
    {"mlp.shared_expert", "shared_mlp"},
    {"mlp", "shared_mlp"},
    {"gate_up_proj", "input_linear"},
    {"down_proj", "output_linear"},
    {0},
};

static float multiplier(Loader *loader, Key key, float unstated) {
    float stated = setting_amount(loader, key);
    return stated > 0 ? stated : setting_float(loader, (Key){key.gguf}, unstated);
}

/* Without `attends`, every layer does. */
static void build(Trunk *trunk, Model *model, const int32_t *attends, const Mamba *mamba,
                  const Networks *networks) {
    Loader *loader = trunk->loader;
    Builder *b = &loader->builder;
    Key positions = {NULL, "position_embedding_type"};
    setting_must_be(loader, positions, "rope|nope");
    bool turns =
        setting_flag(loader, (Key){"rope.scaling.finetuned"},
                     loader->gguf || !attends || str_is(json_str(setting(loader, positions)), "rope"));
    Attention attention = attention_read(
        trunk, (AttentionStyle){.rope = {.none = !turns, .pairing = PAIRING_ADJACENT_IN_GGUF}});
    attention.op.scale = multiplier(loader, (Key){"attention.scale", "attention_multiplier"},
                                    loader->gguf ? attention.op.scale : 1);
    float share = multiplier(loader, (Key){"residual_scale", "residual_multiplier"}, 1);
    trunk->logit_factor = 1 / multiplier(loader, (Key){"logit_scale", "logits_scaling"}, 1);

    ValueId x = trunk_embed(trunk, model);
    x = trunk_scale(trunk, x, multiplier(loader, (Key){"embedding_scale", "embedding_multiplier"}, 1));
    for (uint32_t layer = 0; layer < trunk->layers && loader_enter_layer(loader, layer); layer++) {
        ValueId h = trunk_mixer_norm(trunk, x);
        h = !attends || attends[layer] ? attention_block(trunk, &attention, h) : mamba_block(trunk, mamba, h);
        x = op_add(b, x, trunk_scale(trunk, h, share));
        h = networks_block(trunk, networks, trunk_network_norm(trunk, x));
        x = op_add(b, x, trunk_scale(trunk, h, share));
    }
    trunk_head(trunk, x, model);
}

static void build_plain(Loader *loader, Model *model) {
    setting_must_be_off(loader, (Key){"expert_count"});
    Trunk trunk = trunk_read(loader, model, (TrunkStyle){0});
    if (setting(loader, (Key){"deepstack_mapping"})) setting_refuse(loader, (Key){"deepstack_mapping"});
    build(&trunk, model, NULL, NULL, &(Networks){feed_forward_read(&trunk)});
}

/* Without routed experts, the shared one is the whole network. */
static Networks read_networks(const Trunk *trunk) {
    Loader *loader = trunk->loader;
    if (!setting_count(loader, (Key){"expert_count", "num_local_experts"}))
        return (Networks){
            setting_size(loader, (Key){"feed_forward_length", "shared_intermediate_size"}, REQUIRED)};
    Mixture m = mixture_read(trunk, (MixtureStyle){.rescale = true, .width_is_dense = true});
    m.shared_inner =
        setting_count(loader, (Key){"expert_shared_feed_forward_length", "shared_intermediate_size"});
    return (Networks){.mixture = m};
}

static void build_hybrid(Loader *loader, Model *model) {
    Trunk trunk = trunk_read(loader, model, (TrunkStyle){0});
    const int32_t *attends = attending_layers_read(&trunk, "mamba|linear_attention");
    bool recurrent = false;
    for (uint32_t i = 0; attends && i < trunk.layers; i++) recurrent |= !attends[i];
    Mamba mamba = mamba_read(&trunk);
    mamba.norm_groups = 1;
    if (!recurrent || mamba.groups > 1)
        export_refuse(loader, "a Granite hybrid with no Mamba layers, or several groups");
    Networks networks = read_networks(&trunk);
    build(&trunk, model, attends, &mamba, &networks);
}

const Family granite_family = {"granite", {"granite"}, build_plain, {.temperature = 0.7f, .top_p = 0.9f}};
const Family granite_hybrid_family = {"granitehybrid",
                                      {"granitemoehybrid"},
                                      build_hybrid,
                                      {.temperature = 0.7f, .top_p = 0.9f},
                                      hybrid_spellings};
