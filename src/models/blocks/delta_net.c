#include "checkpoint/views.h"
#include "models/blocks/blocks.h"

DeltaNet delta_net_read(const Trunk *trunk, bool fused) {
    Loader *loader = trunk->loader;
    DeltaNet net = {.fused = fused, .gate = ACTIVATION_SILU};
    net.taps = setting_size(loader, (Key){"ssm.conv_kernel", "linear_conv_kernel_dim"}, 4);
    net.k_heads = setting_size(loader, (Key){"ssm.group_count", "linear_num_key_heads"}, 16);
    net.v_heads = setting_size(loader, (Key){"ssm.time_step_rank", "linear_num_value_heads"}, 32);
    net.key_width = setting_size(loader, (Key){"ssm.state_size", "linear_key_head_dim"}, 128);
    /* A folder gives one value head's width, and GGUF that of all together. */
    uint32_t one =
        setting_size(loader, (Key){NULL, "linear_value_head_dim"}, loader->gguf ? net.key_width : 128);
    net.value_width =
        setting_size(loader, (Key){"ssm.inner_size"}, size_product(loader, one, net.v_heads)) / net.v_heads;
    if (net.v_heads % net.k_heads)
        builder_fail(&loader->builder, ERROR_BAD_MODEL, "its %u value heads do not share %u key heads evenly",
                     net.v_heads, net.k_heads);
    return net;
}

/* A list in the checkpoint wins over the interval. */
const int32_t *delta_layers_read(const Trunk *trunk) {
    Loader *loader = trunk->loader;
    Key list_key = {"attention.recurrent_layers", "layer_types"};
    const Json *list = setting(loader, list_key);
    uint32_t interval = setting_size(loader, (Key){"full_attention_interval", "full_attention_interval"}, 4);
    int32_t *recurrent = builder_alloc(&loader->builder, trunk->layers, sizeof *recurrent);
    bool irregular = false;
    for (uint32_t i = 0; recurrent && i < trunk->layers; i++) {
        bool by_interval = (i + 1) % interval != 0;
        const Json *entry = json_at(list, i);
        Str name = json_str(entry);
        if (list && (!entry || (name.data && !str_is(name, "linear_attention") &&
                                !str_is(name, "full_attention") && !str_is(name, "qwen_sparse_attention"))))
            builder_fail(&loader->builder, ERROR_BAD_MODEL, "%s gives no known kind for layer %u",
                         loader->gguf ? list_key.gguf : list_key.hf, i);
        recurrent[i] = !list ? by_interval
                             : str_is(name, "linear_attention") || json_bool(entry, json_int(entry, 0) != 0);
        irregular |= recurrent[i] != by_interval;
    }
    if (irregular) export_list(loader, list_key.gguf, recurrent, trunk->layers);
    return recurrent;
}

/* A folder lists the V heads of each K head together. GGUF lists one of each in turn. */
static Transpose v_head_order(const DeltaNet *net, uint32_t first, uint32_t head_width) {
    return (Transpose){first, net->k_heads, net->v_heads / net->k_heads, net->fused ? 0 : head_width};
}

typedef struct Projections {
    Linear qkv, gate, decay, strength;
} Projections;

/* For each K head in turn, one matrix has its q, its k, and the v and gate of its V heads. */
static void split_by_k_head(Loader *loader, const DeltaNet *net, Matrix all, Projections *p) {
    uint32_t key = net->key_width, value = net->v_heads / net->k_heads * net->value_width,
             each = 2 * (key + value);
    Matrix *parts = builder_alloc(&loader->builder, 3, sizeof *parts);
    if (!parts) return;
    for (uint32_t i = 0; i < 3; i++) {
        uint32_t run = i < 2 ? key : value;
        parts[i] = linear_part(loader, (Linear){all}, i * key, net->k_heads * run, run, each).matrix;
    }
    Linear qkv = {checked_view(loader, view_stacked(&loader->builder.program.arena, parts, 3))};
    Linear gate = linear_part(loader, (Linear){all}, 2 * key + value, net->k_heads * value, value, each);
    p->qkv = export_linear(loader, (Weight){"attn_qkv", .role = ROLE_SENSITIVE}, qkv);
    p->gate = export_linear(loader, (Weight){"attn_gate"}, gate);
}

