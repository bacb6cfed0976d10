/* weir_describe */
#include "base/size.h"
#include "engine/placement/answer.h"
#include "engine/placement/choice.h"
#include "engine/store.h"
#include "models/model.h"

static const Json *model_setting(const Checkpoint *checkpoint, Str architecture, const char *key) {
    Buffer name = {0};
    buffer_printf(&name, "%.*s.%s", STR_ARG(architecture), key);
    const Json *value = json_get(checkpoint->settings, buffer_str(&name).data);
    buffer_free(&name);
    return value;
}

/* In the hub's own words. NULL if the settings do not tell. */
static const char *task_of(const Checkpoint *checkpoint, Str architecture) {
    static const char *const by_class[][2] = {
        {"ForCausalLM", "text-generation"},
        {"LMHeadModel", "text-generation"},
        {"ForMaskedLM", "fill-mask"},
        {"ForSequenceClassification", "text-classification"},
        {"ForTokenClassification", "token-classification"},
        {"ForImageClassification", "image-classification"},
        {"Model", "feature-extraction"},
    };
    const Json *settings = checkpoint->settings;
    if (checkpoint->kind == CHECKPOINT_GGUF) {
        if (json_int(model_setting(checkpoint, architecture, "pooling_type"), 0) > 0)
            return "feature-extraction";
        if (str_is(architecture, "clip")) return "image-feature-extraction";
        return json_get(settings, "tokenizer.ggml.tokens") ? "text-generation" : NULL;
    }
    Str class = json_str(json_at(json_get(settings, "architectures"), 0));
    if (str_ends(class, STR("ForConditionalGeneration"))) {
        if (json_get(settings, "vision_config")) return "image-text-to-text";
        return json_get(settings, "num_mel_bins") ? "automatic-speech-recognition" : "text-generation";
    }
    for (size_t i = 0; i < COUNT_OF(by_class); i++)
        if (str_ends(class, str_from(by_class[i][0]))) return by_class[i][1];
    return NULL;
}

static const char *type_of(const Tensor *tensor) {
    return tensor->unsupported ? tensor->unsupported : format_traits(tensor->format)->name;
}

static uint64_t weights_in(const Tensor *tensor) {
    uint64_t weights = 1;
    for (int axis = 0; axis < TENSOR_MAX_RANK; axis++) weights *= tensor->dims[axis];
    return weights;
}

static void report_tensors(Buffer *out, const Checkpoint *checkpoint) {
    enum { MOST_TYPES = 64 };
    struct {
        const Tensor *first;
        uint64_t tensors, weights, bytes;
    } types[MOST_TYPES] = {0};
    uint64_t parameters = 0;
    for (size_t i = 0; i < checkpoint->tensor_count; i++) {
        const Tensor *tensor = &checkpoint->tensors[i];
        size_t at = 0;
        while (at < MOST_TYPES && types[at].first && strcmp(type_of(types[at].first), type_of(tensor)) != 0)
            at++;
        parameters += weights_in(tensor);
        if (at == MOST_TYPES) continue;
        types[at].first = tensor;
        types[at].tensors++;
        types[at].weights += weights_in(tensor);
        types[at].bytes += tensor->bytes;
    }
    report_count(out, "parameters", parameters);
    report_open(out, "types", '[');
    for (size_t at = 0; at < MOST_TYPES && types[at].first; at++) {
        report_open(out, NULL, '{');
        report_text(out, "type", str_from(type_of(types[at].first)));
        report_count(out, "tensors", types[at].tensors);
        report_count(out, "parameters", types[at].weights);
        report_known(out, "bytes", (double)types[at].bytes);
        report_close(out, '}');
    }
    report_close(out, ']');
}

static void report_shape(Buffer *out, const Model *model) {
    const Program *program = &model->program;
    ProgramSizes sizes = program_sizes(program);
    report_count(out, "layers", model->layers);
    report_count(out, "width", model->width);
    report_count(out, "vocabulary", model->vocabulary);
    report_count(out, "trained_context", model->context);
    report_count(out, "experts", program->bank_count ? program->banks->count : 0);
    report_count(out, "expert_bytes", sizes.expert_bytes);
    report_count(out, "weight_bytes_per_token", sizes.dense_bytes + sizes.routed_bytes);
}

static uint64_t checkpoint_bytes(const Checkpoint *checkpoint) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < checkpoint->file_count; i++) bytes += checkpoint->files[i]->size;
    return bytes;
}

