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

/* MDLM and BD3LM, as dLLM makes them of Qwen3. Every step reads the whole context, which is therefore short.
 */
static void build_masked(Loader *loader, Model *model) {
    enum { BLOCK = 32, LONGEST = 2048 };
    setting_must_be_off(loader, (Key){NULL, "use_sliding_window"});
    Trunk trunk = trunk_read(loader, model, (TrunkStyle){.looks_ahead = true});
    Attention attention =
        attention_read(&trunk, (AttentionStyle){.head_width = 128, .qk_norm = QK_NORM_HEADS});
    attention.op.sees_blocks = true;
    model->diffusion = (Diffusion){DIFFUSION_MASKED, BLOCK};
    if (model->context > LONGEST) model->context = LONGEST;
    trunk_transformer(&trunk, model, &attention, &(Networks){feed_forward_read(&trunk)});
}

const Family qwen3_masked_family = {"a2d-qwen3", {"a2d-qwen3"}, build_masked, {.top_p = 1}};
const Family qwen3_family = {
    "qwen3", {"qwen3"}, build_dense, {.temperature = 0.6f, .top_p = 0.95f, .top_k = 20}};
const Family qwen3moe_family = {
    "qwen3moe", {"qwen3_moe"}, build_sparse, {.temperature = 0.6f, .top_p = 0.95f, .top_k = 20}};
