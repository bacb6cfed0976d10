/* The registry of families, and the checks that come before and after any of them. */
#include "models/model.h"

#include <stdlib.h>

#include "base/size.h"
#include "checkpoint/views.h"
#include "models/draft/parts.h"
#include "models/families.h"
#include "program/window.h"

#define LIST_FAMILY(name) &name##_family,
static const Family *const families[] = {FAMILIES(LIST_FAMILY)};

static bool family_is(const Family *family, bool gguf, Str name) {
    if (gguf) return str_is(name, family->architecture);
    for (size_t i = 0; i < COUNT_OF(family->model_types); i++)
        if (family->model_types[i] && str_is(name, family->model_types[i])) return true;
    return false;
}

static const Family *family_called(bool gguf, Str name) {
    for (size_t i = 0; i < COUNT_OF(families); i++)
        if (family_is(families[i], gguf, name)) return families[i];
    return NULL;
}

/* A folder with several models has the text model's own type in its text_config. */
static bool find_family(Loader *loader, Error *error) {
    const char *key = loader->gguf ? "general.architecture" : "model_type";
    Str name = json_str(json_get(loader->checkpoint->settings, key));
    if (!name.data) return fail(error, ERROR_BAD_MODEL, "the setting %s is missing", key);
    loader->family = family_called(loader->gguf, name);
    if (!loader->family)
        loader->family = family_called(loader->gguf, json_str(json_get(loader->config, key)));
    if (loader->family) return true;
    error_set(error, ERROR_UNSUPPORTED, "Weir does not know the architecture \"%.*s\"", STR_ARG(name));
    return fail_remedy(
        error, "Choose a model of a family that docs/models.md lists, such as Qwen3.5, Gemma 4 or gpt-oss.");
}

const char *find_hf_prefix(const Checkpoint *checkpoint) {
    static const char *const prefixes[] = {"model.language_model.", "language_model.model.",
                                           "language_model.backbone.", "backbone.", "model.decoder."};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        for (size_t j = 0; j < checkpoint->tensor_count; j++)
            if (str_starts(checkpoint->tensors[j].name, str_from(prefixes[i]))) return prefixes[i];
    return checkpoint_find(checkpoint, "embed_tokens.weight") || checkpoint_find(checkpoint, "embed.weight")
               ? ""
               : "model.";
}

/* A draft head may be numbered among the layers, after the last. */
static bool is_draft_layer(const Loader *loader, Str name) {
    Str start = loader->gguf ? STR("blk.") : STR("model.layers.");
    if (!str_starts(name, start)) return false;
    int64_t count = json_int(setting(loader, (Key){"nextn_predict_layers", "num_nextn_predict_layers"}), 0);
    uint64_t layer = strtoull(name.data + start.size, NULL, 10);
    return count > 0 && layer >= loader->blocks && layer - loader->blocks < (uint64_t)count;
}

/* Other towers, draft heads and cached tables stand beside the text model, and are no part of it. */
static bool stands_aside(const Loader *loader, const Tensor *tensor) {
    static const char *const parts[] = {"visual.",       "vision", "audio",      "multi_modal_projector.",
                                        "model.merger.", "mtp.",   "model.mtp_", "rotary_emb.",
                                        "mlp1.",         "sound_", "aligner.",   "image_"};
    for (size_t i = 0; !loader->gguf && i < COUNT_OF(parts); i++)
        if (strstr(tensor->name.data, parts[i])) return true;
    return is_draft_layer(loader, tensor->name) || encoding_is_needless(tensor->name);
}

/* A weight that nothing read means that the settings describe another model. */
static void check_all_used(Loader *loader) {
    for (size_t i = 0; i < loader->checkpoint->tensor_count; i++) {
        const Tensor *tensor = &loader->checkpoint->tensors[i];
        if (!loader->used[i] && !stands_aside(loader, tensor))
            builder_fail(&loader->builder, layout_fault(loader),
                         "the tensor %.*s has no place in the %s model that its settings describe",
                         STR_ARG(tensor->name), loader->family->architecture);
    }
}

static void lengthen_context(Loader *loader, Model *model) {
    if (!(loader->yarn_factor > 1)) return;
    if (!loader->lengthened)
        builder_fail(&loader->builder, ERROR_UNSUPPORTED,
                     "--rope-yarn-factor needs a model whose full attention has RoPE");
    model->context = (uint32_t)((double)model->context * loader->yarn_factor);
}

