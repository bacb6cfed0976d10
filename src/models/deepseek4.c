/* DeepSeek V4: compressed attention over balanced streams, and first layers that route by token. V4.1 shares
 * its compression between layers, delays its blends, and has Engram tables in place of that routing. */
#include <stdio.h>

#include "models/draft/parts.h"

static const Spelling spellings[] = {
    {"lm_head", "head"},
    {"self_attn", "attn"},
    {"mlp", "ffn"},
    {"input_layernorm", "attn_norm"},
    {"post_attention_layernorm", "ffn_norm"},
    {"e_score_correction_bias", "bias"},
    {"shared_expert", "shared_experts"},
    {"gate_proj", "w1"},
    {"down_proj", "w2"},
    {"up_proj", "w3"},
    {0},
};

static uint32_t read_named_layers(const Trunk *trunk) {
    static const char *const kinds[] = {"moe", "hash_moe", NULL};
    Key list = {NULL, "mlp_layer_types"};
    if (!setting(trunk->loader, list))
        return setting_count(trunk->loader, (Key){"hash_layer_count", "num_hash_layers"});
    const int32_t *named = setting_kinds(trunk->loader, list, trunk->layers, kinds);
    uint32_t count = 0;
    for (uint32_t i = 0; named && i < trunk->layers; i++)
        if (named[i] && count++ != i) setting_refuse(trunk->loader, list);
    return count;
}

static Mixture read_mixture(const Trunk *trunk) {
    enum { ROOT_SOFTPLUS = 4 };
    Loader *loader = trunk->loader;
    Key rule = {"expert_gating_func", "scoring_func"};
    if (json_int(setting(loader, rule), 0) != ROOT_SOFTPLUS) setting_must_be(loader, rule, "sqrtsoftplus");
    Mixture m =
        mixture_read(trunk, (MixtureStyle){.rescale = true, .bias = BIAS_REQUIRED, .bias_in_router = true});
    m.route.root_softplus = true;
    mixture_scale(trunk, &m, setting_amount(loader, (Key){"expert_weights_scale", "routed_scaling_factor"}));
    m.shared_inner = size_product(loader, m.inner,
                                  setting_size(loader, (Key){"expert_shared_count", "n_shared_experts"}, 1));
    m.named_layers = read_named_layers(trunk);
    return m;
}

static void finish(const Trunk *trunk, SparkShape shape, ValueId x, Model *model) {
    loader_leave_layers(trunk->loader);
    x = streams_weighted_sum(trunk, &shape.streams, x);
    trunk_outputs(trunk, trunk_norm(trunk, x, "output_norm.weight", "norm.weight", trunk->width), model);
    dspark_build(trunk, shape, model);
}

static void build(Loader *loader, Model *model) {
    Trunk trunk = trunk_read(loader, model, (TrunkStyle){0});
    gate_limits_read(&trunk, false);
    Streams streams = streams_read(&trunk, model, false);
    NarrowAttention attention = narrow_attention_read(&trunk, true);
    OwnCompression compression = own_compression_read(&trunk);
    Mixture mixture = read_mixture(&trunk);

    ValueId x = streams_start(&trunk, &streams, trunk_embed(&trunk, model));
    for (uint32_t layer = 0; layer < trunk.layers && loader_enter_layer(loader, layer); layer++) {
        Branch in = streams_branch(&trunk, &streams, x, HALF_MIXER);
        x = streams_join(&trunk, &streams, in,
                         own_compression_block(&trunk, &attention, &compression, in.input));
        in = streams_branch(&trunk, &streams, x, HALF_NETWORK);
        x = streams_join(&trunk, &streams, in, mixture_block(&trunk, &mixture, in.input));
    }
    finish(&trunk, (SparkShape){streams, &attention, mixture}, x, model);
}

/* Each router's bias for an image's rows. The first GGUF files leave them to the tower's, under a folder's
 * names. */
static const float *load_image_bias(Loader *loader, const Checkpoint *tower, uint32_t experts) {
    Name name;
    snprintf(name.text, sizeof name.text, "layers.%u.ffn.gate.bias_vl", loader->layer);
    const float *bias =
        load_optional_vector(loader, (Weight){"exp_probs_b_vl.bias", "mlp.gate.bias_vl"}, experts, 1);
    if (bias || !tower) return bias;
    Loader other = loader_visit(loader, tower);
    other.in_layer = false;
    bias = load_optional_vector(&other, (Weight){name.text, name.text}, experts, 1);
    loader->builder = other.builder;
    return bias;
}

static void build_41(Loader *loader, Model *model) {
    Trunk trunk = trunk_read(loader, model, (TrunkStyle){0});
    gate_limits_read(&trunk, false);
    Streams streams = streams_read(&trunk, model, false);
    streams.delayed = true;
    NarrowAttention attention = narrow_attention_read(&trunk, false);
    SharedCompression compression = shared_compression_read(&trunk);
    Mixture mixture = read_mixture(&trunk);
    Key temperature = {NULL, "gate_temp"};
    if (json_number(setting(loader, temperature), 1) != 1) setting_refuse(loader, temperature);

    ValueId x = streams_start(&trunk, &streams, trunk_embed(&trunk, model));
    Engram engram = engram_read(&trunk);
    Error unread; /* the tower will say so itself */
    Checkpoint *tower = loader->mmproj ? checkpoint_open(loader->mmproj, &unread) : NULL;
    for (uint32_t layer = 0; layer < trunk.layers && loader_enter_layer(loader, layer); layer++) {
        Branch in = streams_branch(&trunk, &streams, engram_block(&trunk, &engram, &streams, x), HALF_MIXER);
        x = streams_join(&trunk, &streams, in,
                         shared_compression_block(&trunk, &attention, &compression, in.input));
        mixture.route.embedding_bias = load_image_bias(loader, tower, mixture.experts);
        model->lacks_image_biases |= !mixture.route.embedding_bias;
        in = streams_branch(&trunk, &streams, x, HALF_NETWORK);
        x = streams_join(&trunk, &streams, in, mixture_block(&trunk, &mixture, in.input));
    }
    checkpoint_close(tower);
    finish(&trunk, (SparkShape){streams, &attention, mixture}, x, model);
}

const Family deepseek4_family = {
    "deepseek4", {"deepseek_v4"}, build, {.temperature = 1, .top_p = 1}, spellings};
const Family deepseek41_family = {
    "deepseek41", {"deepseek_v41", "deepseek_v41_text"}, build_41, {.temperature = 1, .top_p = 1}, spellings};
