/* The tower of Qwen3.5 and Qwen3-VL: a transformer with two-axis rotary positions, then one merge. Qwen3-VL
 * also merges what some earlier layers give, for the text model to add in its own first layers. */
#include <stdio.h>

#include "base/size.h"
#include "models/towers/parts.h"

static const uint64_t MOST_PIXELS = (uint64_t)1 << 40;
enum { MOST_FRAMES = 1 << 14 };

static PixelRange read_pixel_range(Mason *m, const Json *processor, PixelRange usual) {
    const Json *size = json_get(processor, "size");
    const Json *least = json_get(processor, "min_pixels"), *most = json_get(processor, "max_pixels");
    return (PixelRange){processor_size(m, least ? least : json_get(size, "shortest_edge"), "shortest_edge",
                                       usual.least, MOST_PIXELS),
                        processor_size(m, most ? most : json_get(size, "longest_edge"), "longest_edge",
                                       usual.most, MOST_PIXELS)};
}

/* GGUF states none of these. The fallbacks are those of the published checkpoints. */
static void read_processing(Mason *m) {
    Tower *t = m->tower;
    const Json *video = m->video_processor;
    t->image.pixels = read_pixel_range(m, m->image_processor, (PixelRange){1 << 16, 1 << 24});
    t->video.pixels = read_pixel_range(m, video, (PixelRange){1 << 12, 3 << 23});
    t->frame_rate = json_number(json_get(video, "fps"), 2);
    t->least_frames = processor_size(m, json_get(video, "min_frames"), "min_frames", 4, MOST_FRAMES);
    t->most_frames = processor_size(m, json_get(video, "max_frames"), "max_frames", 768, MOST_FRAMES);
}

static ValueId transform(Mason *m, ValueId x, Module up, Module down) {
    return perceptron(m, x,
                      (Perceptron){up, down, MERGED_ROWS * m->tower->width, m->text->width, ACTIVATION_GELU});
}

/* Whether `layer` is the one that gives the text model its addition of this number. */
static bool enter_deep_merger(Mason *m, uint32_t layer, uint32_t number) {
    char gguf[32], hf[64];
    snprintf(gguf, sizeof gguf, "v.deepstack.%u.", layer);
    snprintf(hf, sizeof hf, "visual.deepstack_merger_list.%u.", number);
    enter_scope(m, gguf, hf);
    if (m->loader.gguf) return module_outputs(m, (Module){"fc1", ""});
    return json_int(json_at(setting(&m->loader, (Key){NULL, "deepstack_visual_indexes"}), number), -1) ==
           layer;
}

void build_qwen_tower(Mason *m) {
    Loader *loader = &m->loader;
    Builder *b = &loader->builder;
    Tower *t = m->tower;
    read_shape(m, "depth", "num_heads");
    read_processing(m);
    read_merging(m, setting(loader, (Key){"spatial_merge_size", "spatial_merge_size"}));
    t->frames = setting_size(loader, (Key){NULL, "temporal_patch_size"}, 2);
    if (t->frames > TOWER_MAX_FRAMES)
        builder_fail(b, ERROR_UNSUPPORTED, "its patches have %u frames", t->frames);
    enter_scope(m, "v.", "visual.");
    ValueId x = embed_patches(m, (Stage){.selects = MERGED_ROWS}, (Module){"patch_embd", "patch_embed.proj"},
                              (Places){{"position_embd", "pos_embed"}, ".weight", STRETCH_CORNERS});
    RopeOp rope = axial_rope(m, (Axial){t->width / m->heads, 10000, {BY_ROW, BY_COLUMN}});
    Looking looking = {.rope = &rope, .out = {"attn_out", "attn.proj"}};
    ValueId additions = 0;
    for (uint32_t i = 0, deep = 0; i < m->layers && enter_layer(m, "visual.blocks", i); i++) {
        read_fused(m, (Module){"attn_qkv", "attn.qkv"}, &looking);
        x = plain_layer(m, x, &looking, "mlp.linear_fc1", "mlp.linear_fc2");
        if (deep == m->text->additions || !enter_deep_merger(m, i, deep)) continue;
        ValueId h =
            layer_norm(m, merge_patches(m, x, false), (Module){"norm", "norm"}, MERGED_ROWS * t->width);
        h = transform(m, h, (Module){"fc1", "linear_fc1"}, (Module){"fc2", "linear_fc2"});
        additions = deep++ ? op_join(b, additions, h, 1) : h;
    }
    enter_scope(m, "", "visual.merger.");
    x = merge_patches(m, layer_norm(m, x, (Module){"v.post_ln", "norm"}, t->width), false);
    x = transform(m, x, (Module){"mm.0", "linear_fc1"}, (Module){"mm.2", "linear_fc2"});
    stage_end(m, additions ? op_join(b, x, additions, 1) : x);
}