/* A family that can have an MTP block has built it. */
static void add_drafter(Loader *loader, Model *model) {
    if (!loader->drafter || model->drafter.kind || loader->builder.failed) return;
    DrafterKind kind = drafter_kind(loader->drafter);
    if (drafter_is_chained(kind) || model->pooling || model->diffusion.kind)
        builder_fail(&loader->builder, ERROR_UNSUPPORTED, "Weir cannot draft for a %s model with %s",
                     loader->family->architecture, drafter_name(kind));
    else
        dflash_build(loader, model);
}

static bool build(Loader *loader, Model *model, Error *error) {
    if (!find_family(loader, error) || !encoding_check(loader->checkpoint, error)) return false;
    if (loader->checkpoint->tensor_count == 0)
        return fail(error, ERROR_BAD_MODEL,
                    loader->gguf ? "it holds no tensors" : "it holds no safetensors weights");
    if (!(loader->used = mem_alloc(loader->checkpoint->tensor_count, sizeof(bool))))
        return fail_memory(error);
    loader->spellings = loader->family->spellings;
    builder_start(&loader->builder, error);
    rotations_read(loader);
    loader->family->build(loader, model);
    model->family = loader->family; /* which a folder's settings may have narrowed */
    add_drafter(loader, model);
    lengthen_context(loader, model);
    if (loader->ngram_volume && !program_sizes(&loader->builder.program).ngram_bytes)
        builder_fail(&loader->builder, ERROR_INVALID_ARGUMENT,
                     "it has no n-gram table, so --ngram-volume cannot apply");
    check_all_used(loader);
    rotations_check(loader, is_draft_layer);
    mem_free(loader->used);
    return builder_finish(&loader->builder, &model->program);
}

bool model_build(const Checkpoint *checkpoint, Reading reading, Model *model, Error *error) {
    const Json *text_config = json_get(checkpoint->settings, "text_config");
    if (!text_config) text_config = json_get(checkpoint->settings, "llm_config");
    Loader loader = {.checkpoint = checkpoint,
                     .gguf = checkpoint->kind == CHECKPOINT_GGUF,
                     .config = text_config ? text_config : checkpoint->settings,
                     .hf_prefix = find_hf_prefix(checkpoint),
                     .hf_layers = "layers",
                     .outline = reading.outline,
                     .export = reading.export,
                     .yarn_factor = reading.yarn_factor,
                     .drafter = reading.drafter,
                     .short_head = reading.short_head,
                     .mmproj = reading.mmproj,
                     .fold_tokens = reading.fold_tokens};
    *model = (Model){.streams = 1};
    if (reading.ngram_volume &&
        !(loader.ngram_volume = model->ngram_volume = checkpoint_open(reading.ngram_volume, error)))
        return false;
    if (!build(&loader, model, error)) {
        model_free(model);
        if (checkpoint->is_onnx && loader.family && error->code == ERROR_UNSUPPORTED)
            error_set_remedy(error, ONNX_REMEDY);
        return fail_context(error, "%s", checkpoint->path);
    }
    for (uint32_t i = 0; i < model->program.state_count; i++) {
        if (reading.key_format && model->program.states[i].ratio) {
            model_free(model);
            error_set(error, ERROR_UNSUPPORTED, "sparse attention keeps its keys and values in 16 bits");
            return fail_remedy(error, "Leave out --kv-dtype.");
        }
        model->program.states[i].key_format = reading.key_format;
        model->program.states[i].value_format = reading.value_format;
    }
    /* A canvas would overwrite the part of a ring that its next step needs. */
    if (!model->diffusion.kind)
        program_use_rings(&model->program,
                          reading.context ? MIN(reading.context, model->context) : model->context);
    return true;
}

bool model_hold_ngrams(Model *model, Error *error) {
    Program *p = &model->program;
    for (Op *op = p->ops; op < p->ops + p->op_count; op++)
        if (op->kind == OP_NGRAMS && !view_in_memory(&p->arena, &op->ngrams.table, error)) return false;
    return true;
}

void model_free(Model *model) {
    program_free(&model->program);
    checkpoint_close(model->ngram_volume);
    model->ngram_volume = NULL;
}
