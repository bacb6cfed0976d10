#include "models/blocks/pooling.h"

#include "base/size.h"

#define POOLING_FOLDER "1_Pooling"

static const struct {
    Pooling pooling;
    int64_t gguf;
    const char *name, *old_flag;
} modes[] = {
    {POOLING_MEAN, 1, "mean", "pooling_mode_mean_tokens"},
    {POOLING_FIRST, 2, "cls", "pooling_mode_cls_token"},
    {POOLING_LAST, 3, "lasttoken", "pooling_mode_lasttoken"},
};

/* GGUF does not say whether vectors are normalised, and every program that reads it does so. */
static bool read_gguf(const Loader *loader, Model *model, Error *error) {
    int64_t type = json_int(setting(loader, (Key){"pooling_type"}), 0);
    model->unit_length = true;
    for (size_t i = 0; i < COUNT_OF(modes); i++)
        if (modes[i].gguf == type) return model->pooling = modes[i].pooling, true;
    return type == 0 || fail(error, ERROR_UNSUPPORTED, "Weir does not support its pooling_type");
}

static bool read_mode(const Json *config, Model *model, Error *error) {
    if (!json_is(config, JSON_OBJECT))
        return fail(error, ERROR_BAD_MODEL, POOLING_FOLDER "/config.json is missing or not an object");
    const Json *mode = json_get(config, "pooling_mode");
    size_t chosen = json_is(mode, JSON_ARRAY) ? json_length(mode) : mode != NULL;
    Str name = json_str(json_is(mode, JSON_ARRAY) ? json_at(mode, 0) : mode);
    for (size_t i = 0; !mode && i < config->count; i++) {
        const JsonMember *member = &config->members[i];
        if (str_starts(member->key, STR("pooling_mode_")) && json_bool(&member->value, false))
            name = member->key, chosen++;
    }
    if (chosen > 1) return fail(error, ERROR_UNSUPPORTED, "Weir does not join several kinds of pooling");
    for (size_t i = 0; i < COUNT_OF(modes); i++)
        if (str_is(name, modes[i].name) || str_is(name, modes[i].old_flag))
            return model->pooling = modes[i].pooling, true;
    return !chosen || fail(error, ERROR_UNSUPPORTED, "Weir does not support \"%.*s\" pooling", STR_ARG(name));
}

static bool read_modules(const Checkpoint *folder, Arena *arena, Model *model, Error *error) {
    const Json *modules, *config;
    if (!checkpoint_side_json(folder, "modules.json", arena, &modules, error)) return false;
    if (modules && !json_is(modules, JSON_ARRAY))
        return fail(error, ERROR_BAD_MODEL, "modules.json is not a list");
    for (size_t i = 0; i < json_length(modules); i++) {
        Str type = json_str(json_get(json_at(modules, i), "type"));
        Str path = json_str(json_get(json_at(modules, i), "path"));
        if (str_ends(type, STR(".Normalize"))) {
            model->unit_length = true;
        } else if (str_ends(type, STR(".Pooling")) && str_is(path, POOLING_FOLDER)) {
            if (!checkpoint_side_json(folder, POOLING_FOLDER "/config.json", arena, &config, error) ||
                !read_mode(config, model, error))
                return false;
        } else if (i > 0 || !str_ends(type, STR(".Transformer"))) {
            return fail(error, ERROR_UNSUPPORTED, "Weir does not support the module %.*s in \"%.*s\"",
                        STR_ARG(type), STR_ARG(path));
        }
    }
    return true;
}

/* Older folders give the length in the first file, and newer ones in the second. */
static bool read_length(const Checkpoint *folder, Arena *arena, Model *model, Error *error) {
    const Json *tuned, *tokenizer;
    if (!checkpoint_side_json(folder, "sentence_bert_config.json", arena, &tuned, error) ||
        !checkpoint_side_json(folder, "tokenizer_config.json", arena, &tokenizer, error))
        return false;
    if (json_bool(json_get(tuned, "do_lower_case"), false))
        return fail(error, ERROR_UNSUPPORTED,
                    "Weir does not support do_lower_case in sentence_bert_config.json");
    int64_t length =
        json_int(json_get(tuned, "max_seq_length"), json_int(json_get(tokenizer, "model_max_length"), 0));
    if (length > 0 && length < model->context) model->context = (uint32_t)length;
    return true;
}

void pooling_read(Loader *loader, Model *model) {
    Builder *b = &loader->builder;
    Arena arena = {0};
    model->pooling = POOLING_MEAN; /* as sentence-transformers does for a bare encoder */
    if (b->failed) return;
    b->failed = loader->gguf ? !read_gguf(loader, model, b->error)
                             : !read_modules(loader->checkpoint, &arena, model, b->error) ||
                                   !read_length(loader->checkpoint, &arena, model, b->error);
    arena_free(&arena);
}
