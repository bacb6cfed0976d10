/* Feed-forward networks, dense and mixture-of-experts. */
#include "models/blocks/blocks.h"

typedef struct SwigluNames {
    Weight gate, up, down;
} SwigluNames;

static const SwigluNames dense_names = {
    {"ffn_gate", "mlp.gate_proj"},
    {"ffn_up", "mlp.up_proj"},
    {"ffn_down", "mlp.down_proj", ROLE_SENSITIVE},
};

static const SwigluNames shared_names = {
    {"ffn_gate_shexp", "mlp.shared_expert.gate_proj"},
    {"ffn_up_shexp", "mlp.shared_expert.up_proj"},
    {"ffn_down_shexp", "mlp.shared_expert.down_proj", ROLE_SENSITIVE},
};

static ValueId swiglu(const Trunk *trunk, const SwigluNames *names, uint32_t inner, ValueId x) {
    Loader *loader = trunk->loader;
    ValueId gate = project(loader, x, load_linear(loader, names->gate, trunk->width, inner));
    ValueId up = project(loader, x, load_linear(loader, names->up, trunk->width, inner));
    ValueId gated = op_gate(&loader->builder, up, gate, ACTIVATION_SILU);
    return project(loader, gated, load_linear(loader, names->down, inner, trunk->width));
}

uint32_t feed_forward_read(const Trunk *trunk) {
    return setting_size(trunk->loader, (Key){"feed_forward_length", "intermediate_size"}, REQUIRED);
}

ValueId feed_forward_block(const Trunk *trunk, uint32_t inner, ValueId x) {
    return swiglu(trunk, &dense_names, inner, x);
}

Mixture mixture_read(const Trunk *trunk, MixtureStyle style) {
    Loader *loader = trunk->loader;
    Mixture m = {.rescale = style.rescale};
    m.experts = setting_size(loader, (Key){"expert_count", "num_local_experts|num_experts"}, REQUIRED);
    m.picks = setting_size(loader, (Key){"expert_used_count", "num_experts_per_tok"}, REQUIRED);
    m.inner =
        style.width_is_dense
            ? feed_forward_read(trunk)
            : setting_size(loader, (Key){"expert_feed_forward_length", "moe_intermediate_size"}, REQUIRED);
    if (style.gated_shared)
        m.shared_inner = setting_size(
            loader, (Key){"expert_shared_feed_forward_length", "shared_expert_intermediate_size"}, REQUIRED);
    if (style.folder_says_rescale && !loader->gguf)
        m.rescale = json_bool(setting(loader, (Key){NULL, "norm_topk_prob"}), false);
    if (loader->export && m.rescale != style.rescale)
        builder_fail(&loader->builder, ERROR_UNSUPPORTED, "GGUF cannot describe its norm_topk_prob");
    if (m.picks > m.experts || m.picks > MAX_PICKS)
        builder_fail(&loader->builder, ERROR_BAD_MODEL, "it cannot route a token to %u of %u experts",
                     m.picks, m.experts);
    return m;
}

static ValueId shared_expert(const Trunk *trunk, const Mixture *m, ValueId x) {
    Loader *loader = trunk->loader;
    Weight to_share = {"ffn_gate_inp_shexp", "mlp.shared_expert_gate", ROLE_EXACT};
    ValueId share = project(loader, x, load_linear(loader, to_share, trunk->width, 1));
    return op_gate(&loader->builder, swiglu(trunk, &shared_names, m->shared_inner, x), share,
                   ACTIVATION_SIGMOID);
}

ValueId mixture_block(const Trunk *trunk, const Mixture *m, ValueId x) {
    Loader *loader = trunk->loader;
    Builder *b = &loader->builder;
    Weight router = {"ffn_gate_inp", "mlp.gate", ROLE_EXACT};
    ValueId scores = project(loader, x, load_linear(loader, router, trunk->width, m->experts));
    ValueId shared = m->shared_inner ? shared_expert(trunk, m, x) : 0;
    ValueId picks = op_route(b, scores, m->picks, (RouteOp){m->rescale});
    ValueId routed =
        op_experts(b, x, picks, load_experts(loader, "mlp.experts", m->experts, trunk->width, m->inner));
    return shared ? op_add(b, routed, shared) : routed;
}
