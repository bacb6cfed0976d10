/* What a quantised checkpoint says beside its weights. Ignoring any of it would give fluent nonsense. */
#include <math.h>
#include <stdio.h>

#include "base/size.h"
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

static void read_scales(Loader *loader, const Tensor *tensor, bool inverse, Matrix *matrices,
                        uint32_t count) {
    Builder *b = &loader->builder;
    loader->used[tensor - loader->checkpoint->tensors] = true;
    if (tensor->unsupported || tensor->format != FORMAT_F32 ||
        tensor->bytes != (uint64_t)count * sizeof(float))
        builder_fail(b, ERROR_BAD_MODEL, "the tensor %s is not %u F32 values", tensor->name.data, count);
    for (uint32_t i = 0; i < count && !b->failed; i++) {
        float scale = 1;
        b->failed = !loader->outline && !file_read(tensor->file, tensor->offset + i * sizeof scale, &scale,
                                                   sizeof scale, b->error);
        matrices[i].scale = inverse ? 1 / scale : scale;
        if (!isnormal(matrices[i].scale))
            builder_fail(b, ERROR_BAD_MODEL, "the tensor %s holds no usable scale", tensor->name.data);
    }
}

void encoding_load_scales(Loader *loader, Matrix *matrices, uint32_t count) {
    static const struct {
        const char *end;
        bool inverse;
    } names[] = {{".scale"}, {".weight_scale_2"}, {".weight_global_scale", true}};
    if (loader->builder.failed || matrices->format != FORMAT_NVFP4) return;
    Str stem = str_from(matrices->name);
    if (str_ends(stem, STR(".weight"))) stem.size -= strlen(".weight");
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        Name name;
        snprintf(name.text, sizeof name.text, "%.*s%s", STR_ARG(stem), names[i].end);
        const Tensor *tensor = checkpoint_find(loader->checkpoint, name.text);
        if (!tensor) continue;
        /* Gemma 4 has put these into its routing by now. */
        bool routed =
            str_ends(stem, STR("ffn_down_exps")) && loader->used[tensor - loader->checkpoint->tensors];
        if (!routed) read_scales(loader, tensor, names[i].inverse, matrices, count);
        return;
    }
    if (!loader->gguf)
        builder_fail(&loader->builder, ERROR_BAD_MODEL, "the second scale of %s is missing", matrices->name);
}
