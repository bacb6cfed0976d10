/* The text models of Qwen3-VL: Qwen3, with positions on three axes. */
#include "models/blocks/blocks.h"

static const RopeStyle rope = {.base = 5e5f, .three_axes = true};

static void build_dense(Loader *loader, Model *model) {
    plain_transformer(loader, model, (AttentionStyle){rope, .head_width = 128, .qk_norm = QK_NORM_HEADS},
                      NULL);
}

static void build_sparse(Loader *loader, Model *model) {
    plain_transformer(loader, model, (AttentionStyle){rope, .qk_norm = QK_NORM_HEADS},
                      &(MixtureStyle){.rescale = true, .may_be_transposed = true});
}

const Family qwen3vl_family = {
    "qwen3vl", {"qwen3_vl_text"}, build_dense, {.temperature = 0.7f, .top_p = 0.8f, .top_k = 20}};
const Family qwen3vlmoe_family = {
    "qwen3vlmoe", {"qwen3_vl_moe_text"}, build_sparse, {.temperature = 0.7f, .top_p = 0.8f, .top_k = 20}};
