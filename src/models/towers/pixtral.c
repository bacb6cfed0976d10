/* Mistral 3's tower, Pixtral: a gated transformer with two-axis rotary positions, then one merge. */
#include "models/towers/parts.h"

enum { LONGEST_SIDE = 1 << 14 };

static ValueId layer(Mason *m, ValueId x, const RopeOp *rope) {
    static const Module qkv[] = {
        {"attn_q", "attention.q_proj"}, {"attn_k", "attention.k_proj"}, {"attn_v", "attention.v_proj"}};
    Builder *b = &m->loader.builder;
    uint32_t width = m->tower->width;
    Looking looking = {.rope = rope, .out = {"attn_out", "attention.o_proj"}};
    read_apart(m, qkv, &looking);
    x = op_add(b, x, attend(m, rms_norm(m, x, (Module){"ln1", "attention_norm"}, width), &looking));
    ValueId h = rms_norm(m, x, (Module){"ln2", "ffn_norm"}, width);
    ValueId gate = through(m, h, (Module){"ffn_gate", "feed_forward.gate_proj"}, m->inner);
    h = op_gate(b, through(m, h, (Module){"ffn_up", "feed_forward.up_proj"}, m->inner), gate, m->activation);
    return op_add(b, x, through(m, h, (Module){"ffn_down", "feed_forward.down_proj"}, width));
}

static void read_settings(Mason *m) {
    Loader *loader = &m->loader;
    const Json *settings = loader->checkpoint->settings, *last = outer_setting(m, "vision_feature_layer");
    m->activation = json_bool(json_get(settings, "clip.use_silu"), false) ? ACTIVATION_SILU : ACTIVATION_GELU;
    m->epsilon = 1e-5f;
    read_shape(m, "num_hidden_layers", "num_attention_heads");
    read_merging(m, loader->gguf ? setting(loader, (Key){"spatial_merge_size"})
                                 : outer_setting(m, "spatial_merge_size"));
    if (last && json_int(last, 0) != -1)
        builder_fail(&loader->builder, ERROR_UNSUPPORTED, "its vision_feature_layer is not the last");
    const Json *side = json_get(json_get(m->image_processor, "size"), "longest_edge");
    if (!side) side = setting(loader, (Key){"image_size", "image_size"});
    m->tower->image.slice_side = (uint32_t)processor_size(m, side, "longest_edge", 1540, LONGEST_SIDE);
}

void build_pixtral_tower(Mason *m) {
    Tower *t = m->tower;
    read_settings(m);
    enter_scope(m, "v.", "vision_tower.");
    ValueId x =
        embed_patches(m, (Stage){.selects = MERGED_ROWS}, (Module){"patch_embd", "patch_conv"}, (Places){0});
    x = rms_norm(m, x, (Module){"pre_ln", "ln_pre"}, t->width);
    RopeOp rope = axial_rope(m, (Axial){t->width / m->heads, 10000, {BY_ROW, BY_COLUMN}, {0, 0.5f}});
    rope.adjacent = m->loader.gguf;
    for (uint32_t i = 0; i < m->layers && enter_layer(m, "vision_tower.transformer.layers", i); i++)
        x = layer(m, x, &rope);

    enter_scope(m, "mm.", "multi_modal_projector.");
    m->epsilon = m->text->epsilon;
    x = merge_patches(m, rms_norm(m, x, (Module){"input_norm", "norm"}, t->width), true);
    x = through(m, x, (Module){"patch_merger", "patch_merger.merging_layer"}, t->width);
    Activation activation = read_activation(m, outer_setting(m, "projector_hidden_act"), ACTIVATION_GELU);
    stage_end(
        m, perceptron(
               m, x,
               (Perceptron){{"1", "linear_1"}, {"2", "linear_2"}, t->out_width, t->out_width, activation}));
}
