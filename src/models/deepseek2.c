/* GLM-4.7-Flash, and DeepSeek V3 whose shape it has: latent attention, and experts after the first layers. */
#include <stdio.h>

#include "models/blocks/blocks.h"

static const Spelling spellings[] = {{"shared_expert", "shared_experts"}, {0}};

/* GLM's files do not state their sigmoid. Only a router with one has a bias. */
static bool is_sigmoid_unless_stated(const Trunk *trunk) {
    Name bias;
    snprintf(bias.text, sizeof bias.text, "blk.%u.exp_probs_b.bias", trunk->layers - 1);
    return !trunk->loader->gguf || checkpoint_find(trunk->loader->checkpoint, bias.text);
}

static Networks read_networks(const Trunk *trunk) {
    Loader *loader = trunk->loader;
    setting_must_be(loader, (Key){NULL, "topk_method"}, "noaux_tc");
    MixtureStyle style = {
        .sigmoid = is_sigmoid_unless_stated(trunk), .rescale = true, .rule_is_stated = true};
    style.bias = mixture_reads_sigmoid(loader, style.sigmoid) ? BIAS_REQUIRED : BIAS_NONE;
    Networks n = {feed_forward_read(trunk)};
    n.mixture = mixture_read(trunk, style);
    uint32_t shared = setting_count(loader, (Key){"expert_shared_count", "n_shared_experts"});
    n.mixture.shared_inner = shared ? size_product(loader, shared, n.mixture.inner) : 0;
    n.sparse = sparse_layers_read(trunk, 1);
    return n;
}

static void build(Loader *loader, Model *model) {
    Builder *b = &loader->builder;
    setting_must_be_off(loader, (Key){"attention.temperature_scale"});
    Trunk trunk = trunk_read(loader, model, (TrunkStyle){0});
    LatentAttention attention = latent_attention_read(&trunk);
    Networks networks = read_networks(&trunk);

    ValueId x = trunk_embed(&trunk, model);
    for (uint32_t layer = 0; layer < trunk.layers && loader_enter_layer(loader, layer); layer++) {
        x = op_add(b, x, latent_attention_block(&trunk, &attention, trunk_mixer_norm(&trunk, x)));
        x = op_add(b, x, networks_block(&trunk, &networks, trunk_network_norm(&trunk, x)));
    }
    trunk_head(&trunk, x, model);
}

const Family deepseek2_family = {
    "deepseek2", {"glm4_moe_lite", "deepseek_v3"}, build, {.temperature = 1, .top_p = 0.95f}, spellings};
