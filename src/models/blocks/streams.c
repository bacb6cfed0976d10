#include <stdio.h>

#include "models/blocks/sparse.h"

Streams streams_read(const Trunk *trunk, Model *model, bool gated) {
    Loader *loader = trunk->loader;
    Key count = {"hyper_connection.count", "hc_count|hc_mult"};
    Streams s = {setting_size(loader, count, 4)};
    if (s.count > MOST_STREAMS) setting_refuse(loader, count), s.count = 1;
    if (gated) {
        s.rank = setting_size(loader, (Key){"hyper_connection.low_rank", "hc_lowrank"}, 320);
    } else {
        Key rounds = {"hyper_connection.sinkhorn_iterations", "hc_sinkhorn_iters"};
        s.sinkhorn = (SinkhornOp){s.count, setting_size(loader, rounds, 20),
                                  setting_float(loader, (Key){"hyper_connection.epsilon", "hc_eps"}, 1e-6f)};
        if (s.sinkhorn.rounds > 1000) setting_refuse(loader, rounds);
    }
    model->streams = s.count;
    return s;
}

ValueId streams_start(const Trunk *trunk, const Streams *s, ValueId embedding) {
    return op_mix(&trunk->loader->builder, embedding, 0, (MixOp){1, s->count, 1});
}

ValueId streams_mean(Builder *b, uint32_t count, ValueId x) {
    return count == 1 ? x : op_mix(b, x, 0, (MixOp){count, 1, 1 / (float)count});
}

ValueId streams_norm(const Trunk *trunk, const Streams *s, ValueId x, const char *gguf, const char *hf) {
    Builder *b = &trunk->loader->builder;
    Weight weight = {gguf, hf, .hf_form = trunk->style.norm_form};
    const float *weights = load_vector(trunk->loader, weight, s->count * trunk->width, 1);
    return op_scale(b, op_norm(b, x, (NormOp){trunk->width, trunk->epsilon}), (ScaleOp){1, weights});
}

static Name joined(const char *stem, const char *ending) {
    Name name;
    snprintf(name.text, sizeof name.text, "%s%s", stem, ending);
    return name;
}

/* Its tensors' names start with these two. Without `shares`, nothing will be added to the streams. */
static ValueId gated_blend(const Trunk *trunk, const Streams *s, ValueId x, Key stem, ValueId *shares) {
    Loader *loader = trunk->loader;
    Builder *b = &loader->builder;
    uint32_t all = s->count * trunk->width;
    float each = 1 / (float)s->count;
    Name names[] = {joined(stem.gguf, "_down"),   joined(stem.hf, ".input_mix_weight_down"),
                    joined(stem.gguf, "_inject"), joined(stem.hf, ".block_inject_weight"),
                    joined(stem.gguf, "_up"),     joined(stem.hf, ".input_mix_weight_up")};
    Weight weights[] = {{names[0].text, names[1].text, ROLE_SENSITIVE},
                        {names[2].text, names[3].text, ROLE_EXACT},
                        {names[4].text, names[5].text, ROLE_SENSITIVE}};
    Linear pair[2] = {0};
    if (shares)
        load_linear_pair(loader, joined(stem.gguf, "_down_inject").text, weights, all,
                         (uint32_t[]){s->rank, s->count}, pair);
    else
        pair[0] = load_linear(loader, weights[0], all, s->rank);

    x = streams_norm(trunk, s, x, joined(stem.gguf, "_norm.weight").text,
                     joined(stem.hf, ".hc_norm.weight").text);
    ValueId gates = project(loader, x, pair[0]);
    if (shares)
        *shares = op_activate(b, trunk_scale(trunk, project(loader, x, pair[1]), each), ACTIVATION_SIGMOID);
    gates = op_activate(b, trunk_scale(trunk, gates, each), ACTIVATION_SILU);
    gates = project(loader, gates, load_linear(loader, weights[2], s->rank, all));
    return streams_mean(b, s->count, op_gate(b, x, gates, ACTIVATION_SIGMOID));
}

ValueId streams_gated_blend(const Trunk *trunk, const Streams *s, ValueId x, const char *gguf) {
    return gated_blend(trunk, s, x, (Key){gguf, "hyper_connection_mixer"}, NULL);
}

