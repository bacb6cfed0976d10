#include "engine/recipe.h"

#include <strings.h>

#include "base/size.h"

static const Recipe recipes[] = {
    {"F32", 0, FORMAT_F32, FORMAT_F32, FORMAT_F32},
    {"F16", 1, FORMAT_F16, FORMAT_F16, FORMAT_F16},
    {"BF16", 32, FORMAT_BF16, FORMAT_BF16, FORMAT_BF16},
    {"Q8_0", 7, FORMAT_Q8_0, FORMAT_Q8_0, FORMAT_Q8_0},
    {"Q6_K", 18, FORMAT_Q6_K, FORMAT_Q6_K, FORMAT_Q6_K},
    {"Q5_K_M", 17, FORMAT_Q5_K, FORMAT_Q6_K, FORMAT_Q6_K},
    {"Q4_K_M", 15, FORMAT_Q4_K, FORMAT_Q6_K, FORMAT_Q6_K},
    {"Q4_0", 2, FORMAT_Q4_0, FORMAT_Q4_0, FORMAT_Q6_K},
};

const Recipe *recipe_find(const char *name, Error *error) {
    for (size_t i = 0; name && i < COUNT_OF(recipes); i++)
        if (strcasecmp(name, recipes[i].name) == 0) return &recipes[i];
    Buffer names = {0};
    for (size_t i = 0; i < COUNT_OF(recipes); i++)
        buffer_printf(&names, "%s%s", i ? ", " : "", recipes[i].name);
    error_set(error, ERROR_INVALID_ARGUMENT, "Weir cannot write the quant \"%s\"", name ? name : "");
    error_set_remedy(error, "Choose one of: %s.", buffer_str(&names).data);
    buffer_free(&names);
    return NULL;
}

Format recipe_format(const Recipe *recipe, const ExportTensor *tensor, uint32_t layers, bool tied) {
    /* As in published _M files: the first and last eighth of the layers, and every third between. */
    uint32_t edge = layers / 8, layer = tensor->layer;
    bool promoted = layer < edge || layer >= layers - edge || (layer - edge) % 3 == 2;
    switch (tensor->role) {
    case ROLE_EXACT: return FORMAT_F32;
    case ROLE_HEAD: return recipe->head;
    case ROLE_EMBEDDING: return tied ? recipe->head : recipe->usual;
    case ROLE_SENSITIVE: return promoted ? recipe->sensitive : recipe->usual;
    default: return recipe->usual;
    }
}

Format format_fitting(Format format, uint64_t inputs) {
    if (inputs % format_traits(format)->block_weights == 0) return format;
    return inputs % format_traits(FORMAT_Q8_0)->block_weights == 0 ? FORMAT_Q8_0 : FORMAT_F16;
}
