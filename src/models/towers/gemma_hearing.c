/* Gemma 4's towers for sound. The usual one is a conformer that only looks back. That of the unified models
 * projects the samples as they are. */
#include <math.h>
#include <stdio.h>

#include "base/size.h"
#include "models/towers/parts.h"

enum { SHORTENINGS = 2, MOST_FRAME_SAMPLES = 4096 };

static const Module PROJECTION = {"a.input_projection", "embed_audio.embedding_projection"};

typedef struct Conformer {
    Mason *m;
    RelativeOp attention;
    ValueId distances;
    float share; /* that each feed-forward network adds */
} Conformer;

static void shorten(Mason *m) {
    Builder *b = &m->loader.builder;
    uint32_t channels = 1;
    for (uint32_t i = 0; i < SHORTENINGS; i++) {
        char gguf[32], hf[80];
        snprintf(gguf, sizeof gguf, "a.conv1d.%u", i);
        snprintf(hf, sizeof hf, "audio_tower.subsample_conv_projection.layer%u", i);
        enter_scope(m, gguf, hf);
        Module norm = {".norm", ".norm"};
        uint32_t outputs = MAX(module_values(m, norm, ".weight"), 1);
        ValueId x = convolve_grid(m, (Module){"", ".conv"}, channels, outputs);
        x = op_norm(
            b, x, (NormOp){outputs, m->epsilon, module_floats(m, norm, ".weight", outputs), .centred = true});
        stage_end(m, op_clamp(b, x, 0, INFINITY));
        channels = outputs;
    }
    enter_scope(m, "a.", "audio_tower.subsample_conv_projection.");
    project_lines(m, (Module){"input_projection", "input_proj_linear"}, channels, false);
}

/* Its norm before, its two projections, and its norm after. */
static ValueId add_network(const Conformer *c, ValueId x, const Module modules[4]) {
    Mason *m = c->m;
    Builder *b = &m->loader.builder;
    uint32_t width = m->tower->width;
    ValueId h = through_bounded(m, rms_norm(m, x, modules[0], width), modules[1], 4 * width);
    h = through_bounded(m, op_activate(b, h, m->activation), modules[2], width);
    return op_add(b, x, op_scale(b, rms_norm(m, h, modules[3], width), (ScaleOp){c->share}));
}

/* GGUF has the softplus taken already. */
static const float *query_scales(Mason *m) {
    uint32_t width = m->tower->width, each = width / m->heads;
    const float *stored =
        module_floats(m, (Module){"per_dim_scale.weight", "self_attn.per_dim_scale"}, "", each);
    float *scales = builder_alloc(&m->loader.builder, width, sizeof *scales);
    for (uint32_t i = 0; stored && scales && i < width; i++)
        scales[i] = (m->loader.gguf ? stored[i % each] : log1pf(expf(stored[i % each]))) /
                    sqrtf((float)each) * (float)M_LOG2E;
    return scales;
}

static ValueId add_attention(const Conformer *c, ValueId x) {
    Mason *m = c->m;
    Builder *b = &m->loader.builder;
    uint32_t width = m->tower->width;
    ValueId h = rms_norm(m, x, (Module){"attn_pre_norm", "norm_pre_attn"}, width);
    ValueId q = through_bounded(m, h, (Module){"attn_q", "self_attn.q_proj"}, width);
    ValueId k = through_bounded(m, h, (Module){"attn_k", "self_attn.k_proj"}, width);
    ValueId v = through_bounded(m, h, (Module){"attn_v", "self_attn.v_proj"}, width);
    ValueId r = through(m, c->distances, (Module){"attn_k_rel", "self_attn.relative_k_proj"}, width);
    q = op_scale(b, q, (ScaleOp){1, query_scales(m)});
    k = op_scale(b, k, (ScaleOp){(float)log2(1 + M_E)});
    h = op_relative(b, q, op_join(b, k, v, 1), r, c->attention);
    h = through_bounded(m, h, (Module){"attn_out", "self_attn.post"}, width);
    return op_add(b, x, rms_norm(m, h, (Module){"attn_post_norm", "norm_post_attn"}, width));
}