static void report_model(Buffer *out, const Checkpoint *checkpoint) {
    bool gguf = checkpoint->kind == CHECKPOINT_GGUF;
    Str architecture = json_str(json_get(checkpoint->settings, gguf ? "general.architecture" : "model_type"));
    report_text(out, "path", str_from(checkpoint->path));
    report_text(out, "format", gguf ? STR("gguf") : checkpoint->is_onnx ? STR("onnx") : STR("safetensors"));
    report_text(out, "architecture", architecture);
    report_text(out, "task", str_from(task_of(checkpoint, architecture)));
    report_count(out, "bytes", checkpoint_bytes(checkpoint));
    report_tensors(out, checkpoint);
    Model model;
    Error why;
    bool supported = model_build(checkpoint, (Reading){.outline = true}, &model, &why);
    report_flag(out, "supported", supported);
    if (supported)
        report_shape(out, &model);
    else
        report_text(out, "reason", str_from(why.message));
    model_free(&model);
}

static void report_file(Buffer *out, const char *path, uint64_t bytes, bool stored) {
    report_open(out, NULL, '{');
    report_text(out, "path", str_from(path));
    report_count(out, "bytes", bytes);
    report_flag(out, "stored", stored);
    report_close(out, '}');
}

static void report_formats(Buffer *out, const HubView *view, const Checkpoint *checkpoint) {
    static const char *const formats[][2] = {
        {"gguf", ".gguf"}, {"safetensors", ".safetensors"}, {"onnx", ".onnx"}, {"pytorch", ".bin"}};
    report_open(out, "formats", '[');
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        bool found = checkpoint && i == (checkpoint->kind == CHECKPOINT_GGUF ? 0
                                         : checkpoint->is_onnx               ? 2
                                                                             : 1);
        for (size_t j = 0; view && j < view->file_count; j++)
            found |= str_ends(str_from(view->files[j].path), str_from(formats[i][1]));
        if (found) report_text(out, NULL, str_from(formats[i][0]));
    }
    report_close(out, ']');
}

static void report_repository(Buffer *out, const HubView *view) {
    report_text(out, "repository", str_from(view->repo));
    report_text(out, "commit", str_from(view->commit));
    report_flag(out, "from_cache", !view->fresh);
    report_open(out, "models", '[');
    for (const HubOffer *offer = view->offers; offer < view->offers + view->offer_count; offer++) {
        report_open(out, NULL, '{');
        report_text(out, "file", str_from(offer->file));
        report_text(out, "quant", str_from(offer->quant));
        report_known(out, "bytes", offer->is_folder && !offer->stored ? 0 : (double)offer->bytes);
        report_flag(out, "stored", offer->stored);
        report_close(out, '}');
    }
    report_close(out, ']');
}

static void report_sight(Buffer *out, const Sight *sight) {
    const HubView *view = sight->view;
    const Checkpoint *checkpoint = sight->checkpoint;
    report_open(out, NULL, '{');
    if (checkpoint) {
        report_model(out, checkpoint);
    } else {
        report_flag(out, "supported", false);
        report_text(out, "reason", str_from(view->none.message));
    }
    report_flag(out, "stored", sight->stored);
    report_formats(out, view, checkpoint);
    if (view) report_repository(out, view);
    report_open(out, "files", '[');
    for (size_t i = 0; view && i < view->file_count; i++)
        report_file(out, view->files[i].path, view->files[i].bytes, view->files[i].stored);
    for (size_t i = 0; !view && checkpoint && i < checkpoint->file_count; i++)
        report_file(out, checkpoint->files[i]->name, checkpoint->files[i]->size, true);
    report_close(out, ']');
}

/* A stored model is described with its repository too, and a repository even if it holds no model. */
static bool look(const char *name, const weir_model_options *o, Sight *sight, Error *error) {
    HubConfig config;
    if (!sight_open(name, o, sight, error)) return false;
    if (!sight->stored)
        return (!sight->view->granted && !sight->view->named) || sight_take_first(sight, error);
    if (store_means_hub(name, o->store) && store_config(o->store, &config, error))
        sight->view = hub_view_open(&config, name, o->file, error);
    return true;
}

weir_status weir_describe(const char *name, const weir_model_options *options, char **json) {
    Error error;
    weir_model_options o;
    Sight sight = {0};
    Buffer out = {0};
    bool ok = api_take_options(&o, sizeof o, options, &error) && look(name, &o, &sight, &error);
    if (ok) report_sight(&out, &sight);
    sight_close(&sight);
    return give_answer(ok, &out, json, &error);
}
