/* ERNIE 4.5, dense and with experts. */
#include "models/blocks/blocks.h"

static const Spelling spellings[] = {
    {"num_experts", "moe_num_experts"},
    {"num_experts_per_tok", "moe_k"},
    {"mlp.gate.e_score_correction_bias", "mlp.moe_statics.e_score_correction_bias"},
    {"shared_expert", "shared_experts"},
    {0},
};

/* Every few layers of a range have experts. */
static const int32_t *read_sparse_layers(const Trunk *trunk) {
    Loader *loader = trunk->loader;
    Key first_key = {"leading_dense_block_count", "moe_layer_start_index"};
    uint32_t first = loader->gguf || setting(loader, first_key) ? setting_count(loader, first_key) : 1;
    uint32_t step = setting_size(loader, (Key){"interleave_moe_layer_step", "moe_layer_interval"}, 1);
    int64_t last = json_int(setting(loader, (Key){NULL, "moe_layer_end_index"}), -1);
    int32_t *sparse = builder_alloc(&loader->builder, trunk->layers, sizeof *sparse);
    for (uint32_t i = first; sparse && i < trunk->layers; i++) {
        sparse[i] = (i + 1) % step == 0 && (last < 0 || i <= last);
        if (!sparse[i]) export_refuse(loader, "a dense layer after its moe_layer_start_index");
    }
    export_size(loader, first_key.gguf, first);
    return sparse;
}

/* Older files have only the shared expert's width, which the converter works out rightly for those models
 * alone. */
static Mixture read_mixture(const Trunk *trunk) {
    Loader *loader = trunk->loader;
    Mixture m = mixture_read(
        trunk, (MixtureStyle){.rescale = true, .bias = loader->gguf ? BIAS_IF_STORED : BIAS_REQUIRED});
    Key width = {"expert_shared_feed_forward_length"};
    uint32_t shared = setting_count(loader, (Key){"expert_shared_count", "moe_num_shared_experts"});
    m.shared_inner = shared ? size_product(loader, shared, m.inner) : setting_count(loader, width);
    export_size(loader, width.gguf, m.shared_inner);
    return m;
}

static void build(Loader *loader, Model *model, bool sparse) {
    if (setting_flag(loader, (Key){NULL, "use_bias"}, false)) export_refuse(loader, "its use_bias");
    Trunk trunk = trunk_read(loader, model, (TrunkStyle){.epsilon = 1e-5f});
    AttentionStyle style = {.rope = {.pairing = PAIRING_ADJACENT, .base = 5e5f},
                            .head_width = sparse ? 0 : 128};
    Attention attention = attention_read(&trunk, style);
    Networks networks = {feed_forward_read(&trunk)};
    if (sparse) networks.mixture = read_mixture(&trunk);
    if (sparse) networks.sparse = read_sparse_layers(&trunk);
    trunk_transformer(&trunk, model, &attention, &networks);
}

static void build_dense(Loader *loader, Model *model) {
    build(loader, model, false);
}

static void build_sparse(Loader *loader, Model *model) {
    build(loader, model, true);
}

const Family ernie_family = {"ernie4_5", {"ernie4_5"}, build_dense, {.temperature = 0.8f, .top_p = 0.8f}};
const Family ernie_moe_family = {
    "ernie4_5-moe", {"ernie4_5_moe"}, build_sparse, {.temperature = 0.8f, .top_p = 0.8f}, spellings};