static Projections load_projections(const Trunk *trunk, const DeltaNet *net, uint32_t keys, uint32_t values) {
    Loader *loader = trunk->loader;
    Transpose by_head = v_head_order(net, 0, 1);
    Weight to_qkv = {"attn_qkv", "linear_attn.in_proj_qkv", ROLE_SENSITIVE,
                     .outputs = v_head_order(net, 2 * keys, net->value_width)};
    Weight to_gate = {"attn_gate", "linear_attn.in_proj_z",
                      .outputs = v_head_order(net, 0, net->value_width)};
    Weight to_decay = {"ssm_alpha", "linear_attn.in_proj_a", ROLE_EXACT, .outputs = by_head};
    Weight to_strength = {"ssm_beta", "linear_attn.in_proj_b", ROLE_EXACT, .outputs = by_head};
    Weight to_all = {"ssm_in", "linear_attn.in_proj_qkvz"};
    Projections p = {0};
    Linear pair[2];
    if (net->fused && (!loader->gguf || matrix_outputs(loader, to_all))) {
        split_by_k_head(loader, net,
                        load_stack(loader, to_all, ".weight", trunk->width, 2 * (keys + values), 1), &p);
    } else {
        load_linear_pair(loader, "attn_qkv_gate", (Weight[]){to_qkv, to_gate}, trunk->width,
                         (uint32_t[]){2 * keys + values, values}, pair);
        p.qkv = pair[0], p.gate = pair[1];
    }
    if (net->fused && !loader->builder.failed) {
        uint32_t run = net->v_heads / net->k_heads;
        Linear both = load_linear(loader, (Weight){"ssm_ba", "linear_attn.in_proj_ba", ROLE_EXACT},
                                  trunk->width, 2 * net->v_heads);
        p.strength = linear_part(loader, both, 0, net->v_heads, run, 2 * run);
        p.decay = linear_part(loader, both, run, net->v_heads, run, 2 * run);
    } else {
        load_linear_pair(loader, "ssm_beta_alpha", (Weight[]){to_strength, to_decay}, trunk->width,
                         (uint32_t[]){net->v_heads, net->v_heads}, pair);
        p.strength = pair[0], p.decay = pair[1];
    }
    return p;
}

ValueId delta_net_block(const Trunk *trunk, const DeltaNet *net, ValueId x) {
    Loader *loader = trunk->loader;
    Builder *b = &loader->builder;
    uint32_t keys = size_product(loader, net->k_heads, net->key_width);
    uint32_t values = size_product(loader, net->v_heads, net->value_width), channels = 2 * keys + values;
    Transpose by_channel = v_head_order(net, 2 * keys, net->value_width);
    Transpose by_value = v_head_order(net, 0, net->value_width), by_head = v_head_order(net, 0, 1);

    Weight taps = {"ssm_conv1d.weight", "linear_attn.conv1d.weight", .outputs = by_channel};
    Weight rate = {"ssm_a", "linear_attn.A_log", .hf_form = HF_LOG_NEGATIVE, .outputs = by_head};
    Weight bias = {"ssm_dt.bias", "linear_attn.dt_bias", .outputs = by_head};
    Weight norm = {"ssm_norm.weight", "linear_attn.norm.weight"}; /* plain, whatever the trunk's norms are */
    Weight to_output = {"ssm_out", "linear_attn.out_proj", .inputs = by_value};

    Projections p = load_projections(trunk, net, keys, values);
    ValueId qkv = project(loader, x, p.qkv);
    ValueId gate = project(loader, x, p.gate);
    ValueId decay = project(loader, x, p.decay);
    ValueId strength = project(loader, x, p.strength);
    qkv = op_conv(b, qkv,
                  (ConvOp){.taps = net->taps, .weight = load_vector(loader, taps, net->taps, channels)});

    DeltaOp delta = {.k_heads = net->k_heads,
                     .v_heads = net->v_heads,
                     .key_width = net->key_width,
                     .value_width = net->value_width,
                     .tiled = loader->gguf && !net->fused,
                     .epsilon = 1e-6f};
    delta.rate = load_vector(loader, rate, net->v_heads, 1);
    delta.bias = load_vector(loader, bias, net->v_heads, 1);
    ValueId mixed = op_delta(b, qkv, decay, strength, delta);
    mixed = op_norm(
        b, mixed, (NormOp){net->value_width, trunk->epsilon, load_vector(loader, norm, net->value_width, 1)});
    mixed = op_gate(b, mixed, gate, net->gate);
    return project(loader, mixed, load_linear(loader, to_output, values, trunk->width));
}
