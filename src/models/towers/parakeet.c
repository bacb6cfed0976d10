/* Nemotron Omni's tower for sound, Parakeet: a conformer that looks both ways. */
#include <math.h>
#include <stdio.h>

#include "base/size.h"
#include "models/towers/parts.h"

static const char ENCODER[] = "sound_encoder.encoder.";

/* The shortening modules go by number, with the activations counted among them. */
static Module enter_shortening(Mason *m, uint32_t number) {
    char gguf[32], hf[80];
    snprintf(gguf, sizeof gguf, "a.conv1d.%u", number);
    snprintf(hf, sizeof hf, "%ssubsampling.layers.%u", ENCODER, number);
    enter_scope(m, gguf, hf);
    return (Module){"", ""};
}

/* Starts a stage, and returns the convolution of each channel by itself. */
static ValueId convolve_channels(Mason *m, Module module, uint32_t channels) {
    Builder *b = &m->loader.builder;
    ValueId all = stage_begin(m, (Stage){.gathers = GATHER_NEIGHBOURS, .span = 1}, NEIGHBOURS * channels);
    const float *stored = module_floats(m, module, ".weight", NEIGHBOURS * channels);
    float *weight = builder_alloc(b, (size_t)NEIGHBOURS * channels, sizeof *weight);
    for (size_t i = 0; stored && weight && i < (size_t)NEIGHBOURS * channels; i++)
        weight[i % NEIGHBOURS * channels + i / NEIGHBOURS] = stored[i];
    all = op_scale(b, all, (ScaleOp){1, weight});
    ValueId x = op_scale(b, op_slice(b, all, 0, channels),
                         (ScaleOp){1, .bias = module_floats(m, module, ".bias", channels)});
    for (uint32_t i = 1; i < NEIGHBOURS; i++) x = op_add(b, x, op_slice(b, all, i * channels, channels));
    return x;
}

static void shorten(Mason *m) {
    Builder *b = &m->loader.builder;
    Module first = enter_shortening(m, 0);
    uint32_t channels = MAX(module_values(m, first, ".bias"), 1);
    stage_end(m, op_clamp(b, convolve_grid(m, first, 1, channels), 0, INFINITY));
    for (uint32_t number = 2; number <= 5; number += 3) {
        ValueId x = convolve_channels(m, enter_shortening(m, number), channels);
        x = through_kernel(m, x, enter_shortening(m, number + 1), channels);
        stage_end(m, op_clamp(b, x, 0, INFINITY));
    }
    enter_scope(m, "a.", ENCODER);
    project_lines(m, (Module){"pre_encode.out", "subsampling.linear"}, channels, true);
}

static ValueId add_network(Mason *m, ValueId x, Module norm, Module up, Module down) {
    Builder *b = &m->loader.builder;
    uint32_t width = m->tower->width;
    ValueId h =
        perceptron(m, layer_norm(m, x, norm, width), (Perceptron){up, down, m->inner, width, m->activation});
    return op_add(b, x, op_scale(b, h, (ScaleOp){0.5f}));
}

static ValueId add_attention(Mason *m, ValueId x, const ValueId distances[2]) {
    Builder *b = &m->loader.builder;
    uint32_t width = m->tower->width, head_width = width / m->heads;
    ValueId h = layer_norm(m, x, (Module){"ln1", "norm_self_att"}, width);
    ValueId q = through(m, h, (Module){"attn_q", "self_attn.q_proj"}, width);
    ValueId k = through(m, h, (Module){"attn_k", "self_attn.k_proj"}, width);
    ValueId v = through(m, h, (Module){"attn_v", "self_attn.v_proj"}, width), r[2];
    for (int i = 0; i < 2; i++)
        r[i] = through(m, distances[i], (Module){"linear_pos", "self_attn.relative_k_proj"}, width);
    RelativeOp op = {m->heads, 1 / sqrtf((float)head_width)};
    op.biases[0] = module_floats(m, (Module){"pos_bias_u", "self_attn.bias_u"}, "", width);
    op.biases[1] = module_floats(m, (Module){"pos_bias_v", "self_attn.bias_v"}, "", width);
    ValueId kv = op_join(b, k, v, 1);
    h = op_relative(b, q, kv, op_join(b, r[0], r[1], 1), op);
    return op_add(b, x, through(m, h, (Module){"attn_out", "self_attn.o_proj"}, width));
}