/* What the streams ask of the ops that mix them: the weights of the blend, and with three `kinds` also the
 * shares of the output and the matrix between the streams. Each kind has a scale. */
static ValueId mixing_scores(const Trunk *trunk, const Streams *s, ValueId x, Key stem, uint32_t kinds) {
    Loader *loader = trunk->loader;
    Builder *b = &loader->builder;
    uint32_t all = s->count * trunk->width, count = kinds == 1 ? s->count : s->count * (2 + s->count);
    Linear to_scores = load_bare_linear(
        loader, (Weight){joined(stem.gguf, "_fn").text, joined(stem.hf, "_fn").text, ROLE_EXACT}, all, count);
    const float *scales = load_vector(
        loader, (Weight){joined(stem.gguf, "_scale.weight").text, joined(stem.hf, "_scale").text}, kinds, 1);
    const float *bias = load_vector(
        loader, (Weight){joined(stem.gguf, "_base.weight").text, joined(stem.hf, "_base").text}, count, 1);
    float *weights = builder_alloc(b, count, sizeof *weights);
    for (uint32_t i = 0; weights && i < count; i++) weights[i] = scales[i < 2 * s->count ? i / s->count : 2];
    x = project(loader, op_norm(b, x, (NormOp){all, trunk->epsilon}), to_scores);
    return op_scale(b, x, (ScaleOp){1, weights, bias});
}

static ValueId blend_weights(const Trunk *trunk, const Streams *s, ValueId scores) {
    Builder *b = &trunk->loader->builder;
    const float *least = constant_vector(trunk->loader, s->sinkhorn.epsilon, s->count);
    return op_scale(b, op_activate(b, scores, ACTIVATION_SIGMOID), (ScaleOp){1, .bias = least});
}

/* Without weights, it is the first stream. */
static ValueId blend(const Trunk *trunk, const Streams *s, ValueId x, ValueId weights) {
    Builder *b = &trunk->loader->builder;
    return weights ? op_mix(b, x, weights, (MixOp){s->count, 1, 1}) : op_slice(b, x, 0, trunk->width);
}

ValueId streams_weighted_sum(const Trunk *trunk, const Streams *s, ValueId x) {
    Builder *b = &trunk->loader->builder;
    x = op_select(b, x);
    if (s->delayed) return blend(trunk, s, x, op_select(b, s->blend));
    bool nested = has_vector(trunk->loader, (Weight){NULL, "hc_head.hc_fn"}); /* as transformers saves it */
    Key stem = {"output_hc", nested ? "hc_head.hc" : "hc_head"};
    return blend(trunk, s, x, blend_weights(trunk, s, mixing_scores(trunk, s, x, stem, 1)));
}

Branch streams_branch(const Trunk *trunk, Streams *s, ValueId x, Half half) {
    Builder *b = &trunk->loader->builder;
    const char *stem = half == HALF_MIXER ? "hc_attn" : "hc_ffn";
    Branch branch = {.streams = x};
    if (s->rank) {
        const char *hf = half == HALF_MIXER ? "attn_hyper_connection" : "mlp_hyper_connection";
        branch.input = gated_blend(trunk, s, x, (Key){stem, hf}, &branch.shares);
        return branch;
    }
    uint32_t count = s->count;
    ValueId scores = mixing_scores(trunk, s, x, (Key){stem, stem}, 3);
    ValueId asked = blend_weights(trunk, s, op_slice(b, scores, 0, count));
    ValueId one = blend(trunk, s, x, s->delayed ? s->blend : asked);
    s->blend = asked;
    branch.input = (half == HALF_MIXER ? trunk_mixer_norm : trunk_network_norm)(trunk, one);
    branch.shares = op_activate(b, op_slice(b, scores, count, count), ACTIVATION_SIGMOID);
    ValueId passing = op_sinkhorn(b, op_slice(b, scores, 2 * count, count * count), s->sinkhorn);
    branch.streams = op_mix(b, x, passing, (MixOp){count, count, 1});
    return branch;
}

ValueId streams_join(const Trunk *trunk, const Streams *s, Branch branch, ValueId output) {
    Builder *b = &trunk->loader->builder;
    return op_add(b, branch.streams, op_mix(b, output, branch.shares, (MixOp){1, s->count, 2}));
}
