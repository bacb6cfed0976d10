/* Qwen3, dense and mixture-of-experts. */
#include "models/blocks/blocks.h"

static void build_dense(Loader *loader, Model *model) {
    setting_must_be_off(loader, (Key){NULL, "use_sliding_window"});
    plain_transformer(loader, model, (AttentionStyle){.head_width = 128, .qk_norm = QK_NORM_HEADS}, NULL);
}

static void build_sparse(Loader *loader, Model *model) {
    setting_must_be_off(loader, (Key){NULL, "use_sliding_window"});
    plain_transformer(loader, model, (AttentionStyle){.qk_norm = QK_NORM_HEADS},
                      &(MixtureStyle){.rescale = true, .rescale_source = RESCALE_IF_FOLDER_SAYS});
}

const Family qwen3_family = {
    "qwen3", {"qwen3"}, build_dense, {.temperature = 0.6f, .top_p = 0.95f, .top_k = 20}};
const Family qwen3moe_family = {
    "qwen3moe", {"qwen3_moe"}, build_sparse, {.temperature = 0.6f, .top_p = 0.95f, .top_k = 20}};
