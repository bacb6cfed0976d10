/* Nemotron-H and Nemotron 3. A layer is one block only: Mamba-2, attention without positions, or an ungated
 * network, which may be a mixture. */
#include "models/blocks/blocks.h"
#include "models/families.h"

static const Spelling spellings[] = {
    {"hidden_act", "mlp_hidden_act"},
    {"rms_norm_eps", "layer_norm_epsilon"},
    {"head_dim", "head_dim|attention_head_dim"},
    {"embed_tokens", "embeddings"},
    {"input_layernorm", "norm"},
    {"mamba.norm", "mixer.norm"},
    {"norm", "norm_f"},
    {"mamba", "mixer"},
    {"self_attn", "mixer"},
    {"mlp", "mixer"},
    {"shared_expert", "shared_experts"},
    {0},
};

enum { MAMBA, ATTENTION, DENSE, SPARSE, KINDS };

static const Key pattern_key = {NULL, "layers_block_type|hybrid_override_pattern"};
static const Key inner_key = {"feed_forward_length", "intermediate_size"};

/* GGUF tells them apart by the sizes that a layer has. */
static const int32_t *read_kinds(Loader *loader, uint32_t layers) {
    static const char *const names[] = {"M|mamba|linear_attention", "*|attention|full_attention", "-|mlp",
                                        "E|moe", NULL};
    if (!loader->gguf) return setting_kinds(loader, pattern_key, layers, names);
    int32_t *kinds = builder_alloc(&loader->builder, layers, sizeof *kinds);
    int32_t network = setting_count(loader, (Key){"expert_count"}) ? SPARSE : DENSE;
    for (uint32_t i = 0; kinds && i < layers; i++)
        kinds[i] = setting_of_layer(loader, inner_key, i)                          ? network
                   : setting_of_layer(loader, (Key){"attention.head_count_kv"}, i) ? ATTENTION
                                                                                   : MAMBA;
    return kinds;
}

static Mixture read_mixture(const Trunk *trunk) {
    Loader *loader = trunk->loader;
    Mixture m = mixture_read(
        trunk,
        (MixtureStyle){.sigmoid = true, .rescale = true, .rule_is_stated = true, .bias = BIAS_REQUIRED});
    m.shared_inner = setting_size(
        loader, (Key){"expert_shared_feed_forward_length", "moe_shared_expert_intermediate_size"}, REQUIRED);
    m.latent = setting_count(loader, (Key){"moe_latent_size", "moe_latent_size"});
    return m;
}

static void export_inner_widths(const Trunk *trunk, const int32_t *kinds, uint32_t inner) {
    int32_t *widths = builder_alloc(&trunk->loader->builder, trunk->layers, sizeof *widths);
    for (uint32_t i = 0; widths && i < trunk->layers; i++) widths[i] = kinds[i] >= DENSE ? (int32_t)inner : 0;
    export_list(trunk->loader, inner_key.gguf, widths, trunk->layers);
    export_float(trunk->loader, "attention.layer_norm_epsilon", trunk->epsilon);
}

/* Folders have one type for the two architectures. Returns the number of layers, which they may not state. */
static uint32_t look_over_folder(Loader *loader) {
    const Json *pattern = setting(loader, pattern_key);
    uint32_t layers = (uint32_t)(json_str(pattern).size + json_length(pattern));
    const int32_t *kinds = read_kinds(loader, layers);
    for (uint32_t i = 0; kinds && i < layers; i++)
        if (kinds[i] == SPARSE) loader->family = &nemotron_h_moe_family;
    return layers;
}

static void build(Loader *loader, Model *model) {
    Builder *b = &loader->builder;
    setting_must_be(loader, (Key){NULL, "mamba_hidden_act"}, "silu");
    TrunkStyle style = {ACTIVATION_RELU_SQUARED, .ungated = true, .epsilon = 1e-5f,
                        .layers = loader->gguf ? REQUIRED : look_over_folder(loader)};
    Trunk trunk = trunk_read(loader, model, style);
    const int32_t *kinds = read_kinds(loader, trunk.layers);
    if (!kinds) return;
    bool has[KINDS] = {false};
    for (uint32_t i = 0; i < trunk.layers; i++) has[kinds[i]] = true;
    if (has[DENSE] && has[SPARSE]) export_refuse(loader, "dense layers beside those with experts");
    export_attending_layers(&trunk, kinds, ATTENTION);
    Attention attention =
        attention_read(&trunk, (AttentionStyle){.rope = {.none = true, .pairing = PAIRING_ADJACENT_IN_GGUF}});
    Mamba mamba = mamba_read(&trunk);
    Mixture mixture = has[SPARSE] ? read_mixture(&trunk) : (Mixture){0};
    export_inner_widths(&trunk, kinds, has[DENSE] ? setting_of_layer(loader, inner_key, 0) : mixture.inner);
    uint32_t inner = has[DENSE] ? feed_forward_read(&trunk) : 0;

    ValueId x = trunk_embed(&trunk, model);
    for (uint32_t layer = 0; layer < trunk.layers && loader_enter_layer(loader, layer); layer++) {
        ValueId h = trunk_mixer_norm(&trunk, x);
        switch (kinds[layer]) {
        case MAMBA: h = mamba_block(&trunk, &mamba, h); break;
        case ATTENTION: h = attention_block(&trunk, &attention, h); break;
        case DENSE: h = feed_forward_block(&trunk, inner, h); break;
        default: h = mixture_block(&trunk, &mixture, h);
        }
        x = op_add(b, x, h);
    }
    trunk_head(&trunk, x, model);
}

const Family nemotron_h_family = {
    "nemotron_h", {"nemotron_h"}, build, {.temperature = 0.6f, .top_p = 0.95f}, spellings};
const Family nemotron_h_moe_family = {
    "nemotron_h_moe", {NULL}, build, {.temperature = 1, .top_p = 1}, spellings};
