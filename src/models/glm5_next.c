/* GLM-5.3-Flash: the delta rule by channel and sparse latent attention, over balanced streams, with no RoPE.
 */
#include "models/blocks/sparse.h"

static const Spelling spellings[] = {{"shared_expert", "shared_experts"}, {0}};

static void build(Loader *loader, Model *model) {
    Key tail = {"attention.indexer.kpool_select_tail", "index_kpool_always_select_tail"};
    if (json_int(setting(loader, tail), json_bool(setting(loader, tail), true)) == 0)
        setting_refuse(loader, tail);
    setting_must_be_off(loader, (Key){"rope.dimension_count", "qk_rope_head_dim"});
    Trunk trunk = trunk_read(loader, model, (TrunkStyle){.epsilon = 1e-5f});
    gate_limits_read(&trunk, false);
    const int32_t *attends = attending_layers_read(&trunk, "linear_attention");
    Streams streams = streams_read(&trunk, model, false);
    ChannelDelta delta = channel_delta_read(&trunk, true);
    LatentAttention attention = latent_attention_read(&trunk);
    attention.epsilon = trunk.epsilon;
    Indexer indexer =
        indexer_read(&trunk, setting_size(loader, (Key){"attention.indexer.kpool", "index_kpool"}, REQUIRED),
                     attention.rope);
    indexer.own = own_indexers_read(&trunk, false);
    Networks networks = biased_networks_read(&trunk, 3);

    ValueId x = streams_start(&trunk, &streams, trunk_embed(&trunk, model));
    for (uint32_t layer = 0; layer < trunk.layers && loader_enter_layer(loader, layer); layer++) {
        Branch in = streams_branch(&trunk, &streams, x, HALF_MIXER);
        x = streams_join(&trunk, &streams, in,
                         attends[layer] ? sparse_latent_block(&trunk, &attention, &indexer, in.input)
                                        : channel_delta_block(&trunk, &delta, in.input));
        in = streams_branch(&trunk, &streams, x, HALF_NETWORK);
        x = streams_join(&trunk, &streams, in, networks_block(&trunk, &networks, in.input));
    }
    trunk_head(&trunk, streams_mean(&loader->builder, streams.count, x), model);
}

const Family glm5_next_family = {
    "glm5-next", {"glm5_next", "glm5_next_text"}, build, {.temperature = 1, .top_p = 0.95f}, spellings};
const Family glm5next_family = {"glm5next", {NULL}, build, {.temperature = 1, .top_p = 0.95f}, spellings};
