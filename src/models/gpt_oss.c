/* gpt-oss: attention with sinks, in a window on every other layer, and clamped experts with biases. */
#include "models/blocks/blocks.h"

static const float LIMIT = 7;

static const Spelling spellings[] = {{"ffn_norm", "post_attention_norm"}, {"mlp.gate", "mlp.router"}, {0}};

static ValueId experts(const Trunk *trunk, const Mixture *m, ValueId x) {
    Builder *b = &trunk->loader->builder;
    ValueId picks = op_route(b, mixture_scores(trunk, m, x), m->picks, m->route);
    ExpertBank bank =
        load_interleaved_experts(trunk->loader, (ExpertShape){m->experts, trunk->width, m->inner});
    return op_experts(b, x, picks, bank,
                      (ExpertsOp){.activation = ACTIVATION_GELU_SIGMOID, .limits = {LIMIT, LIMIT, 1}});
}

static void build(Loader *loader, Model *model) {
    Builder *b = &loader->builder;
    Key limit = {NULL, "swiglu_limit"};
    if (setting_float(loader, limit, LIMIT) != LIMIT) setting_refuse(loader, limit);
    Trunk trunk = trunk_read(loader, model, (TrunkStyle){.epsilon = 1e-5f});
    Attention attention = attention_read(
        &trunk,
        (AttentionStyle){.rope = {.base = 150000, .exact_yarn = true}, .head_width = 64, .sinks = true});
    Windows windows = windows_read(&trunk, 2);
    Mixture mixture = mixture_read(&trunk, (MixtureStyle){.rescale = true, .width_is_dense = true});

    ValueId x = trunk_embed(&trunk, model);
    for (uint32_t layer = 0; layer < trunk.layers && loader_enter_layer(loader, layer); layer++) {
        attention.op.window = windows.sliding[layer] ? windows.size : 0;
        x = op_add(b, x, attention_block(&trunk, &attention, trunk_mixer_norm(&trunk, x)));
        x = op_add(b, x, experts(&trunk, &mixture, trunk_network_norm(&trunk, x)));
    }
    trunk_head(&trunk, x, model);
}

const Family gpt_oss_family = {"gpt-oss", {"gpt_oss"}, build, {.temperature = 1, .top_p = 1}, spellings};
