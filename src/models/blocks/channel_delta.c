#include <math.h>

#include "models/blocks/blocks.h"

ChannelDelta channel_delta_read(const Trunk *trunk, bool low_rank) {
    Loader *loader = trunk->loader;
    ChannelDelta d = {.low_rank = low_rank};
    d.heads = setting_size(
        loader, (Key){"attention.head_count", "linear_attn_config.num_heads|linear_num_heads"}, REQUIRED);
    d.head_width =
        setting_size(loader, (Key){"kda.head_dim", "linear_attn_config.head_dim|linear_head_dim"}, REQUIRED);
    d.taps = setting_size(
        loader, (Key){"ssm.conv_kernel", "linear_attn_config.short_conv_kernel_size|linear_conv_kernel_dim"},
        4);
    Key floor = {"kda.gate_lower_bound", "linear_attn_config.gate_lower_bound|linear_lower_bound"};
    bool bounded = setting(loader, (Key){NULL, "linear_attn_config"}) &&
                   setting_flag(loader, (Key){NULL, "linear_attn_config.safe_gate"}, true);
    d.floor = (float)json_number(setting(loader, floor), bounded ? -5 : 0);
    if (!(d.floor <= 0 && isfinite(d.floor))) setting_refuse(loader, floor);
    return d;
}

static ValueId convolved_inputs(const Trunk *trunk, const ChannelDelta *d, uint32_t inner, ValueId x) {
    static const Weight matrices[] = {{"attn_q", "self_attn.q_proj"},
                                      {"attn_k", "self_attn.k_proj"},
                                      {"attn_v", "self_attn.v_proj", ROLE_SENSITIVE}};
    static const Weight taps[] = {{"ssm_conv1d_q.weight", "self_attn.q_conv1d.weight"},
                                  {"ssm_conv1d_k.weight", "self_attn.k_conv1d.weight"},
                                  {"ssm_conv1d_v.weight", "self_attn.v_conv1d.weight"}};
    Loader *loader = trunk->loader;
    Builder *b = &loader->builder;
    size_t each = size_product(loader, inner, d->taps);
    float *all = builder_alloc(b, 3 * each, sizeof *all);
    bool fused = loader->gguf && matrix_outputs(loader, (Weight){"attn_qkv"});
    ValueId parts[3] = {0};
    for (size_t i = 0; i < 3; i++) {
        const float *own = load_vector(loader, taps[i], d->taps, inner);
        if (all && own) memcpy(all + i * each, own, each * sizeof *all);
        if (!fused) parts[i] = project(loader, x, load_linear(loader, matrices[i], trunk->width, inner));
    }
    x = fused ? project(loader, x, load_linear(loader, (Weight){"attn_qkv"}, trunk->width, 3 * inner))
              : op_join(b, op_join(b, parts[0], parts[1], 1), parts[2], 1);
    return op_conv(b, x, (ConvOp){.taps = d->taps, .weight = all});
}

/* GGUF has the first of two matrices and a lone one under the same name. */
static ValueId through(const Trunk *trunk, const ChannelDelta *d, const Weight weights[2], uint32_t inner,
                       ValueId x) {
    Loader *loader = trunk->loader;
    x = project(loader, x,
                load_linear(loader, weights[0], trunk->width, d->low_rank ? d->head_width : inner));
    return d->low_rank ? project(loader, x, load_linear(loader, weights[1], d->head_width, inner)) : x;
}

/* Converters disagree on the sign. */
static const float *load_rates(Loader *loader, uint32_t heads) {
    const float *stored =
        load_vector(loader, (Weight){"ssm_a", "self_attn.A_log", .hf_form = HF_LOG_NEGATIVE}, heads, 1);
    float *rates = builder_alloc(&loader->builder, heads, sizeof *rates);
    for (uint32_t i = 0; rates && i < heads; i++) rates[i] = -fabsf(stored[i]);
    return rates;
}

ValueId channel_delta_block(const Trunk *trunk, const ChannelDelta *d, ValueId x) {
    static const Weight to_decay[] = {{"ssm_f_a", "self_attn.f_proj|self_attn.f_a_proj"},
                                      {"ssm_f_b", "self_attn.f_b_proj"}};
    static const Weight to_gate[] = {{"ssm_g_a", "self_attn.g_proj|self_attn.g_a_proj"},
                                     {"ssm_g_b", "self_attn.g_b_proj"}};
    Loader *loader = trunk->loader;
    Builder *b = &loader->builder;
    uint32_t inner = size_product(loader, d->heads, d->head_width);
    ValueId strength = project(
        loader, x, load_linear(loader, (Weight){"ssm_beta", "self_attn.b_proj"}, trunk->width, d->heads));
    ValueId qkv = convolved_inputs(trunk, d, inner, x);
    ValueId decay = through(trunk, d, to_decay, inner, x), gate = through(trunk, d, to_gate, inner, x);
    DeltaOp delta = {
        0, d->heads, d->heads, d->head_width, d->head_width, .epsilon = 1e-6f, .by_channel = true, d->floor};
    delta.rate = load_rates(loader, d->heads);
    delta.bias = load_vector(loader, (Weight){"ssm_dt.bias", "self_attn.dt_bias"}, inner, 1);
    ValueId mixed = trunk_norm(trunk, op_delta(b, qkv, decay, strength, delta), "ssm_norm.weight",
                               "self_attn.o_norm.weight", d->head_width);
    mixed = op_gate(b, mixed, gate, ACTIVATION_SIGMOID);
    return project(loader, mixed,
                   load_linear(loader, (Weight){"attn_output", "self_attn.o_proj"}, inner, trunk->width));
}
