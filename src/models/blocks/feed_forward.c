/* Dense networks, and the choice in each layer between one and a mixture. */
#include <math.h>
#include <stdio.h>

#include "base/size.h"
#include "models/blocks/blocks.h"

typedef struct NetworkNames {
    Weight gate, up, down;
    Weight fused; /* a folder's gate and up in one */
} NetworkNames;

static const NetworkNames dense_names = {
    {"ffn_gate", "mlp.gate_proj"},
    {"ffn_up", "mlp.up_proj"},
    {"ffn_down", "mlp.down_proj", ROLE_SENSITIVE},
    {NULL, "mlp.gate_up_proj"},
};

static const NetworkNames shared_names = {
    {"ffn_gate_shexp", "mlp.shared_expert.gate_proj"},
    {"ffn_up_shexp", "mlp.shared_expert.up_proj"},
    {"ffn_down_shexp", "mlp.shared_expert.down_proj", ROLE_SENSITIVE},
    {NULL, "mlp.shared_expert.gate_up_proj"},
};

/* SiLU rises past any positive value once. */
static float silu_reaches(double value) {
    double low = value, high = value + 1;
    for (int i = 0; i < 40; i++)
        *(activation_of(ACTIVATION_SILU, (low + high) / 2) < value ? &low : &high) = (low + high) / 2;
    return (float)low;
}

static const GateLimits *read_limits(const Trunk *trunk, Key key, bool after_silu) {
    const Json *stated = setting(trunk->loader, key);
    GateLimits *limits =
        stated ? builder_alloc(&trunk->loader->builder, trunk->layers, sizeof *limits) : NULL;
    for (uint32_t i = 0; limits && i < trunk->layers; i++) {
        float limit = (float)(json_is(stated, JSON_ARRAY) ? json_number(json_at(stated, i), 0)
                                                          : json_number(stated, -1));
        if (!(limit >= 0)) setting_refuse(trunk->loader, key);
        limits[i] = (GateLimits){after_silu ? silu_reaches(limit) : limit, limit};
    }
    return limits;
}

void gate_limits_read(Trunk *trunk, bool after_silu) {
    trunk->routed_limits =
        read_limits(trunk, (Key){"swiglu_clamp_exp", "expert_swiglu_limit_list|swiglu_limit"}, after_silu);
    trunk->dense_limits = read_limits(
        trunk, (Key){"swiglu_clamp_shexp", "share_expert_swiglu_limit_list|swiglu_limit"}, after_silu);
    if (!trunk->dense_limits && !after_silu) trunk->dense_limits = trunk->routed_limits;
}

GateLimits gate_limits_of(const Trunk *trunk, const GateLimits *by_layer) {
    return by_layer ? by_layer[MIN(trunk->loader->layer, trunk->layers - 1)] : (GateLimits){0};
}

static ValueId hidden_of(const Trunk *trunk, const NetworkNames *names, uint32_t inner, ValueId x) {
    Loader *loader = trunk->loader;
    Activation activation = trunk->style.activation;
    if (trunk->style.ungated)
        return op_activate(&loader->builder,
                           project(loader, x, load_linear(loader, names->up, trunk->width, inner)),
                           activation);
    Linear to_gate, to_up;
    if (matrix_outputs(loader, names->fused)) {
        Linear both = load_linear(loader, names->fused, trunk->width, 2 * inner);
        to_gate = export_linear(loader, names->gate, linear_rows(loader, both, 0, inner));
        to_up = export_linear(loader, names->up, linear_rows(loader, both, inner, inner));
    } else {
        to_gate = load_linear(loader, names->gate, trunk->width, inner);
        to_up = load_linear(loader, names->up, trunk->width, inner);
    }
    ValueId gate = project(loader, x, to_gate);
    ValueId up = project(loader, x, to_up);
    GateLimits limits = gate_limits_of(trunk, trunk->dense_limits);
    if (limits.up > 0) {
        gate = op_clamp(&loader->builder, gate, -INFINITY, limits.gate);
        up = op_clamp(&loader->builder, up, -limits.up, limits.up);
    }
    return op_gate(&loader->builder, up, gate, activation);
}

