/* Qwen2 and Qwen2.5, dense: a plain transformer whose q, k and v have biases. */
#include "models/blocks/blocks.h"

static void build(Loader *loader, Model *model) {
    setting_must_be_off(loader, (Key){NULL, "use_sliding_window"});
    plain_transformer(loader, model, (AttentionStyle){0}, NULL);
}

const Family qwen2_family = {"qwen2", {"qwen2"}, build, {.temperature = 0.7f, .top_p = 0.8f, .top_k = 20}};
