/* Llama 2 and 3, and the many models of that shape, such as SmolLM2. */
#include "models/blocks/blocks.h"

static void build(Loader *loader, Model *model) {
    setting_must_be_off(loader, (Key){"expert_count"}); /* Mixtral's files share the architecture's name */
    plain_transformer(loader, model, (AttentionStyle){.rope = {.pairing = PAIRING_ADJACENT_IN_GGUF}}, NULL);
}

const Family llama_family = {"llama", {"llama"}, build, {.temperature = 0.6f, .top_p = 0.9f, .top_k = 50}};
