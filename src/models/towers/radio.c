/* Nemotron Omni's tower for images, RADIO: a plain transformer with registers, then one merge. Its folder
 * states no sizes, so they are those of its tensors. */
#include "base/size.h"
#include "models/towers/parts.h"

enum { MOST_PATCHES = 1 << 18 };

static const char LAYERS[] = "vision_model.radio_model.model.blocks";
static const Module PATCHES = {"patch_embd", "embedder"};

static void read_settings(Mason *m) {
    Loader *loader = &m->loader;
    Tower *t = m->tower;
    t->patch_side = setting_size(loader, (Key){"patch_size", "patch_size"}, 16);
    t->width = MAX(module_values(m, PATCHES, ".weight") / MAX(tower_patch_values(t), 1), 1);
    m->heads = setting_size(loader, (Key){"attention.head_count", "num_attention_heads"}, 16);
    m->activation = ACTIVATION_GELU;
    if (json_number(outer_setting(m, "downsample_ratio"), 0.5) != 0.5)
        builder_fail(&loader->builder, ERROR_UNSUPPORTED, "its downsample_ratio is not a half");
    uint64_t least = processor_size(m, json_get(m->image_processor, "min_num_patches"), "min_num_patches",
                                    1024, MOST_PATCHES);
    uint64_t most = processor_size(m, json_get(m->image_processor, "max_num_patches"), "max_num_patches",
                                   13312, MOST_PATCHES);
    t->most_tokens = m->asked_tokens ? m->asked_tokens : (uint32_t)ceil_div(most, MERGED_ROWS);
    read_merging(m, setting(loader, (Key){"projector.scale_factor"}));
    uint64_t pixels = (uint64_t)t->patch_side * t->patch_side;
    t->image.pixels = (PixelRange){least * pixels, (m->asked_tokens ? t->most_patches : most) * pixels};
}

void build_radio_tower(Mason *m) {
    Tower *t = m->tower;
    enter_scope(m, "v.", "vision_model.radio_model.model.patch_generator.");
    read_settings(m);
    Places places = {{"position_embd", "pos_embed"}, m->loader.gguf ? ".weight" : "", STRETCH_SQUARE};
    ValueId x = embed_patches(m, (Stage){.selects = MERGED_ROWS}, PATCHES, places);
    Looking looking = {.out = {"attn_out", "attn.proj"}};
    for (uint32_t i = 0;
         enter_layer(m, LAYERS, i) && (m->inner = module_outputs(m, (Module){"ffn_up", "mlp.fc1"})); i++) {
        read_fused(m, (Module){"attn_qkv", "attn.qkv"}, &looking);
        x = plain_layer(m, x, &looking, "mlp.fc1", "mlp.fc2");
    }
    enter_scope(m, "mm.model.mlp.", "mlp1.");
    m->epsilon = 1e-5f;
    x = rms_norm(m, merge_patches(m, x, false), (Module){"0", "0"}, MERGED_ROWS * t->width);
    Module up = {"1", "1"};
    stage_end(
        m, perceptron(
               m, x,
               (Perceptron){up, {"3", "3"}, module_outputs(m, up), t->out_width, ACTIVATION_RELU_SQUARED}));
}
