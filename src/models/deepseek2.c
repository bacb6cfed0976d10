/* DeepSeek V3's shape, which is GLM-4.7-Flash's too: latent attention, and experts after the first layers.
 * GLM-5 adds an indexer. */
#include "models/blocks/sparse.h"
#include "models/draft/parts.h"

static const Spelling spellings[] = {{"shared_expert", "shared_experts"}, {0}};

static void build(Loader *loader, Model *model, bool sparse) {
    Builder *b = &loader->builder;
    setting_must_be_off(loader, (Key){"attention.temperature_scale"});
    Trunk trunk = trunk_read(loader, model, (TrunkStyle){0});
    LatentAttention attention = latent_attention_read(&trunk);
    Networks networks = biased_networks_read(&trunk, sparse ? 3 : 1);
    Indexer indexer = sparse ? indexer_read(&trunk, 1, attention.rope) : (Indexer){0};
    /* GLM-5.2's first files do not list the layers that share. Earlier models have a shorter context. */
    if (sparse) indexer.own = own_indexers_read(&trunk, loader->gguf && model->context >= 1 << 20);

    ValueId x = trunk_embed(&trunk, model);
    for (uint32_t layer = 0; layer < trunk.layers && loader_enter_layer(loader, layer); layer++) {
        ValueId h = trunk_mixer_norm(&trunk, x);
        x = op_add(b, x,
                   sparse ? sparse_latent_block(&trunk, &attention, &indexer, h)
                          : latent_attention_block(&trunk, &attention, h));
        x = op_add(b, x, networks_block(&trunk, &networks, trunk_network_norm(&trunk, x)));
    }
    trunk_head(&trunk, x, model);
    attention.op.window = indexer.picks;
    mtp_build(&trunk, (MtpLayer){.latent = &attention, .networks = &networks}, model);
}

static void build_dense(Loader *loader, Model *model) {
    build(loader, model, false);
}

static void build_sparse(Loader *loader, Model *model) {
    build(loader, model, true);
}

const Family deepseek2_family = {"deepseek2",
                                 {"glm4_moe_lite", "deepseek_v3"},
                                 build_dense,
                                 {.temperature = 1, .top_p = 0.95f},
                                 spellings};
const Family glm_dsa_family = {
    "glm-dsa", {"glm_moe_dsa"}, build_sparse, {.temperature = 1, .top_p = 0.95f}, spellings};
