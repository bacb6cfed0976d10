/* Routed experts, with any shared expert beside them. */
#include "models/blocks/blocks.h"

void mixture_scale(const Trunk *trunk, Mixture *m, float factor) {
    if (factor > 0 && factor != 1) m->route.scales = constant_vector(trunk->loader, factor, m->experts);
}

bool mixture_reads_sigmoid(Loader *loader, bool usual) {
    enum { UNSTATED, SOFTMAX, SIGMOID };
    Key key = {"expert_gating_func", "score_function|expert_selection_fn|scoring_func"};
    const Json *stated = setting(loader, key);
    int64_t number = stated ? json_int(stated, -1) : UNSTATED;
    bool sigmoid = number == UNSTATED ? usual : number == SIGMOID || str_is(json_str(stated), "sigmoid");
    if (number < UNSTATED || number > SIGMOID) setting_must_be(loader, key, "softmax|sigmoid");
    export_size(loader, key.gguf, sigmoid ? SIGMOID : SOFTMAX);
    return sigmoid;
}

static void read_rule(const Trunk *trunk, Mixture *m) {
    Loader *loader = trunk->loader;
    m->route.sigmoid = mixture_reads_sigmoid(loader, m->style.sigmoid);
    m->route.rescale = setting_flag(loader, (Key){"expert_weights_norm", "norm_topk_prob"},
                                    m->style.rescale && !loader->gguf);
    mixture_scale(trunk, m, setting_amount(loader, (Key){"expert_weights_scale", "routed_scaling_factor"}));
    Key groups_key = {"expert_group_count", "n_group"}, kept_key = {"expert_group_used_count", "topk_group"};
    int64_t groups = json_int(setting(loader, groups_key), 1);
    if (groups <= 1 || json_int(setting(loader, kept_key), 0) == groups) return;
    /* DeepSeek V2, which alone has groups with a softmax, judges a group by its best expert. */
    if (!m->route.sigmoid) setting_refuse(loader, groups_key);
    m->route.groups = setting_size(loader, groups_key, REQUIRED);
    m->route.kept_groups = setting_size(loader, kept_key, REQUIRED);
    uint32_t each = m->experts / m->route.groups, kept = m->route.kept_groups;
    if (m->experts % m->route.groups || each < 2 || kept > m->route.groups || m->picks > each * kept)
        builder_fail(&loader->builder, ERROR_BAD_MODEL,
                     "it cannot pick %u of %u experts from %u of %u groups", m->picks, m->experts, kept,
                     m->route.groups);
}

Mixture mixture_read(const Trunk *trunk, MixtureStyle style) {
    Loader *loader = trunk->loader;
    Mixture m = {style, .route = {style.rescale, style.sigmoid}};
    m.experts = setting_size(loader, (Key){"expert_count", "n_routed_experts|num_local_experts|num_experts"},
                             REQUIRED);
    m.picks = setting_size(loader, (Key){"expert_used_count", "num_experts_per_tok"}, REQUIRED);
    Key inner = {"expert_feed_forward_length",
                 style.width_is_dense ? "intermediate_size" : "moe_intermediate_size"};
    m.inner = setting_size(loader, inner, style.width_is_dense ? feed_forward_read(trunk) : REQUIRED);
    if (style.gated_shared)
        m.shared_inner = setting_size(
            loader, (Key){"expert_shared_feed_forward_length", "shared_expert_intermediate_size"}, REQUIRED);
    if (style.rescale_source != RESCALE_FIXED && !loader->gguf)
        m.route.rescale = setting_flag(loader, (Key){NULL, "norm_topk_prob"},
                                       style.rescale_source == RESCALE_UNLESS_FOLDER_SAYS);
    if (m.route.rescale != style.rescale) export_refuse(loader, "its norm_topk_prob");
    if (style.rule_is_stated) read_rule(trunk, &m);
    if (m.picks > m.experts || m.picks > MAX_PICKS)
        builder_fail(&loader->builder, ERROR_BAD_MODEL, "it cannot route a token to %u of %u experts",
                     m.picks, m.experts);
    return m;
}