/* The convolution's bias and the batch norm after it, as one scale and one bias. */
static ValueId batch_norm(Mason *m, ValueId x, Module convolution) {
    uint32_t width = m->tower->width;
    Module norm = {"conv_norm", "conv.norm"};
    float *scale = module_floats(m, norm, ".weight", width), *bias = module_floats(m, norm, ".bias", width);
    const float *mean = module_floats(m, (Module){"conv_norm_mean", "conv.norm.running_mean"}, "", width);
    const float *variance = module_floats(m, (Module){"conv_norm_var", "conv.norm.running_var"}, "", width);
    const float *shift =
        module_tensor(m, convolution, ".bias") ? module_floats(m, convolution, ".bias", width) : NULL;
    for (uint32_t i = 0; scale && bias && mean && variance && i < width; i++) {
        scale[i] /= sqrtf(variance[i] + m->epsilon);
        bias[i] += ((shift ? shift[i] : 0) - mean[i]) * scale[i];
    }
    return op_scale(&m->loader.builder, x, (ScaleOp){1, scale, bias});
}

static ValueId add_convolution(Mason *m, ValueId x) {
    Builder *b = &m->loader.builder;
    uint32_t width = m->tower->width;
    Module convolution = {"conv_dw", "conv.depthwise_conv"};
    ValueId h = layer_norm(m, x, (Module){"norm_conv", "norm_conv"}, width);
    h = gate_halves(m, through_kernel(m, h, (Module){"conv_pw1", "conv.pointwise_conv1"}, 2 * width));
    h = op_activate(b, batch_norm(m, convolve_time(m, h, convolution, true), convolution), m->activation);
    return op_add(b, x, through_kernel(m, h, (Module){"conv_pw2", "conv.pointwise_conv2"}, width));
}

static ValueId layer(Mason *m, ValueId x, const ValueId distances[2]) {
    x = add_network(m, x, (Module){"ffn_norm", "norm_feed_forward1"},
                    (Module){"ffn_up", "feed_forward1.linear1"},
                    (Module){"ffn_down", "feed_forward1.linear2"});
    x = add_convolution(m, add_attention(m, x, distances));
    x = add_network(m, x, (Module){"ffn_norm_1", "norm_feed_forward2"},
                    (Module){"ffn_up_1", "feed_forward2.linear1"},
                    (Module){"ffn_down_1", "feed_forward2.linear2"});
    return layer_norm(m, x, (Module){"ln2", "norm_out"}, m->tower->width);
}

void build_parakeet_tower(Mason *m) {
    Loader *loader = &m->loader;
    Tower *t = m->tower;
    Key factor = {"subsampling_factor", "subsampling_factor"};
    m->activation = ACTIVATION_SILU;
    m->epsilon = 1e-5f;
    read_shape(m, "num_hidden_layers", "num_attention_heads");
    read_listening(m, (Listening){.frame_samples = 400,
                                  .hop = 160,
                                  .bins = 128,
                                  .emphasis = 0.97f,
                                  .floor = 0x1p-24f,
                                  .like_nemo = true});
    if (setting_size(loader, factor, 8) != 8) setting_refuse(loader, factor);
    setting_must_be_off(loader, (Key){NULL, "scale_input"});
    t->joins_pieces = true;
    if (loader->builder.failed) return;
    shorten(m);

    ValueId x = stage_begin(m, (Stage){0}, t->width), distances[2];
    for (int i = 0; i < 2; i++) distances[i] = sinusoids(m, x, (float)t->width / 2, i ? -1 : 1, true);
    for (uint32_t i = 0; i < m->layers && enter_layer(m, "sound_encoder.encoder.layers", i); i++)
        x = layer(m, x, distances);
    enter_scope(m, "mm.a.", "sound_projection.");
    Module up = {"mlp.1", "linear1"};
    x = rms_norm(m, x, (Module){"norm_pre", "norm"}, t->width);
    stage_end(
        m, perceptron(
               m, x,
               (Perceptron){
                   up, {"mlp.2", "linear2"}, module_outputs(m, up), t->out_width, ACTIVATION_RELU_SQUARED}));
}
