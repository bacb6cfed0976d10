/* A tokenizer from a Hugging Face folder: the model from whichever files hold it, and then what the
 * configuration files add. Where tokenizer.json exists it decides, whatever class the configuration names. */
#include "base/size.h"
#include "text/tokenizer/fields.h"
#include "text/tokenizer/parts.h"
#include "text/tokenizer/presets.h"

typedef struct Loader {
    Tokenizer *tokenizer;
    const Checkpoint *folder;
    const Log *log;
    Arena arena;
    const Json *config, *special_map; /* tokenizer_config.json and special_tokens_map.json, or NULL */
} Loader;

static bool read_object(Loader *loader, const char *name, const Json **json, Error *error) {
    if (!checkpoint_side_json(loader->folder, name, &loader->arena, json, error)) return false;
    return !*json || json_is(*json, JSON_OBJECT) || fail(error, ERROR_BAD_MODEL, "%s is not an object", name);
}

/* With vocab.json and merges.txt, the pipeline is implied by the tokenizer's class or the model's type. */
static bool add_implied_pipeline(Loader *loader, Error *error) {
    static const struct {
        const char *prefix, *preset;
    } families[] = {{"Qwen3_5Tokenizer", "qwen35"},
                    {"qwen3_5", "qwen35"},
                    {"qwen4_exp", "qwen35"},
                    {"Qwen2Tokenizer", "qwen2"},
                    {"qwen", "qwen2"},
                    {"GPT2Tokenizer", "gpt-2"},
                    {"gpt2", "gpt-2"}};
    if (json_bool(json_get(loader->config, "add_prefix_space"), false))
        return component_refuse("vocab.json option", STR("add_prefix_space"), error);
    Str name = json_str(json_get(loader->config, "tokenizer_class"));
    if (!name.data) name = json_str(json_get(loader->folder->settings, "model_type"));
    for (size_t i = 0; i < COUNT_OF(families); i++)
        if (str_find(name, str_from(families[i].prefix), 0) == 0)
            return preset_build(preset_find(str_from(families[i].preset)), &loader->tokenizer->pipeline,
                                error);
    return component_refuse("tokenizer class", name, error);
}

static bool read_merge_lines(Tokenizer *tokenizer, Str text, Error *error) {
    size_t line_count = 1;
    for (size_t i = 0; i < text.size; i++) line_count += text.data[i] == '\n';
    bool ok = bpe_reserve_merges(&tokenizer->bpe, line_count, error);
    for (size_t begin = 0, end; ok && begin < text.size; begin = end + 1) {
        end = str_find(text, STR("\n"), begin);
        end = MIN(end, text.size);
        Str line = str_trim(str_slice(text, begin, end));
        if (line.size > 0 && str_find(line, STR("#version"), 0) != 0)
            ok = bpe_add_merge(&tokenizer->bpe, &tokenizer->vocabulary, line, error);
    }
    return ok;
}

static bool read_model(Loader *loader, Error *error) {
    Tokenizer *tokenizer = loader->tokenizer;
    const Json *json;
    Str text;
    if (!read_object(loader, "tokenizer.json", &json, error)) return false;
    if (json) return load_tokenizer_json(tokenizer, json, error) || fail_context(error, "tokenizer.json");

    if (!checkpoint_side_text(loader->folder, "tokenizer.model", &loader->arena, &text, error)) return false;
    if (text.data)
        return load_sentencepiece(tokenizer, text, loader->config, error) ||
               fail_context(error, "tokenizer.model");

    if (!read_object(loader, "vocab.json", &json, error) ||
        !checkpoint_side_text(loader->folder, "merges.txt", &loader->arena, &text, error))
        return false;
    if (!json || !text.data)
        return fail(error, ERROR_NOT_FOUND,
                    "there is no tokenizer.json, tokenizer.model, or vocab.json with merges.txt");
    return (load_vocabulary(tokenizer, json, error) || fail_context(error, "vocab.json")) &&
           (read_merge_lines(tokenizer, text, error) || fail_context(error, "merges.txt")) &&
           add_implied_pipeline(loader, error);
}

/* What the model's own file says of a token or an id stands. */
static bool add_listed_token(Loader *loader, int64_t id, const Json *entry, Error *error) {
    const Vocabulary *vocabulary = &loader->tokenizer->vocabulary;
    Str text;
    if (!field_string(entry, "content", &text, error)) return false;
    if (tokenizer_find(loader->tokenizer, text) != NO_TOKEN) return true;
    if (vocabulary_find(vocabulary, text) == NO_TOKEN && vocabulary_has(vocabulary, id) &&
        vocabulary->tokens[id].kind != TOKEN_UNUSED) {
        log_line(loader->log, LOG_WARNING, "ignoring the added token \"%.*s\", since another has its id",
                 STR_ARG(text));
        return true;
    }
    return load_added_token(loader->tokenizer, id, entry, error);
}

static int64_t parse_id(Str digits) {
    int64_t id = digits.size > 0 ? 0 : NO_TOKEN;
    for (size_t i = 0; i < digits.size; i++) {
        if (digits.data[i] < '0' || digits.data[i] > '9' || id > VOCABULARY_LIMIT) return NO_TOKEN;
        id = 10 * id + (digits.data[i] - '0');
    }
    return id;
}