/* GGUF's names for the two norms are the other way round. */
static ValueId add_convolution(Mason *m, ValueId x) {
    Builder *b = &m->loader.builder;
    uint32_t width = m->tower->width;
    ValueId h = rms_norm(m, x, (Module){"conv_norm", "lconv1d.pre_layer_norm"}, width);
    h = gate_halves(m, through_bounded(m, h, (Module){"conv_pw1", "lconv1d.linear_start"}, 2 * width));
    h = convolve_time(m, h, (Module){"conv_dw", "lconv1d.depthwise_conv1d"}, false);
    h = op_activate(b, rms_norm(m, h, (Module){"norm_conv", "lconv1d.conv_norm"}, width), m->activation);
    return op_add(b, x, through_bounded(m, h, (Module){"conv_pw2", "lconv1d.linear_end"}, width));
}

static ValueId layer(const Conformer *c, ValueId x) {
    static const Module first[] = {{"ffn_norm", "feed_forward1.pre_layer_norm"},
                                   {"ffn_up", "feed_forward1.ffw_layer_1"},
                                   {"ffn_down", "feed_forward1.ffw_layer_2"},
                                   {"ffn_post_norm", "feed_forward1.post_layer_norm"}};
    static const Module last[] = {{"ffn_norm_1", "feed_forward2.pre_layer_norm"},
                                  {"ffn_up_1", "feed_forward2.ffw_layer_1"},
                                  {"ffn_down_1", "feed_forward2.ffw_layer_2"},
                                  {"ffn_post_norm_1", "feed_forward2.post_layer_norm"}};
    x = add_convolution(c->m, add_attention(c, add_network(c, x, first)));
    return rms_norm(c->m, add_network(c, x, last), (Module){"ln2", "norm_out"}, c->m->tower->width);
}

/* With other chunks than these, the model's own code counts distances from elsewhere. */
static Conformer read_settings(Mason *m) {
    Loader *loader = &m->loader;
    Key chunk = {NULL, "attention_chunk_size"};
    m->activation = ACTIVATION_SILU;
    read_shape(m, "num_hidden_layers", "num_attention_heads");
    read_listening(m, (Listening){.frame_samples = 320, .hop = 160, .bins = 128, .floor = 1e-3f});
    m->epsilon = setting_float(loader, (Key){"attention.layer_norm_epsilon", "rms_norm_eps"}, 1e-6f);
    uint32_t window = setting_size(loader, (Key){NULL, "attention_context_left"}, 13) - 1;
    if (setting_size(loader, chunk, 12) != window) setting_refuse(loader, chunk);
    if (m->tower->width % m->heads)
        setting_refuse(loader, (Key){"attention.head_count", "num_attention_heads"});
    setting_must_be_off(loader, (Key){NULL, "attention_context_right"});
    return (Conformer){m,
                       {m->heads, 1, setting_float(loader, (Key){NULL, "attention_logit_cap"}, 50), window},
                       .share = setting_float(loader, (Key){NULL, "residual_weight"}, 0.5f)};
}

void build_gemma_hearing(Mason *m) {
    Conformer c = read_settings(m);
    if (m->loader.builder.failed) return;
    shorten(m);
    uint32_t pairs = m->tower->width / 2;
    ValueId x = stage_begin(m, (Stage){0}, m->tower->width);
    c.distances = sinusoids(m, x, (float)MAX(pairs - 1, 1), 1, false);
    for (uint32_t i = 0; i < m->layers && enter_layer(m, "audio_tower.layers", i); i++) x = layer(&c, x);
    enter_scope(m, "a.", "audio_tower.");
    Module out = {"pre_encode.out", "output_proj"};
    stage_end(m, gemma_projection(m, through(m, x, out, module_outputs(m, out)), PROJECTION));
}

void build_gemma_unified_hearing(Mason *m) {
    Key size = {"embedding_length", "audio_embed_dim"};
    uint32_t samples = setting_size(&m->loader, size, 640);
    if (samples > MOST_FRAME_SAMPLES) setting_refuse(&m->loader, size);
    m->tower->listening = (Listening){.frame_samples = samples, .hop = samples, .trail = 1};
    m->epsilon = setting_float(&m->loader, (Key){"attention.layer_norm_epsilon", "rms_norm_eps"}, 1e-6f);
    stage_end(m, gemma_projection(m, stage_begin(m, (Stage){.span = 1}, samples), PROJECTION));
}
