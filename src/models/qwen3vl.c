/* The text models of Qwen3-VL: Qwen3, with positions on three axes, and additions from its tower in the first
 * layers. */
#include "models/blocks/blocks.h"

static const RopeStyle rope = {.base = 5e5f, .three_axes = true};

static void read_additions(Loader *loader, Model *model) {
    Key key = {"n_deepstack_layers"};
    const Json *tower = json_get(loader->checkpoint->settings, "vision_config");
    size_t count =
        loader->gguf ? setting_count(loader, key) : json_length(json_get(tower, "deepstack_visual_indexes"));
    if (count > MOST_ADDITIONS)
        builder_fail(&loader->builder, ERROR_UNSUPPORTED, "it has %zu deepstack layers", count);
    else
        export_size(loader, key.gguf, model->additions = (uint32_t)count);
}

static void build_dense(Loader *loader, Model *model) {
    read_additions(loader, model);
    plain_transformer(loader, model, (AttentionStyle){rope, .head_width = 128, .qk_norm = QK_NORM_HEADS},
                      NULL);
}

static void build_sparse(Loader *loader, Model *model) {
    read_additions(loader, model);
    plain_transformer(loader, model, (AttentionStyle){rope, .qk_norm = QK_NORM_HEADS},
                      &(MixtureStyle){.rescale = true, .may_be_transposed = true});
}

const Family qwen3vl_family = {
    "qwen3vl", {"qwen3_vl_text"}, build_dense, {.temperature = 0.7f, .top_p = 0.8f, .top_k = 20}};
const Family qwen3vlmoe_family = {
    "qwen3vlmoe", {"qwen3_vl_moe_text"}, build_sparse, {.temperature = 0.7f, .top_p = 0.8f, .top_k = 20}};
