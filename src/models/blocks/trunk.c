#include "base/size.h"
#include "models/blocks/blocks.h"

static const char *const activation_names[ACTIVATION_COUNT] = {
    [ACTIVATION_SILU] = "silu|swish",
    [ACTIVATION_GELU_TANH] = "gelu_pytorch_tanh|gelu_new",
    [ACTIVATION_RELU_SQUARED] = "relu2",
};

Trunk trunk_read(Loader *loader, Model *model, TrunkStyle style) {
    Trunk trunk = {loader, style, .logit_factor = 1};
    setting_must_be(loader, (Key){NULL, "hidden_act"}, activation_names[style.activation]);
    Key causal = {"attention.causal", "is_causal"}, overrides = {NULL, "per_layer_config"};
    if (!style.looks_ahead && !json_bool(setting(loader, causal), true)) setting_refuse(loader, causal);
    if (!style.varies && json_is(setting(loader, overrides), JSON_OBJECT) &&
        setting(loader, overrides)->count)
        setting_refuse(loader, overrides);
    model->context = setting_size(loader, (Key){"context_length", "max_position_embeddings"}, 2048);
    model->width = trunk.width = setting_size(loader, (Key){"embedding_length", "hidden_size"}, REQUIRED);
    Key epsilon = style.centred ? (Key){"attention.layer_norm_epsilon", "layer_norm_eps"}
                                : (Key){"attention.layer_norm_rms_epsilon", "rms_norm_eps"};
    model->epsilon = trunk.epsilon = setting_float(loader, epsilon,
                                                   loader->gguf        ? REQUIRED
                                                   : style.epsilon > 0 ? style.epsilon
                                                                       : 1e-6f);
    /* GGUF counts the draft head's blocks among the layers. */
    int64_t blocks = setting_size(loader, (Key){"block_count", "num_hidden_layers"}, style.layers);
    int64_t drafting = style.drafts ? 0 : json_int(setting(loader, (Key){"nextn_predict_layers"}), 0);
    if (drafting < 0 || drafting >= blocks)
        builder_fail(&loader->builder, ERROR_BAD_MODEL, "nextn_predict_layers leaves it no layers");
    else
        model->layers = trunk.layers = (uint32_t)(blocks - drafting);
    return trunk;
}

ValueId trunk_embed(Trunk *trunk, Model *model) {
    Loader *loader = trunk->loader;
    Weight table = {"token_embd", "embed|embed_tokens", ROLE_EMBEDDING};
    uint32_t rows = matrix_outputs(loader, table);
    model->vocabulary = setting_size(loader, (Key){"vocab_size", "vocab_size"}, MAX(rows, 1));
    loader->embedding = trunk->embedding = load_linear(loader, table, trunk->width, model->vocabulary);
    return rotation_undo(loader, op_embed(&loader->builder, trunk->embedding.matrix),
                         trunk->embedding.rotated);
}

ValueId trunk_norm(const Trunk *trunk, ValueId x, const char *gguf, const char *hf, uint32_t group) {
    const float *weight =
        load_vector(trunk->loader, (Weight){gguf, hf, .hf_form = trunk->style.norm_form}, group, 1);
    return op_norm(&trunk->loader->builder, x,
                   (NormOp){group, trunk->epsilon, weight, .centred = trunk->style.centred});
}

ValueId trunk_mixer_norm(const Trunk *trunk, ValueId x) {
    return trunk_norm(trunk, x, "attn_norm.weight", "input_layernorm.weight", trunk->width);
}

ValueId trunk_network_norm(const Trunk *trunk, ValueId x) {
    return trunk_norm(trunk, x, "ffn_norm.weight", "post_attention_layernorm.weight", trunk->width);
}

ValueId trunk_scale(const Trunk *trunk, ValueId x, float factor) {
    return factor == 1 ? x : op_scale(&trunk->loader->builder, x, (ScaleOp){factor});
}

static bool head_may_be_tied(const Loader *loader) {
    bool in_text_model = json_bool(json_get(loader->config, "tie_word_embeddings"), true);
    return json_bool(json_get(loader->checkpoint->settings, "tie_word_embeddings"), in_text_model);
}

ValueId trunk_logits(const Trunk *trunk, ValueId x, Linear head) {
    float cap = trunk->logit_cap;
    x = trunk_scale(trunk, project(trunk->loader, x, head), trunk->logit_factor / (cap > 0 ? cap : 1));
    return cap > 0 ? trunk_scale(trunk, op_activate(&trunk->loader->builder, x, ACTIVATION_TANH), cap) : x;
}

void trunk_outputs(const Trunk *trunk, ValueId x, Model *model) {
    Loader *loader = trunk->loader;
    Builder *b = &loader->builder;
    Weight own = {"output", "lm_head", ROLE_HEAD};
    bool tied = !matrix_outputs(loader, own) && head_may_be_tied(loader);
    loader->head = tied ? trunk->embedding : load_linear(loader, own, trunk->width, model->vocabulary);
    model->hidden = builder_tap(b, x);
    model->logits = builder_tap(b, trunk_logits(trunk, x, loader->head));
    model->candidates = builder_tap(b, op_top(b, model->logits, MIN(model->vocabulary, MAX_PICKS)));
}

void trunk_head(const Trunk *trunk, ValueId x, Model *model) {
    loader_leave_layers(trunk->loader);
    x = op_select(&trunk->loader->builder, x);
    trunk_outputs(trunk, trunk_norm(trunk, x, "output_norm.weight", "norm.weight", trunk->width), model);
}

void trunk_transformer(Trunk *trunk, Model *model, const Attention *attention, const Networks *networks) {
    Builder *b = &trunk->loader->builder;
    ValueId additions[MOST_ADDITIONS] = {0};
    for (uint32_t i = 0; i < model->additions; i++) additions[i] = op_embedding_part(b, trunk->width, 1 + i);
    ValueId x = trunk_embed(trunk, model);
    for (uint32_t layer = 0; layer < trunk->layers && loader_enter_layer(trunk->loader, layer); layer++) {
        x = op_add(b, x, attention_block(trunk, attention, trunk_mixer_norm(trunk, x)));
        x = op_add(b, x, networks_block(trunk, networks, trunk_network_norm(trunk, x)));
        if (layer < model->additions) x = op_add(b, x, additions[layer]);
    }
    trunk_head(trunk, x, model);
}

void plain_transformer(Loader *loader, Model *model, AttentionStyle style,
                       const MixtureStyle *mixture_style) {
    Trunk trunk = trunk_read(loader, model, (TrunkStyle){0});
    Attention attention = attention_read(&trunk, style);
    Networks networks = mixture_style ? (Networks){.mixture = mixture_read(&trunk, *mixture_style)}
                                      : (Networks){feed_forward_read(&trunk)};
    trunk_transformer(&trunk, model, &attention, &networks);
}
