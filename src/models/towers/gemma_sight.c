/* Gemma 4's towers for images. The usual one is a transformer whose tokens are means of its patches. That of
 * the unified models only projects larger patches. */
#include <math.h>

#include "base/size.h"
#include "models/towers/parts.h"

enum { MOST_TOKENS = 1 << 14, MOST_FRAMES = 1 << 14, MOST_POOLED = 3 };

static const Module PROJECTION = {"input_projection", "embed_vision.embedding_projection"};

static void read_processing(Mason *m) {
    Tower *t = m->tower;
    uint64_t unit = tower_token_pixels(t);
    uint64_t image = processor_size(m, json_get(m->image_processor, "max_soft_tokens"), "max_soft_tokens",
                                    280, MOST_TOKENS);
    uint64_t video = processor_size(m, json_get(m->video_processor, "max_soft_tokens"), "max_soft_tokens", 70,
                                    MOST_TOKENS);
    t->most_tokens = m->asked_tokens ? m->asked_tokens : (uint32_t)image;
    t->most_patches = t->most_tokens * t->token_side * t->token_side;
    t->most_frames = (uint32_t)processor_size(m, json_get(m->video_processor, "num_frames"), "num_frames", 32,
                                              MOST_FRAMES);
    t->image.pixels.most = t->most_tokens * unit * unit;
    t->video.pixels.most = MIN(video, t->most_tokens) * unit * unit;
    t->order = m->loader.gguf ? BY_COLOUR_THEN_FRAME : BY_PIXEL;
    m->epsilon = setting_float(&m->loader, (Key){"attention.layer_norm_epsilon", "rms_norm_eps"}, 1e-6f);
}

/* The table for columns (0) or for rows. The two lie one after the other, or their rows alternate, or in an
 * ONNX export they are apart. */
static Matrix place_table(Mason *m, Module places, uint32_t axis, bool alternate) {
    const Tower *t = m->tower;
    const char *own = axis ? ".1" : ".0";
    const Tensor *apart = module_tensor(m, places, own);
    const char *suffix = apart ? own : m->loader.gguf ? ".weight" : "";
    uint32_t count = apart ? (uint32_t)apart->dims[1] : module_values(m, places, suffix) / t->width / 2;
    uint32_t needed = t->most_tokens * t->token_side;
    Linear stored = {module_matrix(m, places, suffix, t->width, apart ? count : 2 * count)};
    if (count < needed)
        builder_fail(&m->loader.builder, ERROR_UNSUPPORTED, "its tower has no positions for %u tokens",
                     t->most_tokens);
    if (alternate && !apart) return linear_part(&m->loader, stored, axis, needed, 1, 2).matrix;
    return linear_rows(&m->loader, stored, apart ? 0 : axis * count, needed).matrix;
}

/* Adds a learned vector for the patch's column, and one for its row. */
static ValueId add_places(Mason *m, ValueId x, Module places, bool alternate) {
    Builder *b = &m->loader.builder;
    for (uint32_t i = 0; i < 2; i++)
        x = op_add(b, x, op_lookup(b, place_table(m, places, i, alternate), i ? BY_ROW : BY_COLUMN));
    return x;
}

/* Each half of a head is turned as a head of its own. With its second and third quarters exchanged, it is an
 * ordinary head, and no score changes. */
static ValueId turned_heads(Mason *m, ValueId x, Module module, Module norm, uint32_t heads,
                            const RopeOp *rope) {
    Loader *loader = &m->loader;
    Builder *b = &loader->builder;
    uint32_t width = rope->head_width, quarter = width / 4, all = heads * width;
    Linear whole = bounded_linear(m, module, m->tower->width, all);
    const float *stored = module_floats(m, norm, ".weight", width);
    float *weight = builder_alloc(b, width, sizeof *weight);
    if (!stored || !weight) return 0;
    for (uint32_t i = 0; i < width; i++)
        weight[i] = stored[(i / quarter % 2 * 2 + i / quarter / 2) * quarter + i % quarter];
    ValueId halves[2];
    x = bound_inputs(m, x, module);
    for (uint32_t i = 0; i < 2; i++)
        halves[i] =
            project(loader, x, linear_part(loader, whole, i * quarter, all / 2, quarter, 2 * quarter));
    x = bound_outputs(m, op_join(b, halves[0], halves[1], heads), module);
    return op_rope(b, op_norm(b, x, (NormOp){width, m->epsilon, weight}), *rope);
}

static ValueId attention(Mason *m, ValueId x, const RopeOp *rope) {
    Module values = {"attn_v", "self_attn.v_proj"};
    uint32_t width = rope->head_width;
    uint32_t kv_heads = MAX(module_outputs(m, (Module){values.gguf, "self_attn.v_proj.linear"}) / width, 1);
    ValueId q = turned_heads(m, x, (Module){"attn_q", "self_attn.q_proj"},
                             (Module){"attn_q_norm", "self_attn.q_norm"}, m->heads, rope);
    ValueId k = turned_heads(m, x, (Module){"attn_k", "self_attn.k_proj"},
                             (Module){"attn_k_norm", "self_attn.k_norm"}, kv_heads, rope);
    ValueId v = rms_norm(m, through_bounded(m, x, values, kv_heads * width), (Module){0}, width);
    x = op_bidirectional(&m->loader.builder, q, k, v, (BidirectionalOp){m->heads, kv_heads, 1});
    return through_bounded(m, x, (Module){"attn_out", "self_attn.o_proj"}, m->tower->width);
}

