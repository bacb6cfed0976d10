/* Flint: attention with sinks, mostly in a window. Some layers have no positions. After the first layers come
 * sigmoid-routed experts, beside a shared one. */
#include "models/blocks/blocks.h"

static const Spelling spellings[] = {{"score_function", "router_score_function"},
                                     {"e_score_correction_bias", "expert_bias"},
                                     {"sinks", "softmax_offset"},
                                     {0}};

/* For each layer, 0 if the folder's list has its number, and otherwise 1. */
static int32_t *unlisted_layers(const Trunk *trunk, const char *name) {
    Loader *loader = trunk->loader;
    Key key = {NULL, name};
    const Json *list = setting(loader, key);
    int32_t *unlisted = builder_alloc(&loader->builder, trunk->layers, sizeof *unlisted);
    if (list && !json_is(list, JSON_ARRAY)) setting_refuse(loader, key);
    for (uint32_t i = 0; unlisted && i < trunk->layers; i++) unlisted[i] = 1;
    for (size_t i = 0; unlisted && json_at(list, i); i++) {
        uint64_t layer = (uint64_t)json_int(json_at(list, i), -1);
        if (layer < trunk->layers)
            unlisted[layer] = 0;
        else
            setting_refuse(loader, key);
    }
    return unlisted;
}

static const int32_t *read_turning(const Trunk *trunk) {
    Key key = {"attention.rope_pattern"};
    int32_t *turns = trunk->loader->gguf
                         ? setting_kinds(trunk->loader, key, trunk->layers, (const char *[]){"0", "1", NULL})
                         : unlisted_layers(trunk, "no_rope_layer_indices");
    export_list(trunk->loader, key.gguf, turns, trunk->layers);
    return turns;
}

static Networks read_networks(const Trunk *trunk) {
    Loader *loader = trunk->loader;
    Networks n = {feed_forward_read(trunk)};
    n.mixture = mixture_read(
        trunk,
        (MixtureStyle){.sigmoid = true, .rescale = true, .rule_is_stated = true, .bias = BIAS_IF_STORED});
    if (!setting_flag(loader, (Key){NULL, "router_expert_bias"}, true)) {
        n.mixture.style.bias = BIAS_NONE;
        loader_pass_over(loader, ".gate.expert_bias");
    }
    n.mixture.shared_inner = setting_size(
        loader, (Key){"expert_shared_feed_forward_length", "shared_expert_intermediate_size"}, REQUIRED);
    export_size(loader, "expert_shared_count", n.mixture.shared_inner / n.mixture.inner);
    n.sparse = loader->gguf ? sparse_layers_read(trunk, 0)
                            : sparse_layers_export(trunk, unlisted_layers(trunk, "mlp_only_layers"));
    return n;
}

static void build(Loader *loader, Model *model) {
    Builder *b = &loader->builder;
    setting_must_be(loader, (Key){NULL, "softmax_type"}, "learnable");
    Trunk trunk = trunk_read(loader, model, (TrunkStyle){0});
    Attention usual = attention_read(&trunk, (AttentionStyle){.qk_norm = QK_NORM_HEADS, .sinks = true});
    Windows windows = windows_read(&trunk, 0);
    if (!setting_flag(loader, (Key){NULL, "use_sliding_window"}, true))
        setting_refuse(loader, (Key){NULL, "use_sliding_window"});
    const int32_t *turns = read_turning(&trunk);
    Networks networks = read_networks(&trunk);

    ValueId x = trunk_embed(&trunk, model);
    for (uint32_t layer = 0; layer < trunk.layers && loader_enter_layer(loader, layer); layer++) {
        Attention attention = usual;
        if (windows.sliding[layer]) attention.op.window = windows.size;
        if (!turns[layer]) attention.rope = (RopeOp){0};
        x = op_add(b, x, attention_block(&trunk, &attention, trunk_mixer_norm(&trunk, x)));
        x = op_add(b, x, networks_block(&trunk, &networks, trunk_network_norm(&trunk, x)));
    }
    trunk_head(&trunk, x, model);
}

const Family flint_family = {
    "flint", {"flint"}, build, {.temperature = 1, .top_p = 0.95f, .top_k = 20}, spellings};
