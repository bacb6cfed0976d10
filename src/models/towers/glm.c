/* GLM-5.3-Flash's tower: a gated transformer with two-axis rotary positions, a merge, and a gated projector.
 */
#include <math.h>

#include "base/size.h"
#include "models/towers/parts.h"

typedef struct Gated {
    Module gate, up, down;
} Gated;

static ValueId gated(Mason *m, ValueId x, Gated names, uint32_t inner, float limit) {
    Builder *b = &m->loader.builder;
    ValueId gate = op_clamp(b, through(m, x, names.gate, inner), -INFINITY, limit);
    ValueId up = op_clamp(b, through(m, x, names.up, inner), -limit, limit);
    return through(m, op_gate(b, up, gate, m->activation), names.down, width_of(m, x));
}

static ValueId layer(Mason *m, ValueId x, const RopeOp *rope, float limit) {
    Builder *b = &m->loader.builder;
    uint32_t width = m->tower->width;
    Looking looking = {.rope = rope,
                       {"attn_out", "attn.proj"},
                       .head_norms = {{"attn_q_norm", "attn.q_norm"}, {"attn_k_norm", "attn.k_norm"}}};
    Gated network = {{"ffn_gate", "mlp.gate_proj"}, {"ffn_up", "mlp.up_proj"}, {"ffn_down", "mlp.down_proj"}};
    read_fused(m, (Module){"attn_qkv", "attn.qkv"}, &looking);
    x = op_add(b, x, attend(m, rms_norm(m, x, (Module){"ln1", "norm1"}, width), &looking));
    return op_add(b, x, gated(m, rms_norm(m, x, (Module){"ln2", "norm2"}, width), network, m->inner, limit));
}

static ValueId project_tokens(Mason *m, ValueId x, float limit) {
    Gated network = {{"gate", "merger.gate_proj"}, {"up", "merger.up_proj"}, {"down", "merger.down_proj"}};
    uint32_t width = m->text->width;
    enter_scope(m, "mm.", "visual.");
    x = through_kernel(m, merge_patches(m, x, true), (Module){"patch_merger", "downsample"}, width);
    x = through(m, x, (Module){"model.fc", "merger.proj"}, width);
    m->epsilon = 1e-5f;
    x = layer_norm(m, x, (Module){"post_norm", "merger.post_projection_norm"}, width);
    x = op_activate(&m->loader.builder, x, ACTIVATION_GELU);
    return gated(m, x, network, module_outputs(m, network.gate), limit);
}

static void read_processing(Mason *m) {
    Tower *t = m->tower;
    const Json *processor = m->image_processor;
    uint64_t unit = (uint64_t)4 * t->patch_side * t->patch_side;
    processor_size(m, json_get(processor, "patch_expand_factor"), "patch_expand_factor", 1, 1);
    uint64_t least =
        processor_size(m, json_get(processor, "min_image_tokens"), "min_image_tokens", 16, 1 << 20);
    uint64_t most =
        processor_size(m, json_get(processor, "max_image_tokens"), "max_image_tokens", 8000, 1 << 20);
    t->most_tokens = (uint32_t)MIN(t->most_tokens, most);
    t->image.pixels.least = MIN(least, t->most_tokens) * unit;
}

void build_glm_tower(Mason *m) {
    Loader *loader = &m->loader;
    Tower *t = m->tower;
    m->activation = ACTIVATION_SILU;
    read_shape(m, "depth", "num_heads");
    m->epsilon = setting_float(loader, (Key){"attention.layer_norm_epsilon", "rms_norm_eps"}, 1e-5f);
    read_processing(m);
    read_merging(m, setting(loader, (Key){"spatial_merge_size", "spatial_merge_size"}));
    Key frames = {NULL, "temporal_patch_size"};
    if ((t->frames = setting_size(loader, frames, 2)) > TOWER_MAX_FRAMES) setting_refuse(loader, frames);
    float limit = setting_float(loader, (Key){"swiglu_clamp", "swiglu_limit"},
                                setting_float(loader, (Key){"swiglu_limit"}, 10));
    enter_scope(m, "v.", "visual.");
    ValueId x = embed_patches(m, (Stage){.selects = MERGED_ROWS}, (Module){"patch_embd", "patch_embed.proj"},
                              (Places){0});
    RopeOp rope = axial_rope(m, (Axial){t->width / m->heads, 10000, {BY_ROW, BY_COLUMN}});
    for (uint32_t i = 0; i < m->layers && enter_layer(m, "visual.blocks", i); i++)
        x = layer(m, x, &rope, limit);
    enter_scope(m, "v.", "visual.");
    stage_end(m, project_tokens(m, rms_norm(m, x, (Module){"post_ln", "post_layernorm"}, t->width), limit));
}
