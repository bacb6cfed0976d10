/* North Mini Code. Attention and the network read one norm side by side, and only the sliding and the dense
 * layers have positions. */
#include "models/blocks/blocks.h"

static const Spelling spellings[] = {{"shared_expert", "shared_experts"}, {0}};

static Networks read_networks(const Trunk *trunk) {
    Loader *loader = trunk->loader;
    /* Its softmax is over the picks alone. */
    if (!mixture_reads_sigmoid(loader, loader->gguf)) export_flag(loader, "expert_weights_norm", true);
    Networks n = {setting_size(
        loader, (Key){"feed_forward_length", "prefix_dense_intermediate_size|intermediate_size"}, REQUIRED)};
    n.mixture = mixture_read(
        trunk, (MixtureStyle){
                   .sigmoid = loader->gguf, .rescale = true, .rule_is_stated = true, .width_is_dense = true});
    n.mixture.route.rescale |= !n.mixture.route.sigmoid;
    uint32_t shared = setting_count(loader, (Key){"expert_shared_count", "num_shared_experts"});
    if (shared)
        n.mixture.shared_inner = setting_size(loader, (Key){"expert_shared_feed_forward_length"},
                                              size_product(loader, shared, n.mixture.inner));
    n.sparse = sparse_layers_read(trunk, 0);
    return n;
}

/* What the sum of the shared and the routed experts is multiplied by. */
static float read_share(Loader *loader, const Mixture *mixture) {
    Key key = {NULL, "shared_expert_combination_strategy"};
    if (!mixture->shared_inner) return 1;
    setting_must_be(loader, key, "average|sum");
    if (!str_is(json_str(setting(loader, key)), "sum")) return 0.5f;
    export_refuse(loader, "its shared_expert_combination_strategy");
    return 1;
}

static void build(Loader *loader, Model *model) {
    Builder *b = &loader->builder;
    bool centred = !setting(loader, (Key){"attention.layer_norm_rms_epsilon", "rms_norm_eps"});
    Trunk trunk = trunk_read(loader, model, (TrunkStyle){.centred = centred, .epsilon = 1e-5f});
    trunk.logit_factor = setting_float(loader, (Key){"logit_scale", "logit_scale"}, REQUIRED);
    Attention turning =
        attention_read(&trunk, (AttentionStyle){.rope = {.pairing = PAIRING_ADJACENT}, .head_width = 128});
    Windows windows = windows_read(&trunk, 0);
    Networks networks = read_networks(&trunk);
    float share = read_share(loader, &networks.mixture);
    bool dense_turns = setting_size(loader, (Key){NULL, "prefix_dense_sliding_window_pattern"}, 1) == 1;
    if (!dense_turns) export_refuse(loader, "its prefix_dense_sliding_window_pattern");

    ValueId x = trunk_embed(&trunk, model);
    for (uint32_t layer = 0; layer < trunk.layers && loader_enter_layer(loader, layer); layer++) {
        Attention attention = turning;
        if (windows.sliding[layer])
            attention.op.window = windows.size;
        else if (networks.sparse[layer] || !dense_turns)
            attention.rope = (RopeOp){0};
        ValueId h = trunk_mixer_norm(&trunk, x);
        x = op_add(b, x, attention_block(&trunk, &attention, h));
        x = op_add(
            b, x,
            trunk_scale(&trunk, networks_block(&trunk, &networks, h), networks.sparse[layer] ? share : 1));
    }
    trunk_head(&trunk, x, model);
}

const Family cohere2moe_family = {
    "cohere2moe", {"cohere2_moe"}, build, {.temperature = 1, .top_p = 0.95f}, spellings};
