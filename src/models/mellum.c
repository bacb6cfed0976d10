/* Mellum 2: Qwen3's experts, with sliding layers that turn without the full layers' scaling. */
#include "models/blocks/blocks.h"

static Attention read_attention(const Trunk *trunk, RopeScope scope, float base) {
    return attention_read(trunk, (AttentionStyle){.rope = {.scope = scope, .base = base, .share = 1},
                                                  .head_width = 128,
                                                  .qk_norm = QK_NORM_HEADS});
}

static void build(Loader *loader, Model *model) {
    Builder *b = &loader->builder;
    Trunk trunk = trunk_read(loader, model, (TrunkStyle){0});
    Attention full = read_attention(&trunk, ROPE_FULL_LAYERS, 5e5f), sliding = full;
    Windows windows = {0};
    if (setting(loader, (Key){"attention.sliding_window", "sliding_window"})) {
        windows = windows_read(&trunk, loader->gguf ? 4 : 0);
        sliding = read_attention(&trunk, ROPE_SLIDING_LAYERS,
                                 (float)json_number(setting(loader, (Key){"rope.freq_base"}), 0));
        sliding.op.window = windows.size;
    }
    Networks networks = {feed_forward_read(&trunk)};
    networks.mixture =
        mixture_read(&trunk, (MixtureStyle){.rescale = true, .rescale_source = RESCALE_UNLESS_FOLDER_SAYS});
    networks.sparse = sparse_layers_read(&trunk, 0);
    if (networks.sparse && !networks.sparse[0]) export_refuse(loader, "its dense layers");

    ValueId x = trunk_embed(&trunk, model);
    for (uint32_t layer = 0; layer < trunk.layers && loader_enter_layer(loader, layer); layer++) {
        const Attention *attention = windows.sliding && windows.sliding[layer] ? &sliding : &full;
        x = op_add(b, x, attention_block(&trunk, attention, trunk_mixer_norm(&trunk, x)));
        x = op_add(b, x, networks_block(&trunk, &networks, trunk_network_norm(&trunk, x)));
    }
    trunk_head(&trunk, x, model);
}

const Family mellum_family = {
    "mellum", {"mellum"}, build, {.temperature = 0.6f, .top_p = 0.95f, .top_k = 20}};
