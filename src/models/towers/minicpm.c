/* The tower of MiniCPM-V 4.6 and 4.7: SigLIP, with one merge among its layers and another after them. */
#include "base/size.h"
#include "models/towers/parts.h"

enum {
    MOST_SLICE_SIDE = 4096,
    MOST_SLICES = 256,
    MOST_FRAMES = 1 << 14,
    /* A view is never less than a token high, so that of a thin image has more than a square's patches. */
    THIN_VIEW_PATCHES = 8192
};

static const char LAYERS[] = "vision_tower.encoder.layers";

static void read_slicing(Mason *m, const Json *processor, Processing *p) {
    Loader *loader = &m->loader;
    const Json *side =
        loader->gguf ? setting(loader, (Key){"image_size"}) : json_get(processor, "scale_resolution");
    const Json *most =
        loader->gguf ? setting(loader, (Key){"max_slice_nums"}) : json_get(processor, "max_slice_nums");
    p->slice_side = processor_size(m, side, "scale_resolution", 448, MOST_SLICE_SIDE);
    p->most_slices = json_bool(json_get(processor, "slice_mode"), true)
                         ? processor_size(m, most, "max_slice_nums", 9, MOST_SLICES)
                         : 1;
    p->numbered = json_bool(json_get(m->image_processor, "use_image_id"), true);
}

static void read_processing(Mason *m) {
    Tower *t = m->tower;
    read_slicing(m, m->image_processor, &t->image);
    read_slicing(m, m->video_processor, &t->video);
    t->frame_rate = 1;
    t->most_frames =
        processor_size(m, json_get(m->video_processor, "max_num_frames"), "max_num_frames", 128, MOST_FRAMES);
    uint32_t side = MAX(t->image.slice_side, t->video.slice_side) / t->patch_side;
    t->most_patches = MAX(2 * side * side, THIN_VIEW_PATCHES);
}

/* How many layers come before the first merge; all of them if there is only the last merge. */
static uint32_t read_merges(Mason *m) {
    Loader *loader = &m->loader;
    const Json *settings = loader->checkpoint->settings;
    bool once = loader->gguf ? setting_size(loader, (Key){"projector.scale_factor"}, 4) == 2
                             : str_is(json_str(json_get(settings, "downsample_mode")), "4x") ||
                                   str_is(json_str(json_get(m->image_processor, "downsample_mode")), "4x");
    int64_t last = json_int(loader->gguf ? json_at(setting(loader, (Key){"wa_layer_indexes"}), 0)
                                         : json_get(settings, "insert_layer_id"),
                            6);
    m->tower->token_side = once ? 2 : 4;
    if (once) return m->layers;
    if (last >= 0 && last < m->layers) return (uint32_t)last + 1;
    builder_fail(&loader->builder, ERROR_BAD_MODEL, "its first merge follows a layer that it does not have");
    return 0;
}

static ValueId attention(Mason *m, ValueId x) {
    static const Module modules[] = {
        {"attn_q", "self_attn.q_proj"}, {"attn_k", "self_attn.k_proj"}, {"attn_v", "self_attn.v_proj"}};
    Looking looking = {.out = {"attn_out", "self_attn.out_proj"}};
    read_apart(m, modules, &looking);
    ValueId h = layer_norm(m, x, (Module){"ln1", "layer_norm1"}, m->tower->width);
    return op_add(&m->loader.builder, x, attend(m, h, &looking));
}

static ValueId layers(Mason *m, ValueId x, uint32_t first, uint32_t end) {
    for (uint32_t i = first; i < end && enter_layer(m, LAYERS, i); i++) {
        x = attention(m, x);
        ValueId h = layer_norm(m, x, (Module){"ln2", "layer_norm2"}, m->tower->width);
        x = op_add(&m->loader.builder, x, layer_perceptron(m, h, "mlp.fc1", "mlp.fc2"));
    }
    return x;
}

static void merge_stage(Mason *m, bool adds_mean, const char *gguf_norm, Perceptron network) {
    uint32_t merged = MERGED_ROWS * m->tower->width;
    ValueId x = stage_begin(m, (Stage){.gathers = GATHER_MERGED, .adds_mean = adds_mean, .span = 1}, merged);
    stage_end(m, perceptron(m, layer_norm(m, x, (Module){gguf_norm, "pre_norm"}, merged), network));
}

void build_minicpm_tower(Mason *m) {
    Tower *t = m->tower;
    read_shape(m, "num_hidden_layers", "num_attention_heads");
    read_processing(m);
    m->epsilon = setting_float(&m->loader, (Key){"attention.layer_norm_epsilon", "layer_norm_eps"}, 1e-6f);

    uint32_t early = read_merges(m), merged = MERGED_ROWS * t->width;
    enter_scope(m, "v.", "vision_tower.embeddings.");
    ValueId x = embed_patches(m, (Stage){0}, (Module){"patch_embd", "patch_embedding"},
                              (Places){{"position_embd", "position_embedding"}, ".weight", STRETCH_NEAREST});
    x = layers(m, x, 0, early);
    if (t->token_side == 4) {
        stage_end(m, x);
        enter_scope(m, "v.vit_merger.", "vision_tower.vit_merger.");
        stage_end(m, attention(m, stage_begin(m, (Stage){.span = MERGED_ROWS}, t->width)));
        merge_stage(m, true, "ds_ln",
                    (Perceptron){{"ds_ffn_up", "linear_1"},
                                 {"ds_ffn_down", "linear_2"},
                                 MERGED_ROWS * m->inner,
                                 t->width,
                                 ACTIVATION_GELU_TANH});
        x = layers(m, stage_begin(m, (Stage){0}, t->width), early, m->layers);
    }
    enter_scope(m, "v.", "vision_tower.");
    stage_end(m, layer_norm(m, x, (Module){"post_ln", "post_layernorm"}, t->width));

    m->epsilon = 1e-6f;
    enter_scope(m, "mm.", "merger.mlp.0.");
    merge_stage(
        m, false, "input_norm",
        (Perceptron){{"up", "linear_1"}, {"down", "linear_2"}, merged, t->out_width, ACTIVATION_GELU});
}
