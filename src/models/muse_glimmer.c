/* Muse-Glimmer's text model. Attention is gated, only the sliding layers have positions, and each branch has
 * a norm at both ends. */
#include "models/blocks/blocks.h"

static const float CLOSING_EPSILON = 1e-8f; /* which GGUF cannot state */

static const Spelling spellings[] = {{"hidden_act", "hidden_activation"}, {0}};

static Attention attention_of_layer(const Trunk *trunk, Attention attention, Windows windows,
                                    uint32_t layer) {
    bool sliding = windows.sliding[layer];
    bool turns =
        json_number(json_at(setting(trunk->loader, (Key){NULL, "layer_rope_theta"}), layer), sliding) != 0;
    if (turns != sliding) export_refuse(trunk->loader, "its layer_rope_theta");
    if (sliding) attention.op.window = windows.size;
    if (!turns) attention.rope = (RopeOp){0};
    return attention;
}

static void build(Loader *loader, Model *model) {
    Builder *b = &loader->builder;
    Trunk trunk = trunk_read(loader, model, (TrunkStyle){.norm_form = HF_MINUS_ONE, .epsilon = 1e-5f});
    trunk.logit_factor = setting_float(loader, (Key){"logit_scale", "output_multiplier"}, REQUIRED);
    trunk.logit_cap = setting_amount(loader, (Key){"final_logit_softcapping", "final_logit_softcapping"});
    Trunk closing = trunk;
    closing.epsilon = setting_float(loader, (Key){NULL, "post_norm_eps"}, CLOSING_EPSILON);
    if (closing.epsilon != CLOSING_EPSILON) export_refuse(loader, "its post_norm_eps");
    Attention usual = attention_read(&trunk, (AttentionStyle){.rope = {.pairing = PAIRING_ADJACENT_IN_GGUF},
                                                              .head_width = 128,
                                                              .qk_norm = QK_NORM_HEADS,
                                                              .gate = GATE_OWN_MATRIX});
    if (!loader->gguf) usual.fixed_q_norm = setting_float(loader, (Key){NULL, "qk_scale_factor"}, REQUIRED);
    Windows windows = windows_read(&trunk, loader->gguf ? 4 : 0);
    uint32_t inner = feed_forward_read(&trunk), width = trunk.width;

    ValueId x = op_norm(b, trunk_embed(&trunk, model), (NormOp){width, trunk.epsilon});
    for (uint32_t layer = 0; layer < trunk.layers && loader_enter_layer(loader, layer); layer++) {
        Attention attention = attention_of_layer(&trunk, usual, windows, layer);
        ValueId h = attention_block(&trunk, &attention, trunk_mixer_norm(&trunk, x));
        x = op_add(
            b, x,
            trunk_norm(&closing, h, "post_attention_norm.weight", "post_attention_layernorm.weight", width));
        h = feed_forward_block(
            &trunk, inner,
            trunk_norm(&trunk, x, "ffn_norm.weight", "pre_feedforward_layernorm.weight", width));
        x = op_add(
            b, x,
            trunk_norm(&closing, h, "post_ffw_norm.weight", "post_feedforward_layernorm.weight", width));
    }
    trunk.style.norm_form = HF_PLAIN;
    trunk_head(&trunk, x, model);
}

const Family muse_glimmer_family = {
    "muse-glimmer", {"muse_glimmer_text"}, build, {.temperature = 1, .top_p = 0.95f, .top_k = 64}, spellings};
