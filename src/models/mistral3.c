/* Ministral 3, Devstral 2 and Mistral Small 3: Llama's shape, with scores that may grow past the first
 * context. */
#include "models/blocks/blocks.h"

static void build(Loader *loader, Model *model) {
    setting_must_be_off(loader, (Key){"expert_count"});
    if (setting(loader, (Key){NULL, "layer_types"})) setting_refuse(loader, (Key){NULL, "layer_types"});
    Trunk trunk = trunk_read(loader, model, (TrunkStyle){0});
    Attention attention =
        attention_read(&trunk, (AttentionStyle){.rope = {.pairing = PAIRING_ADJACENT_IN_GGUF}});
    attention.op.window = setting_count(loader, (Key){NULL, "sliding_window"});
    if (attention.op.window) export_refuse(loader, "its sliding_window");
    attention.op.growth =
        setting_amount(loader, (Key){"attention.temperature_scale", "rope_parameters.llama_4_scaling_beta"});
    if (attention.op.growth > 0)
        attention.op.period = setting_size(
            loader,
            (Key){"rope.scaling.original_context_length", "rope_parameters.original_max_position_embeddings"},
            REQUIRED);
    trunk_transformer(&trunk, model, &attention, &(Networks){feed_forward_read(&trunk)});
}

const Family mistral3_family = {
    "mistral3", {"ministral3", "mistral"}, build, {.temperature = 0.15f, .top_p = 1}};
