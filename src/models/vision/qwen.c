/* Qwen3.5's tower: a transformer with two-axis rotary positions, then one merge. */
#include <math.h>

#include "base/size.h"
#include "models/vision/parts.h"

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
    t->most_patches = t->most_tokens * MERGED_ROWS;
}

/* The first half of a head's pairs turns with the patch's row, and the second with its column. */
static RopeOp read_rope(Mason *m) {
    Builder *b = &m->loader.builder;
    uint32_t head_width = m->tower->width / m->heads, each = head_width / 4;
    float base = setting_float(&m->loader, (Key){NULL, "rope_parameters.rope_theta"}, 10000);
    if (head_width % 4)
        builder_fail(b, ERROR_BAD_MODEL, "RoPE cannot turn a head of %u in two axes", head_width);
    float *frequency = builder_alloc(b, head_width / 2, sizeof *frequency);
    uint8_t *axis = builder_alloc(b, head_width / 2, 1);
    for (uint32_t i = 0; frequency && axis && i < each; i++) {
        frequency[i] = frequency[each + i] = 1 / powf(base, (float)i / (float)each);
        axis[i] = 1;
        axis[each + i] = 2;
    }
    return (RopeOp){
        .head_width = head_width, .pairs = 2 * each, .magnitude = 1, .frequency = frequency, .axis = axis};
}

static ValueId layer(Mason *m, ValueId x, const RopeOp *rope) {
    Builder *b = &m->loader.builder;
    uint32_t width = m->tower->width;
    Linear fused = module_linear(m, (Module){"attn_qkv", "attn.qkv"}, width, 3 * width), qkv[3];
    for (uint32_t i = 0; i < COUNT_OF(qkv); i++)
        qkv[i] = linear_part(&m->loader, fused, i * width, width, width, width);
    ValueId h = layer_norm(m, x, (Module){"ln1", "norm1"}, width);
    x = op_add(b, x, attend(m, h, qkv, rope, (Module){"attn_out", "attn.proj"}));
    h = layer_norm(m, x, (Module){"ln2", "norm2"}, width);
    return op_add(b, x, layer_perceptron(m, h, "mlp.linear_fc1", "mlp.linear_fc2"));
}

void build_qwen_tower(Mason *m) {
    Loader *loader = &m->loader;
    Tower *t = m->tower;
    read_shape(m, "depth", "num_heads");
    read_processing(m);
    m->epsilon = 1e-6f; /* GGUF states the text model's in its place */
    t->blends_places = true;
    t->token_side = setting_size(loader, (Key){"spatial_merge_size", "spatial_merge_size"}, 2);
    t->frames = setting_size(loader, (Key){NULL, "temporal_patch_size"}, 2);
    if (t->token_side != 2 || t->frames > TOWER_MAX_FRAMES)
        builder_fail(&loader->builder, ERROR_UNSUPPORTED, "it merges %u x %u patches of %u frames",
                     t->token_side, t->token_side, t->frames);
    enter_scope(m, "v.", "visual.");
    patch_stage(m, "patch_embed.proj", "pos_embed");

    ValueId x = stage_begin(m, (Stage){0}, t->width);
    RopeOp rope = read_rope(m);
    for (uint32_t i = 0; i < m->layers && enter_layer(m, "visual.blocks", i); i++) x = layer(m, x, &rope);
    enter_scope(m, "", "visual.merger.");
    stage_end(m, layer_norm(m, x, (Module){"v.post_ln", "norm"}, t->width));

    uint32_t merged = MERGED_ROWS * t->width;
    Perceptron merger = {{"mm.0", "linear_fc1"}, {"mm.2", "linear_fc2"}, merged, merged,
                         t->out_width,           ACTIVATION_GELU};
    stage_end(m, perceptron(m, stage_begin(m, (Stage){.merges = true, .span = 1}, merged), merger));
}