static bool read_added_tokens(Loader *loader, Error *error) {
    const Json *by_id, *by_text = NULL;
    if (!field_container(loader->config, "added_tokens_decoder", JSON_OBJECT, &by_id, error) ||
        (!by_id && !read_object(loader, "added_tokens.json", &by_text, error)))
        return false;
    for (size_t i = 0; by_id && i < by_id->count; i++) {
        const JsonMember *member = &by_id->members[i];
        if (!add_listed_token(loader, parse_id(member->key), &member->value, error))
            return fail_context(error, "tokenizer_config.json");
    }
    for (size_t i = 0; by_text && i < by_text->count; i++) {
        const JsonMember *member = &by_text->members[i];
        JsonMember content = {STR("content"),
                              {JSON_STRING, (uint32_t)member->key.size, .text = member->key.data}};
        if (!add_listed_token(loader, json_int(&member->value, -1),
                              &(Json){JSON_OBJECT, 1, .members = &content}, error))
            return fail_context(error, "added_tokens.json");
    }
    return true;
}

static const Json *named(const Loader *loader, const char *key) {
    const Json *value = json_get(loader->config, key);
    return value ? value : json_get(loader->special_map, key);
}

/* Naming a token, by its text or by an object with "content", makes it a control token. */
static int32_t make_control(Vocabulary *vocabulary, const Json *name) {
    int32_t id =
        vocabulary_find(vocabulary, json_str(json_is(name, JSON_OBJECT) ? json_get(name, "content") : name));
    if (id != NO_TOKEN && !token_is_control(&vocabulary->tokens[id]))
        vocabulary->tokens[id].kind = TOKEN_CONTROL;
    return id;
}

static void read_named_tokens(Loader *loader) {
    Vocabulary *vocabulary = &loader->tokenizer->vocabulary;
    TokenizerInfo *info = &loader->tokenizer->info;
    int32_t bos = make_control(vocabulary, named(loader, "bos_token"));
    int32_t unk = make_control(vocabulary, named(loader, "unk_token"));
    if (info->bos == NO_TOKEN) info->bos = bos; /* otherwise it is the one that the post-processor adds */
    if (unk != NO_TOKEN) info->unk = unk;
    info->eos = make_control(vocabulary, named(loader, "eos_token"));
    info->pad = make_control(vocabulary, named(loader, "pad_token"));

    const Json *lists[] = {named(loader, "additional_special_tokens"), named(loader, "extra_special_tokens")};
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        const Json *list = lists[i];
        if (!json_is(list, JSON_ARRAY) && !json_is(list, JSON_OBJECT)) continue;
        for (size_t j = 0; j < list->count; j++)
            make_control(vocabulary, list->type == JSON_ARRAY ? &list->items[j] : &list->members[j].value);
    }
}

/* Configurations often keep their class's default id, which a small vocabulary lacks; that does no harm. */
static bool read_end_ids(Loader *loader, const Json *settings, Error *error) {
    Tokenizer *tokenizer = loader->tokenizer;
    const Json *value = json_get(settings, "eos_token_id");
    bool is_list = json_is(value, JSON_ARRAY);
    for (size_t i = 0; value && i < (is_list ? value->count : 1); i++) {
        const Json *id = is_list ? &value->items[i] : value;
        if (id->type != JSON_INT) return fail(error, ERROR_BAD_MODEL, "eos_token_id is not a token id");
        if (!vocabulary_has(&tokenizer->vocabulary, id->integer)) {
            log_line(loader->log, LOG_WARNING, "ignoring eos_token_id %lld, which is outside the vocabulary",
                     (long long)id->integer);
            continue;
        }
        tokenizer->vocabulary.tokens[id->integer].flags |= TOKEN_ENDS_REPLY;
        if (tokenizer->info.eos == NO_TOKEN) tokenizer->info.eos = (int32_t)id->integer;
    }
    return true;
}

static bool read_settings(Loader *loader, Error *error) {
    Tokenizer *tokenizer = loader->tokenizer;
    const Json *settings = loader->folder->settings, *generation;
    bool add_bos = false;
    if (!read_object(loader, "generation_config.json", &generation, error) ||
        !field_bool(loader->config, "add_bos_token", &add_bos, error))
        return false;
    tokenizer->info.add_bos |= add_bos;
    int64_t bos = json_int(json_get(settings, "bos_token_id"), NO_TOKEN);
    if (tokenizer->info.bos == NO_TOKEN && add_bos && vocabulary_has(&tokenizer->vocabulary, bos))
        tokenizer->info.bos = (int32_t)bos;
    return read_end_ids(loader, generation, error) && read_end_ids(loader, settings, error) &&
           read_end_ids(loader, json_get(settings, "text_config"), error);
}

bool load_folder(Tokenizer *tokenizer, const Checkpoint *folder, const Log *log, Error *error) {
    Loader loader = {tokenizer, folder, log};
    bool ok = read_object(&loader, "tokenizer_config.json", &loader.config, error) &&
              read_object(&loader, "special_tokens_map.json", &loader.special_map, error) &&
              read_model(&loader, error) && read_added_tokens(&loader, error);
    if (ok) read_named_tokens(&loader);
    ok = ok && read_settings(&loader, error);
    arena_free(&loader.arena);
    return ok;
}
