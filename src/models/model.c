/* The registry of families, and the checks that come before and after any of them. */
#include "models/model.h"

#include <stdlib.h>

#include "base/size.h"
#include "models/loader.h"

extern const Family bert_family, hunyuan_dense_family, llama_family, olmoe_family, qwen2_family, qwen3_family,
    qwen3moe_family, qwen35_family, qwen35moe_family;
static const Family *const families[] = {
    &bert_family,  &hunyuan_dense_family, &llama_family,  &olmoe_family,     &qwen2_family,
    &qwen3_family, &qwen3moe_family,      &qwen35_family, &qwen35moe_family,
};

static bool family_is(const Family *family, bool gguf, Str name) {
    if (gguf) return str_is(name, family->architecture);
    for (size_t i = 0; i < COUNT_OF(family->model_types); i++)
        if (family->model_types[i] && str_is(name, family->model_types[i])) return true;
    return false;
}

static bool find_family(Loader *loader, Error *error) {
    const char *key = loader->gguf ? "general.architecture" : "model_type";
    Str name = json_str(json_get(loader->checkpoint->settings, key));
    /* This one wraps the text model of another family. */
    if (!loader->gguf && str_starts(name, STR("minicpmv4_"))) name = json_str(json_get(loader->config, key));
    if (!name.data) return fail(error, ERROR_BAD_MODEL, "the setting %s is missing", key);
    Buffer known = {0};
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        if (family_is(families[i], loader->gguf, name)) loader->family = families[i];
        buffer_printf(&known, "%s%s", i ? ", " : "",
                      loader->gguf ? families[i]->architecture : families[i]->model_types[0]);
    }
    if (!loader->family) {
        error_set(error, ERROR_UNSUPPORTED, "Weir does not know the architecture \"%.*s\"", STR_ARG(name));
        error_set_remedy(error, "Choose a model of one of these: %s.", buffer_str(&known).data);
    }
    buffer_free(&known);
    return loader->family != NULL;
}

/* Settings that change what every weight means. Ignoring one would give fluent nonsense. */
static bool check_weight_encoding(const Loader *loader, Error *error) {
    const Json *settings = loader->checkpoint->settings,
               *quantised = json_get(settings, "quantization_config");
    if (quantised) {
        error_set(error, ERROR_UNSUPPORTED, "its weights are quantised as \"%.*s\", which Weir cannot read",
                  STR_ARG(json_str(json_get(quantised, "quant_method"))));
        return fail_remedy(error, "Use the model's BF16 checkpoint or one of its GGUF files.");
    }
    if (json_get(settings, "prism.hadamard.version"))
        return fail(error, ERROR_UNSUPPORTED,
                    "its weights are rotated (prism.hadamard), which Weir cannot undo");
    if (loader->checkpoint->tensor_count == 0)
        return fail(error, ERROR_BAD_MODEL,
                    loader->gguf ? "it holds no tensors" : "it holds no safetensors weights");
    return true;
}

static const char *find_hf_prefix(const Checkpoint *checkpoint) {
    if (checkpoint_find(checkpoint, "model.language_model.embed_tokens.weight"))
        return "model.language_model.";
    return checkpoint_find(checkpoint, "embed_tokens.weight") ? "" : "model.";
}

/* Vision towers, draft heads and cached tables stand beside the text model, and are no part of it. */
static bool stands_aside(const Loader *loader, const Tensor *tensor) {
    if (loader->gguf) {
        if (!str_starts(tensor->name, STR("blk."))) return false;
        uint64_t block = strtoull(tensor->name.data + 4, NULL, 10);
        return block >= loader->blocks &&
               block < (uint64_t)json_int(setting(loader, (Key){"block_count"}), 0);
    }
    static const char *const parts[] = {"visual.", "vision_tower.", "model.merger.", "mtp.", "rotary_emb."};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (strstr(tensor->name.data, parts[i])) return true;
    return false;
}

/* A weight that nothing read means that the settings describe another model. */
static void check_all_used(Loader *loader) {
    for (size_t i = 0; i < loader->checkpoint->tensor_count; i++) {
        const Tensor *tensor = &loader->checkpoint->tensors[i];
        if (!loader->used[i] && !stands_aside(loader, tensor))
            builder_fail(&loader->builder, ERROR_BAD_MODEL,
                         "the tensor %.*s has no place in the %s model that its settings describe",
                         STR_ARG(tensor->name), loader->family->architecture);
    }
}

static bool build(Loader *loader, Model *model, Error *error) {
    if (!find_family(loader, error) || !check_weight_encoding(loader, error)) return false;
    if (!(loader->used = mem_alloc(loader->checkpoint->tensor_count, sizeof(bool))))
        return fail_memory(error);
    model->family = loader->family;
    builder_start(&loader->builder, error);
    model->family->build(loader, model);
    check_all_used(loader);
    mem_free(loader->used);
    return builder_finish(&loader->builder, &model->program);
}

static bool load(const Checkpoint *checkpoint, Export *export, bool outline, Model *model, Error *error) {
    const Json *text_config = json_get(checkpoint->settings, "text_config");
    Loader loader = {.checkpoint = checkpoint,
                     .gguf = checkpoint->kind == CHECKPOINT_GGUF,
                     .config = text_config ? text_config : checkpoint->settings,
                     .hf_prefix = find_hf_prefix(checkpoint),
                     .hf_layers = "layers",
                     .outline = outline,
                     .export = export};
    *model = (Model){0};
    return build(&loader, model, error) || fail_context(error, "%s", checkpoint->path);
}

bool model_build(const Checkpoint *checkpoint, Export *export, Model *model, Error *error) {
    return load(checkpoint, export, false, model, error);
}

bool model_outline(const Checkpoint *checkpoint, Model *model, Error *error) {
    return load(checkpoint, NULL, true, model, error);
}

void model_free(Model *model) {
    program_free(&model->program);
}
