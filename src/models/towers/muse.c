/* Muse-Glimmer's tower: a transformer most of whose layers look within squares of the image, then one merge.
 */
#include "models/towers/parts.h"

enum { WHOLE_EVERY = 4, MOST_TOKENS = 1 << 16 };

static bool sees_whole_image(Mason *m, uint32_t layer) {
    const Json *kinds = setting(&m->loader, (Key){NULL, "layer_types"});
    if (kinds) return str_is(json_str(json_at(kinds, layer)), "full_attention");
    return (layer + 1) % WHOLE_EVERY == 0 || layer + 1 == m->layers;
}

static void read_settings(Mason *m) {
    Loader *loader = &m->loader;
    Tower *t = m->tower;
    m->activation = ACTIVATION_GELU;
    read_shape(m, "num_hidden_layers", "num_attention_heads");
    if (!m->asked_tokens)
        t->most_tokens = (uint32_t)processor_size(m, json_get(m->image_processor, "max_image_tokens"),
                                                  "max_image_tokens", t->most_tokens, MOST_TOKENS);
    read_merging(m, setting(loader, (Key){"spatial_merge_size", "merge_size"}));
    t->lanczos = true;
    t->order = BY_FRAME_THEN_COLOUR;
    /* GGUF has the sum of the frames' weights, which is enough for an image. */
    t->frames = loader->gguf ? 1 : setting_size(loader, (Key){NULL, "patch_temporal"}, 2);
    if (t->frames > TOWER_MAX_FRAMES) setting_refuse(loader, (Key){NULL, "patch_temporal"});
}

static ValueId adapt(Mason *m, ValueId x) {
    Module first = {"0", "vision_adapter.fc1"};
    enter_scope(m, "mm.", "");
    Activation activation = read_activation(m, outer_setting(m, "projector_hidden_act"), ACTIVATION_GELU);
    uint32_t inner = module_outputs(m, first);
    x = perceptron(m, x, (Perceptron){first, {"1", "vision_adapter.fc2"}, inner, inner, activation});
    /* The norm that follows is the one that the text model gives all its embeddings. */
    return through(m, op_activate(&m->loader.builder, x, activation), (Module){"2", "vision_projection"},
                   m->tower->out_width);
}

void build_muse_tower(Mason *m) {
    static const Module qkv[] = {
        {"attn_q", "attn.q_proj"}, {"attn_k", "attn.k_proj"}, {"attn_v", "attn.v_proj"}};
    Tower *t = m->tower;
    read_settings(m);
    float outer_epsilon =
        setting_float(&m->loader, (Key){"attention.layer_norm_epsilon", "layer_norm_eps"}, 1e-5f);
    enter_scope(m, "v.", "vision_tower.");
    Places places = {{"position_embd", "patch_embedder.position_embedding_table"}, ".weight", STRETCH_FADING};
    ValueId x = embed_patches(m, (Stage){.selects = MERGED_ROWS},
                              (Module){"patch_embd", "patch_embedder.patch_embedding"}, places);
    t->window_side = t->place_side / 2;
    if (t->place_side % 2)
        builder_fail(&m->loader.builder, ERROR_UNSUPPORTED, "its windows cut through tokens");
    m->epsilon = outer_epsilon;
    x = layer_norm(m, x, (Module){"pre_ln", "ln_pre"}, t->width);

    RopeOp rope = axial_rope(m, (Axial){t->width / m->heads, 10000, {BY_COLUMN, BY_ROW}});
    rope.adjacent = m->loader.gguf;
    m->epsilon = 1e-5f;
    for (uint32_t i = 0; i < m->layers && enter_layer(m, "vision_tower.layers", i); i++) {
        Looking looking = {
            .rope = &rope, .out = {"attn_out", "attn.proj"}, .whole_step = sees_whole_image(m, i)};
        read_apart(m, qkv, &looking);
        x = plain_layer(m, x, &looking, "mlp.fc1", "mlp.fc2");
    }
    enter_scope(m, "v.", "vision_tower.");
    m->epsilon = outer_epsilon;
    stage_end(m,
              adapt(m, merge_patches(m, layer_norm(m, x, (Module){"post_ln", "ln_post"}, t->width), true)));
}
