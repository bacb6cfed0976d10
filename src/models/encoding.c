/* What a quantised checkpoint says beside its weights. Ignoring any of it would give fluent nonsense. */
#include "base/size.h"
#include "checkpoint/second_scale.h"
#include "models/loader.h"

bool encoding_check(const Checkpoint *checkpoint, Error *error) {
    static const char *const methods[] = {"fp8", "mxfp4", "modelopt", "compressed-tensors"};
    static const char *const packings[] = {"float-quantized", "naive-quantized", "nvfp4-pack-quantized",
                                           "mxfp4-pack-quantized", "mixed-precision"};
    const Json *config = json_get(checkpoint->settings, "quantization_config"),
               *transforms = json_get(config, "transform_config");
    Str method = json_str(json_get(config, "quant_method")), packing = json_str(json_get(config, "format"));
    bool known_method = !config, known_packing = !packing.data;
    for (size_t i = 0; i < COUNT_OF(methods); i++) known_method |= str_is(method, methods[i]);
    for (size_t i = 0; i < COUNT_OF(packings); i++) known_packing |= str_is(packing, packings[i]);
    Str unknown = !known_method ? method : !known_packing ? packing : STR("transform_config");
    if (known_method && known_packing && !(transforms && transforms->count)) return true;
    error_set(error, ERROR_UNSUPPORTED, "its weights are quantised with \"%.*s\", which Weir cannot read",
              STR_ARG(unknown));
    return fail_remedy(error, "Use the model's BF16, FP8 or NVFP4 checkpoint, or one of its GGUF files.");
}

/* Weir rounds activations and keys its own way, or not at all. */
bool encoding_is_needless(Str name) {
    static const char *const ends[] = {".input_scale", ".input_global_scale", "activation_scale", ".k_scale",
                                       ".v_scale"};
    for (size_t i = 0; i < COUNT_OF(ends); i++)
        if (str_ends(name, str_from(ends[i]))) return true;
    return false;
}

void encoding_load_scales(Loader *loader, Matrix *matrices, uint32_t count) {
    Builder *b = &loader->builder;
    if (b->failed) return;
    SecondScale scale = second_scale_find(loader->checkpoint, matrices);
    if (scale.missing) builder_fail(b, ERROR_BAD_MODEL, "the second scale of %s is missing", matrices->name);
    if (!scale.tensor) return;
    bool *used = &loader->used[scale.tensor - loader->checkpoint->tensors];
    if (*used && str_ends(scale.tensor->name, STR("ffn_down_exps.scale")))
        return; /* Gemma 4 has put it into its routing */
    *used = true;
    for (uint32_t i = 0; loader->outline && i < count; i++) matrices[i].scale = 1;
    if (!loader->outline) b->failed = !second_scale_read(scale, matrices, count, b->error);
}
