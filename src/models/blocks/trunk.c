#include "base/size.h"
#include "models/blocks/blocks.h"

Trunk trunk_read(Loader *loader, Model *model) {
    Trunk trunk = {.loader = loader};
    setting_must_be(loader, (Key){NULL, "hidden_act"}, "silu");
    model->context = setting_size(loader, (Key){"context_length", "max_position_embeddings"}, 2048);
    model->width = trunk.width = setting_size(loader, (Key){"embedding_length", "hidden_size"}, REQUIRED);
    trunk.epsilon = setting_float(loader, (Key){"attention.layer_norm_rms_epsilon", "rms_norm_eps"},
                                  loader->gguf ? REQUIRED : 1e-6f);
    /* GGUF counts the draft head's blocks among the layers. */
    int64_t blocks = setting_size(loader, (Key){"block_count", "num_hidden_layers"}, REQUIRED);
    int64_t drafting = json_int(setting(loader, (Key){"nextn_predict_layers"}), 0);
    if (drafting < 0 || drafting >= blocks)
        builder_fail(&loader->builder, ERROR_BAD_MODEL, "nextn_predict_layers leaves it no layers");
    else
        model->layers = trunk.layers = (uint32_t)(blocks - drafting);
    return trunk;
}

ValueId trunk_embed(Trunk *trunk, Model *model) {
    Loader *loader = trunk->loader;
    Weight table = {"token_embd", "embed_tokens", ROLE_EMBEDDING};
    uint32_t rows = matrix_outputs(loader, table);
    model->vocabulary = setting_size(loader, (Key){"vocab_size", "vocab_size"}, MAX(rows, 1));
    trunk->embedding = load_linear(loader, table, trunk->width, model->vocabulary);
    return op_embed(&loader->builder, trunk->embedding.matrix);
}

ValueId trunk_norm(const Trunk *trunk, ValueId x, const char *gguf, const char *hf, uint32_t group) {
    const float *weight =
        load_vector(trunk->loader, (Weight){gguf, hf, .hf_form = trunk->norm_form}, group, 1);
    return op_norm(&trunk->loader->builder, x, (NormOp){group, trunk->epsilon, weight});
}

static bool head_may_be_tied(const Loader *loader) {
    bool in_text_model = json_bool(json_get(loader->config, "tie_word_embeddings"), true);
    return json_bool(json_get(loader->checkpoint->settings, "tie_word_embeddings"), in_text_model);
}

void trunk_head(const Trunk *trunk, ValueId x, Model *model) {
    Loader *loader = trunk->loader;
    Builder *b = &loader->builder;
    loader_leave_layers(loader);
    x = trunk_norm(trunk, op_select(b, x), "output_norm.weight", "norm.weight", trunk->width);
    Weight own = {"output", "lm_head", ROLE_HEAD};
    bool tied = !matrix_outputs(loader, own) && head_may_be_tied(loader);
    Linear head = tied ? trunk->embedding : load_linear(loader, own, trunk->width, model->vocabulary);
    model->hidden = builder_tap(b, x);
    model->logits = builder_tap(b, project(loader, x, head));
    model->candidates = builder_tap(b, op_top(b, model->logits, MIN(model->vocabulary, MAX_PICKS)));
}

void plain_transformer(Loader *loader, Model *model, AttentionStyle style,
                       const MixtureStyle *mixture_style) {
    Builder *b = &loader->builder;
    Trunk trunk = trunk_read(loader, model);
    Attention attention = attention_read(&trunk, style);
    Mixture mixture = mixture_style ? mixture_read(&trunk, *mixture_style) : (Mixture){0};
    uint32_t inner = mixture_style ? 0 : feed_forward_read(&trunk);

    ValueId x = trunk_embed(&trunk, model);
    for (uint32_t layer = 0; layer < trunk.layers && loader_enter_layer(loader, layer); layer++) {
        ValueId h = trunk_norm(&trunk, x, "attn_norm.weight", "input_layernorm.weight", trunk.width);
        x = op_add(b, x, attention_block(&trunk, &attention, h));
        h = trunk_norm(&trunk, x, "ffn_norm.weight", "post_attention_layernorm.weight", trunk.width);
        x = op_add(b, x,
                   mixture_style ? mixture_block(&trunk, &mixture, h) : feed_forward_block(&trunk, inner, h));
    }
    trunk_head(&trunk, x, model);
}
