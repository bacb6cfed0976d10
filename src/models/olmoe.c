/* OLMoE. */
#include "models/blocks/blocks.h"

static void build(Loader *loader, Model *model) {
    setting_must_be_off(loader, (Key){"attention.clamp_kqv", "clip_qkv"});
    plain_transformer(loader, model, (AttentionStyle){.qk_norm = QK_NORM_WHOLE},
                      &(MixtureStyle){.rescale_source = RESCALE_IF_FOLDER_SAYS, .width_is_dense = true});
}

const Family olmoe_family = {"olmoe", {"olmoe"}, build, {.temperature = 0.7f, .top_p = 0.9f, .top_k = 50}};
