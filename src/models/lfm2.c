/* LFM2 and LFM2.5, dense and with experts: short convolutions, with attention every few layers. */
#include <math.h>

#include "base/size.h"
#include "models/blocks/blocks.h"

static const Spelling spellings[] = {
    {"rms_norm_eps", "norm_eps"},
    {"first_k_dense_replace", "num_dense_layers"},
    {"output_norm", "token_embd_norm"},
    {"norm", "embedding_norm"},
    {"input_layernorm", "operator_norm"},
    {"post_attention_layernorm", "ffn_norm"},
    {"q_norm", "q_layernorm"},
    {"k_norm", "k_layernorm"},
    {"o_proj", "out_proj"},
    {"mlp.gate.e_score_correction_bias", "feed_forward.expert_bias"},
    {"mlp", "feed_forward"},
    {"gate_proj", "w1"},
    {"down_proj", "w2"},
    {"up_proj", "w3"},
    {0},
};

/* The first folders list the layers that attend by number. */
static const int32_t *read_attending(const Trunk *trunk) {
    Loader *loader = trunk->loader;
    Key key = {NULL, "full_attn_idxs"};
    const Json *numbers = setting(loader, key);
    if (!numbers || setting(loader, (Key){NULL, "layer_types"})) return attending_layers_read(trunk, "conv");
    int32_t *attends = builder_alloc(&loader->builder, trunk->layers, sizeof *attends);
    for (size_t i = 0; attends && i < json_length(numbers); i++) {
        int64_t layer = json_int(json_at(numbers, i), -1);
        if (layer >= 0 && layer < trunk->layers)
            attends[layer] = 1;
        else
            setting_refuse(loader, key);
    }
    export_attending_layers(trunk, attends, 1);
    return attends;
}

static void build(Trunk *trunk, Model *model, const Networks *networks) {
    Loader *loader = trunk->loader;
    Builder *b = &loader->builder;
    setting_must_be_off(loader, (Key){"attention.sliding_window"});
    const int32_t *attends = read_attending(trunk);
    Attention attention =
        attention_read(trunk, (AttentionStyle){.rope = {.base = 1e6f}, .qk_norm = QK_NORM_HEADS});
    uint32_t taps = setting_size(loader, (Key){"shortconv.l_cache", "conv_L_cache"}, 3);

    ValueId x = trunk_embed(trunk, model);
    for (uint32_t layer = 0; layer < trunk->layers && loader_enter_layer(loader, layer); layer++) {
        ValueId h = trunk_mixer_norm(trunk, x);
        x = op_add(b, x,
                   attends[layer] ? attention_block(trunk, &attention, h) : short_conv_block(trunk, taps, h));
        x = op_add(b, x, networks_block(trunk, networks, trunk_network_norm(trunk, x)));
    }
    trunk_head(trunk, x, model);
}

/* A dense folder's width may be that of an ungated network, to be cut by a third and rounded. */
static uint32_t read_inner(const Trunk *trunk) {
    Loader *loader = trunk->loader;
    if (loader->gguf) return feed_forward_read(trunk);
    uint32_t inner = setting_size(loader, (Key){NULL, "block_ff_dim|intermediate_size"}, REQUIRED);
    if (setting_flag(loader, (Key){NULL, "block_auto_adjust_ff_dim"}, true)) {
        double factor = json_number(setting(loader, (Key){NULL, "block_ffn_dim_multiplier"}), 1);
        uint32_t cut = 2 * inner / 3, unit = setting_size(loader, (Key){NULL, "block_multiple_of"}, 256);
        inner = (uint32_t)round_up((uint64_t)fmin(fmax(cut * factor, 1), MAX_SETTING), unit);
    }
    return setting_size(loader, (Key){"feed_forward_length"}, inner);
}

static void build_dense(Loader *loader, Model *model) {
    Trunk trunk = trunk_read(loader, model, (TrunkStyle){.epsilon = 1e-5f});
    build(&trunk, model, &(Networks){read_inner(&trunk)});
}

static void build_sparse(Loader *loader, Model *model) {
    Trunk trunk = trunk_read(loader, model, (TrunkStyle){.epsilon = 1e-5f});
    bool biased = setting_flag(loader, (Key){NULL, "use_expert_bias"}, true);
    float factor = setting_float(loader, (Key){NULL, "routed_scaling_factor"}, 1);
    if (!biased || factor != 1) export_refuse(loader, "its use_expert_bias or routed_scaling_factor");
    MixtureStyle style = {.sigmoid = true,
                          .rescale = true,
                          .rescale_source = RESCALE_UNLESS_FOLDER_SAYS,
                          .bias = biased ? BIAS_REQUIRED : BIAS_NONE};
    Networks networks = {feed_forward_read(&trunk)};
    networks.mixture = mixture_read(&trunk, style);
    networks.mixture.route.sigmoid = mixture_reads_sigmoid(loader, true);
    mixture_scale(&trunk, &networks.mixture, factor);
    networks.sparse = sparse_layers_read(&trunk, 2);
    build(&trunk, model, &networks);
}

const Family lfm2_family = {
    "lfm2", {"lfm2"}, build_dense, {.temperature = 0.3f, .top_p = 1, .top_k = 50}, spellings};
const Family lfm2moe_family = {
    "lfm2moe", {"lfm2_moe"}, build_sparse, {.temperature = 0.3f, .top_p = 1, .top_k = 50}, spellings};