static ValueId shared_expert(const Trunk *trunk, const Mixture *m, ValueId x) {
    Loader *loader = trunk->loader;
    if (!m->style.gated_shared) return shared_expert_block(trunk, m->shared_inner, x);
    Weight to_share = {"ffn_gate_inp_shexp", "mlp.shared_expert_gate", ROLE_EXACT};
    ValueId share = project(loader, x, load_linear(loader, to_share, trunk->width, 1));
    return op_gate(&loader->builder, shared_expert_block(trunk, m->shared_inner, x), share,
                   ACTIVATION_SIGMOID);
}

ValueId mixture_scores(const Trunk *trunk, const Mixture *m, ValueId x) {
    Weight router = {"ffn_gate_inp", "mlp.gate", ROLE_EXACT};
    Linear linear = load_linear(trunk->loader, router, trunk->width, m->experts);
    if (m->style.bias_in_router) linear.bias = NULL;
    return project(trunk->loader, x, linear);
}

static void name_picks(const Trunk *trunk, const Mixture *m, RouteOp *route) {
    Loader *loader = trunk->loader;
    uint32_t words = trunk->embedding.matrix.outputs, count = size_product(loader, words, m->picks);
    export_refuse(loader, "a table of experts by token");
    const int64_t *stored =
        load_integers(loader, (Weight){"ffn_gate_tid2eid.weight", "mlp.gate.tid2eid"}, count);
    int32_t *ids = builder_alloc(&loader->builder, count, sizeof *ids);
    for (uint32_t i = 0; ids && i < count; i++) {
        ids[i] = (int32_t)stored[i];
        if ((uint64_t)stored[i] >= m->experts)
            builder_fail(&loader->builder, ERROR_BAD_MODEL,
                         "layer %u's tid2eid names an expert that it lacks", loader->layer);
    }
    route->by_token = ids;
    route->words = words;
}

ValueId mixture_experts(const Trunk *trunk, const Mixture *m, ValueId scores, ValueId x) {
    Loader *loader = trunk->loader;
    Weight bias = {"exp_probs_b.bias", "mlp.gate.e_score_correction_bias"};
    Weight into = {"ffn_latent_down", "mlp.fc1_latent_proj"},
           out_of = {"ffn_latent_up", "mlp.fc2_latent_proj"};
    RouteOp route = m->route;
    if (loader->layer < m->named_layers)
        name_picks(trunk, m, &route);
    else if (m->style.bias == BIAS_REQUIRED || (m->style.bias == BIAS_IF_STORED && has_vector(loader, bias)))
        route.bias = load_vector(loader, bias, m->experts, 1);
    if (m->latent) x = project(loader, x, load_linear(loader, into, trunk->width, m->latent));
    ValueId picks = op_route(&loader->builder, scores, m->picks, route);
    ExpertShape shape = {m->experts, m->latent ? m->latent : trunk->width, m->inner, trunk->style.ungated,
                         m->style.may_be_transposed};
    x = op_experts(
        &loader->builder, x, picks, load_experts(loader, shape),
        (ExpertsOp){.activation = trunk->style.activation, gate_limits_of(trunk, trunk->routed_limits)});
    return m->latent ? project(loader, x, load_linear(loader, out_of, m->latent, trunk->width)) : x;
}

ValueId mixture_block(const Trunk *trunk, const Mixture *m, ValueId x) {
    ValueId scores = mixture_scores(trunk, m, x);
    ValueId shared = m->shared_inner ? shared_expert(trunk, m, x) : 0;
    ValueId routed = mixture_experts(trunk, m, scores, x);
    return shared ? op_add(&trunk->loader->builder, routed, shared) : routed;
}
