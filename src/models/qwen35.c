/* Qwen3-Next, and Qwen3.5, 3.6 and 3.8: Gated DeltaNet, with gated attention every few layers. */
#include "models/draft/parts.h"

static const Spelling spellings[] = {{"ffn_norm", "post_attention_norm"}, {0}};

static void build(Loader *loader, Model *model, bool next, const MixtureStyle *mixture) {
    Builder *b = &loader->builder;
    Trunk trunk = trunk_read(loader, model, (TrunkStyle){.norm_form = HF_MINUS_ONE});
    const int32_t *recurrent = delta_layers_read(&trunk);
    Attention attention =
        attention_read(&trunk, (AttentionStyle){.rope = {.share = 0.25f, .three_axes = !next},
                                                .head_width = 256,
                                                .qk_norm = QK_NORM_HEADS,
                                                .gate = GATE_AFTER_EACH_QUERY});
    DeltaNet net = delta_net_read(&trunk, next);
    Networks networks = mixture ? (Networks){.mixture = mixture_read(&trunk, *mixture)}
                                : (Networks){feed_forward_read(&trunk)};

    ValueId x = trunk_embed(&trunk, model);
    for (uint32_t layer = 0; layer < trunk.layers && loader_enter_layer(loader, layer); layer++) {
        ValueId h = trunk_mixer_norm(&trunk, x);
        x = op_add(b, x,
                   recurrent[layer] ? delta_net_block(&trunk, &net, h)
                                    : attention_block(&trunk, &attention, h));
        x = op_add(b, x, networks_block(&trunk, &networks, trunk_network_norm(&trunk, x)));
    }
    trunk_head(&trunk, x, model);
    mtp_build(&trunk, (MtpLayer){&attention, .networks = &networks}, model);
}

static void build_dense(Loader *loader, Model *model) {
    build(loader, model, false, NULL);
}

static void build_sparse(Loader *loader, Model *model) {
    build(loader, model, false, &(MixtureStyle){.rescale = true, .gated_shared = true});
}

static void build_next(Loader *loader, Model *model) {
    Key dense = {NULL, "mlp_only_layers"}, step = {NULL, "decoder_sparse_step"};
    if (json_length(setting(loader, dense))) setting_refuse(loader, dense);
    if (setting_count(loader, step) > 1) setting_refuse(loader, step);
    build(
        loader, model, true,
        &(MixtureStyle){.rescale = true, .rescale_source = RESCALE_UNLESS_FOLDER_SAYS, .gated_shared = true});
}

const Family qwen35_family = {"qwen35",
                              {"qwen3_5", "qwen3_5_text"},
                              build_dense,
                              {.temperature = 0.6f, .top_p = 0.95f, .top_k = 20},
                              spellings};
const Family qwen35moe_family = {"qwen35moe",
                                 {"qwen3_5_moe", "qwen3_5_moe_text"},
                                 build_sparse,
                                 {.temperature = 0.6f, .top_p = 0.95f, .top_k = 20},
                                 spellings};
const Family qwen3next_family = {
    "qwen3next", {"qwen3_next"}, build_next, {.temperature = 0.7f, .top_p = 0.8f, .top_k = 20}, spellings};
