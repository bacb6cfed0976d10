/* Qwen3, dense. */
#include "models/blocks/blocks.h"

static void build(Loader *loader, Model *model) {
    setting_must_be_off(loader, (Key){NULL, "use_sliding_window"});
    plain_transformer(loader, model, (AttentionStyle){.head_width = 128, .head_norms = true});
}

const Family qwen3_family = {"qwen3", {"qwen3"}, build, {.temperature = 0.6f, .top_p = 0.95f, .top_k = 20}};