static ValueId layer(Mason *m, ValueId x, const RopeOp *rope) {
    Builder *b = &m->loader.builder;
    uint32_t width = m->tower->width;
    ValueId h = attention(m, rms_norm(m, x, (Module){"ln1", "input_layernorm"}, width), rope);
    x = op_add(b, x, rms_norm(m, h, (Module){"attn_post_norm", "post_attention_layernorm"}, width));
    h = rms_norm(m, x, (Module){"ln2", "pre_feedforward_layernorm"}, width);
    ValueId gate = through_bounded(m, h, (Module){"ffn_gate", "mlp.gate_proj"}, m->inner);
    h = op_gate(b, through_bounded(m, h, (Module){"ffn_up", "mlp.up_proj"}, m->inner), gate, m->activation);
    h = through_bounded(m, h, (Module){"ffn_down", "mlp.down_proj"}, width);
    return op_add(b, x, rms_norm(m, h, (Module){"ffn_post_norm", "post_feedforward_layernorm"}, width));
}

static ValueId pool(Mason *m, ValueId x) {
    Builder *b = &m->loader.builder;
    uint32_t width = m->tower->width, count = m->tower->token_side * m->tower->token_side;
    ValueId all = op_select_runs(b, x, count);
    x = op_slice(b, all, 0, width);
    for (uint32_t i = 1; i < count; i++) x = op_add(b, x, op_slice(b, all, i * width, width));
    x = op_scale(b, x, (ScaleOp){sqrtf((float)width) / (float)count});

    Module mean = {"std_bias", "std_bias"};
    if (!module_tensor(m, mean, "")) return x;
    float *bias = module_floats(m, mean, "", width),
          *scale = module_floats(m, (Module){"std_scale", "std_scale"}, "", width);
    for (uint32_t i = 0; bias && scale && i < width; i++) bias[i] *= -scale[i];
    return op_scale(b, x, (ScaleOp){1, scale, bias});
}

void build_gemma_sight(Mason *m) {
    Loader *loader = &m->loader;
    Tower *t = m->tower;
    Key pooled = {"projector.scale_factor", "pooling_kernel_size"};
    read_shape(m, "num_hidden_layers", "num_attention_heads");
    if ((t->token_side = setting_size(loader, pooled, 3)) > MOST_POOLED) setting_refuse(loader, pooled);
    read_processing(m);
    for (int i = 0; i < 3; i++) /* the model's own doing, whatever its processor says */
        t->image.mean[i] = t->image.deviation[i] = t->video.mean[i] = t->video.deviation[i] = 0.5f;
    enter_scope(m, "v.blk.0.", "vision_tower.encoder.layers.0.");
    uint32_t head_width = MAX(module_values(m, (Module){"attn_q_norm", "self_attn.q_norm"}, ".weight"), 4);

    enter_scope(m, "v.", "vision_tower.patch_embedder.");
    ValueId x = embed_patches(m, (Stage){.selects = t->token_side * t->token_side},
                              (Module){"patch_embd", "input_proj"}, (Places){0});
    x = add_places(m, x, (Module){"position_embd", "position_embedding_table"}, false);
    RopeOp rope = axial_rope(m, (Axial){head_width, 100, {BY_COLUMN, BY_ROW}});
    for (uint32_t i = 0; i < m->layers && enter_layer(m, "vision_tower.encoder.layers", i); i++)
        x = layer(m, x, &rope);
    enter_scope(m, "v.", "vision_tower.");
    stage_end(m, gemma_projection(m, pool(m, x), PROJECTION));
}

void build_gemma_unified_sight(Mason *m) {
    Tower *t = m->tower;
    Module first = {"patch_norm.1", "patch_ln1"}, dense = {"patch_embd", "patch_dense"};
    enter_scope(m, "v.", "vision_embedder.");
    t->patch_side = (uint32_t)MAX(sqrt(module_values(m, first, ".weight") / 3.0), 1);
    t->width = MAX(module_outputs(m, dense), 1);
    t->token_side = 1;
    read_processing(m);
    for (int i = 0; i < 3; i++)
        t->image.mean[i] = t->video.mean[i] = 0, t->image.deviation[i] = t->video.deviation[i] = 1;
    float last_epsilon = m->epsilon;
    m->epsilon = 1e-5f;
    ValueId x = stage_begin(m, (Stage){.span = 1}, tower_patch_values(t));
    x = through(m, layer_norm(m, x, first, tower_patch_values(t)), dense, t->width);
    x = layer_norm(m, x, (Module){"patch_norm.2", "patch_ln2"}, t->width);
    x = add_places(m, x, (Module){"position_embd", "pos_embedding"}, !m->loader.gguf);
    x = layer_norm(m, x, (Module){"patch_norm.3", "pos_norm"}, t->width);
    m->epsilon = last_epsilon;
    stage_end(m, gemma_projection(m, x, PROJECTION));
}