static ValueId network(const Trunk *trunk, const NetworkNames *names, uint32_t inner, ValueId x) {
    ValueId hidden = builder_mark_channels(&trunk->loader->builder, hidden_of(trunk, names, inner, x));
    return project(trunk->loader, hidden, load_linear(trunk->loader, names->down, inner, trunk->width));
}

uint32_t feed_forward_read(const Trunk *trunk) {
    return setting_size(trunk->loader, (Key){"feed_forward_length", "intermediate_size"}, REQUIRED);
}

ValueId feed_forward_block(const Trunk *trunk, uint32_t inner, ValueId x) {
    return network(trunk, &dense_names, inner, x);
}

ValueId shared_expert_block(const Trunk *trunk, uint32_t inner, ValueId x) {
    return network(trunk, &shared_names, inner, x);
}

static const Key leading_key = {"leading_dense_block_count", "first_k_dense_replace"};

const int32_t *sparse_layers_export(const Trunk *trunk, const int32_t *sparse) {
    uint32_t leading = 0;
    while (sparse && leading < trunk->layers && !sparse[leading]) leading++;
    for (uint32_t i = leading; sparse && i < trunk->layers; i++)
        if (!sparse[i]) export_refuse(trunk->loader, "a dense layer after one with experts");
    export_size(trunk->loader, leading_key.gguf, leading);
    return sparse;
}

const int32_t *sparse_layers_read(const Trunk *trunk, uint32_t usual) {
    static const char *const kinds[] = {"dense", "sparse", NULL};
    Loader *loader = trunk->loader;
    Key list = {NULL, "mlp_layer_types"};
    if (setting(loader, list))
        return sparse_layers_export(trunk, setting_kinds(loader, list, trunk->layers, kinds));
    uint32_t leading =
        loader->gguf || setting(loader, leading_key) ? setting_count(loader, leading_key) : usual;
    int32_t *sparse = builder_alloc(&loader->builder, trunk->layers, sizeof *sparse);
    for (uint32_t i = leading; sparse && i < trunk->layers; i++) sparse[i] = 1;
    return sparse_layers_export(trunk, sparse);
}

/* GLM's files do not state their sigmoid. Only a router with one has a bias. */
static bool is_sigmoid_unless_stated(const Trunk *trunk) {
    Name bias;
    snprintf(bias.text, sizeof bias.text, "blk.%u.exp_probs_b.bias", trunk->layers - 1);
    return !trunk->loader->gguf || checkpoint_find(trunk->loader->checkpoint, bias.text);
}

Networks biased_networks_read(const Trunk *trunk, uint32_t leading) {
    Loader *loader = trunk->loader;
    setting_must_be(loader, (Key){NULL, "topk_method"}, "noaux_tc");
    MixtureStyle style = {
        .sigmoid = is_sigmoid_unless_stated(trunk), .rescale = true, .rule_is_stated = true};
    style.bias = mixture_reads_sigmoid(loader, style.sigmoid) ? BIAS_REQUIRED : BIAS_NONE;
    Networks n = {feed_forward_read(trunk)};
    n.mixture = mixture_read(trunk, style);
    uint32_t shared = setting_count(loader, (Key){"expert_shared_count", "n_shared_experts"});
    n.mixture.shared_inner = shared ? size_product(loader, shared, n.mixture.inner) : 0;
    n.sparse = sparse_layers_read(trunk, leading);
    return n;
}

ValueId networks_block(const Trunk *trunk, const Networks *n, ValueId x) {
    bool sparse = n->sparse ? n->sparse[MIN(trunk->loader->builder.layer, trunk->layers - 1)] != 0
                            : n->mixture.experts > 0;
    return sparse ? mixture_block(trunk, &n->mixture, x) : feed_forward_block(trunk, n->inner, x);
}
