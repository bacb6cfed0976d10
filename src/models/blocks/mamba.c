#include "models/blocks/blocks.h"

/* Steps are not clamped, so only limits that leave them alone will do. An infinity may be spelt as an object.
 */
static void check_step_limits(Loader *loader) {
    Key key = {NULL, "time_step_limit"};
    const Json *limits = setting(loader, key);
    if (json_number(json_at(limits, 0), 0) > 0 || json_number(json_at(limits, 1), 1e30) < 1e30)
        setting_refuse(loader, key);
}

Mamba mamba_read(const Trunk *trunk) {
    Loader *loader = trunk->loader;
    check_step_limits(loader);
    Mamba m;
    m.taps = setting_size(loader, (Key){"ssm.conv_kernel", "conv_kernel|mamba_d_conv"}, 4);
    m.heads = setting_size(loader, (Key){"ssm.time_step_rank", "mamba_num_heads|mamba_n_heads"}, REQUIRED);
    m.groups = setting_size(loader, (Key){"ssm.group_count", "n_groups|mamba_n_groups"}, REQUIRED);
    m.state_width = setting_size(loader, (Key){"ssm.state_size", "ssm_state_size|mamba_d_state"}, REQUIRED);
    m.norm_groups = m.groups;
    /* A folder gives one head's width or a multiple of the model's, and GGUF the width of all heads. */
    Key head = {NULL, "mamba_head_dim|mamba_d_head"};
    bool by_head = json_is(setting(loader, head), JSON_INT);
    uint32_t implied =
        by_head ? size_product(loader, m.heads, setting_size(loader, head, REQUIRED))
                : size_product(loader, trunk->width, setting_size(loader, (Key){NULL, "mamba_expand"}, 2));
    uint32_t inner = setting_size(loader, (Key){"ssm.inner_size"}, loader->gguf ? REQUIRED : implied);
    m.head_width = inner / m.heads;
    if (inner % m.heads || m.heads % m.groups)
        builder_fail(&loader->builder, ERROR_BAD_MODEL,
                     "a Mamba width of %u does not make %u heads in %u groups", inner, m.heads, m.groups);
    return m;
}

ValueId mamba_block(const Trunk *trunk, const Mamba *m, ValueId x) {
    Loader *loader = trunk->loader;
    Builder *b = &loader->builder;
    uint32_t inner = m->heads * m->head_width,
             channels = inner + 2 * size_product(loader, m->groups, m->state_width);
    Linear all =
        load_linear(loader, (Weight){"ssm_in", "mamba.in_proj"}, trunk->width, inner + channels + m->heads);
    ValueId gate = project(loader, x, linear_rows(loader, all, 0, inner));
    ValueId xbc = project(loader, x, linear_rows(loader, all, inner, channels));
    ValueId steps = project(loader, x, linear_rows(loader, all, inner + channels, m->heads));

    ConvOp conv = {.taps = m->taps};
    conv.weight =
        load_vector(loader, (Weight){"ssm_conv1d.weight", "mamba.conv1d.weight"}, m->taps, channels);
    conv.bias = load_optional_vector(loader, (Weight){"ssm_conv1d.bias", "mamba.conv1d.bias"}, channels, 1);
    if (all.bias || !conv.bias)
        export_refuse(loader, "Mamba's projections with biases, or its convolution without");
    MambaOp scan = {0, m->heads, m->groups, m->head_width, m->state_width};
    scan.rate = load_vector(
        loader, (Weight){"ssm_a", "mamba.A_log", .hf_form = HF_LOG_NEGATIVE, .gguf_run = 1}, m->heads, 1);
    scan.bias = load_vector(loader, (Weight){"ssm_dt.bias", "mamba.dt_bias"}, m->heads, 1);
    scan.skip = load_vector(loader, (Weight){"ssm_d", "mamba.D", .gguf_run = 1}, m->heads, 1);
    ValueId mixed = op_gate(b, op_mamba(b, op_conv(b, xbc, conv), steps, scan), gate, ACTIVATION_SILU);

    const float *weight = load_vector(
        loader, (Weight){"ssm_norm.weight", "mamba.norm.weight", .gguf_run = inner / m->groups}, inner, 1);
    mixed = op_scale(b, op_norm(b, mixed, (NormOp){inner / m->norm_groups, trunk->epsilon}),
                     (ScaleOp){1, weight});
    return project(loader, mixed,
                   load_linear(loader, (Weight){"ssm_out", "mamba.out_proj"}, inner, trunk->width));
}
