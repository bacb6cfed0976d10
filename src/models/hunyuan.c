/* Hunyuan's dense models, such as the Hy-MT translators. */
#include "models/blocks/blocks.h"

static const AttentionStyle attention_style = {
    .rope = {.base_by_alpha = true},
    .qk_norm = QK_NORM_TURNED_HEADS,
};

static const Spelling spellings[] = {{"q_norm", "query_layernorm"}, {"k_norm", "key_layernorm"}, {0}};

static void build(Loader *loader, Model *model) {
    plain_transformer(loader, model, attention_style, NULL);
}

const Family hunyuan_dense_family = {"hunyuan-dense",
                                     {"hunyuan_v1_dense"},
                                     build,
                                     {.temperature = 0.7f, .top_p = 0.8f, .top_k = 20},
                                     spellings};
