/* A tokenizer from a GGUF's tokenizer.ggml.* settings. */
#include <math.h>
#include <stdio.h>

#include "text/tokenizer/fields.h"
#include "text/tokenizer/parts.h"
#include "text/tokenizer/presets.h"

/* An optional array with an item for each token. */
static bool read_column(const Json *settings, const char *key, size_t count, const Json **column,
                        Error *error) {
    if (!field_container(settings, key, JSON_ARRAY, column, error)) return false;
    if (!*column || json_length(*column) == count) return true;
    return fail(error, ERROR_BAD_MODEL, "%s has %zu items for %zu tokens", key, json_length(*column), count);
}

/* Older converters gave padding the type of an added token. */
static bool is_padding(Str spelling, size_t id) {
    if (!str_starts(spelling, STR("[PAD"))) return false;
    char name[32];
    snprintf(name, sizeof name, GGUF_PADDING_FORMAT, (int)id);
    return str_is(spelling, name);
}

static bool read_tokens(Vocabulary *vocabulary, const Json *settings, Error *error) {
    const Json *tokens, *types;
    if (!field_container(settings, GGUF_KEY("tokens"), JSON_ARRAY, &tokens, error)) return false;
    size_t count = json_length(tokens);
    if (count == 0) return fail(error, ERROR_BAD_MODEL, GGUF_KEY("tokens") " is missing or empty");
    if (!read_column(settings, GGUF_KEY("token_type"), count, &types, error) ||
        !vocabulary_reserve(vocabulary, count, error))
        return false;
    for (size_t id = 0; id < count; id++) {
        Str spelling = json_str(json_at(tokens, id));
        if (!spelling.data) return fail(error, ERROR_BAD_MODEL, "token %zu is not a string", id);
        int64_t kind = types ? json_int(json_at(types, id), 0) : TOKEN_NORMAL;
        if (is_padding(spelling, id)) kind = TOKEN_UNUSED;
        if (!vocabulary_add(vocabulary, (int64_t)id, spelling, kind, error)) return false;
    }
    return true;
}

/* An absent key leaves `*id` as it is. Some converters write -1, signed or not, for no token. */
static bool read_id(Vocabulary *vocabulary, const Json *settings, const char *key, int32_t *id,
                    Error *error) {
    const Json *value = json_get(settings, key);
    int64_t number = value ? json_int(value, INT64_MIN) : *id;
    if (number == NO_TOKEN || number == UINT32_MAX || (!value && !vocabulary_has(vocabulary, number))) {
        *id = NO_TOKEN;
        return true;
    }
    if (!vocabulary_has(vocabulary, number))
        return fail(error, ERROR_BAD_MODEL, "%s is not the id of one of the %zu tokens", key,
                    vocabulary->count);
    *id = (int32_t)number;
    /* Without types, nothing else says which tokens are special. */
    Token *token = &vocabulary->tokens[number];
    if (token->kind == TOKEN_NORMAL && !json_get(settings, GGUF_KEY("token_type")))
        token->kind = TOKEN_CONTROL;
    return true;
}

static bool read_special_ids(Tokenizer *tokenizer, const Json *settings, Error *error) {
    Vocabulary *vocabulary = &tokenizer->vocabulary;
    TokenizerInfo *info = &tokenizer->info;
    int32_t turn_end = NO_TOKEN, message_end = NO_TOKEN;
    if (!read_id(vocabulary, settings, GGUF_KEY("bos_token_id"), &info->bos, error) ||
        !read_id(vocabulary, settings, GGUF_KEY("eos_token_id"), &info->eos, error) ||
        !read_id(vocabulary, settings, GGUF_KEY("padding_token_id"), &info->pad, error) ||
        !read_id(vocabulary, settings, GGUF_KEY("unknown_token_id"), &info->unk, error) ||
        !read_id(vocabulary, settings, GGUF_KEY("eot_token_id"), &turn_end, error) ||
        !read_id(vocabulary, settings, GGUF_KEY("eom_token_id"), &message_end, error))
        return false;
    if (turn_end != NO_TOKEN) vocabulary->tokens[turn_end].flags |= TOKEN_ENDS_REPLY;
    if (message_end != NO_TOKEN) vocabulary->tokens[message_end].flags |= TOKEN_ENDS_REPLY;
    return true;
}

static bool read_flags(Vocabulary *vocabulary, const Json *settings, Error *error) {
    const Json *pairs;
    if (!field_container(settings, GGUF_FLAGS_KEY, JSON_ARRAY, &pairs, error)) return false;
    for (size_t i = 0; i < json_length(pairs); i += 2) {
        int64_t id = json_int(json_at(pairs, i), -1), flags = json_int(json_at(pairs, i + 1), -1);
        if (!vocabulary_has(vocabulary, id) || flags < 0 || flags > UINT8_MAX)
            return fail(error, ERROR_BAD_MODEL, GGUF_FLAGS_KEY " is damaged at item %zu", i);
        vocabulary->tokens[id].flags |= (uint8_t)flags;
    }
    return true;
}

static bool read_rules(Tokenizer *tokenizer, const Json *settings, Error *error) {
    Str text;
    if (!field_string(settings, GGUF_RULES_KEY, &text, error)) return false;
    Arena arena = {0};
    const Json *root = json_parse(&arena, text, error);
    if (!root && error->code == ERROR_INVALID_ARGUMENT) error->code = ERROR_BAD_MODEL;
    bool ok = root && load_rules(tokenizer, root, error);
    arena_free(&arena);
    return ok || fail_context(error, GGUF_RULES_KEY);
}

static bool read_byte_level(Tokenizer *tokenizer, const Json *settings, const Log *log, Error *error) {
    if (!read_special_ids(tokenizer, settings, error) ||
        !bpe_read_merges(&tokenizer->bpe, &tokenizer->vocabulary, json_get(settings, GGUF_KEY("merges")),
                         error))
        return false;
    if (json_get(settings, GGUF_RULES_KEY)) return read_rules(tokenizer, settings, error);

    Str name = STR("default");
    if (!json_get(settings, GGUF_KEY("pre")))
        log_line(log, LOG_WARNING, "the model does not name its pre-tokenizer, so text may be split wrongly");
    else if (!field_string(settings, GGUF_KEY("pre"), &name, error))
        return false;
    const Preset *preset = preset_find(name);
    if (!preset) return component_refuse("pre-tokenizer", name, error);
    tokenizer->bpe.options.ignore_merges = preset->ignore_merges;
    tokenizer->info.add_bos = preset->add_bos;
    return preset_build(preset, &tokenizer->pipeline, error);
}

/* Merges, where there are any, are the original: the scores were then made up from them. */
static bool read_ranks(Tokenizer *tokenizer, const Json *settings, Error *error) {
    const Json *merges, *scores;
    size_t count = tokenizer->vocabulary.count;
    if (!field_container(settings, GGUF_KEY("merges"), JSON_ARRAY, &merges, error) ||
        !read_column(settings, GGUF_KEY("scores"), count, &scores, error))
        return false;
    if (json_length(merges) > 0)
        return bpe_read_merges(&tokenizer->bpe, &tokenizer->vocabulary, merges, error);
    for (size_t id = 0; id < count; id++)
        if (!bpe_add_score(&tokenizer->bpe, scores ? json_number(json_at(scores, id), NAN) : 0, error))
            return false;
    return true;
}

static bool read_sentencepiece(Tokenizer *tokenizer, const Json *settings, bool space_first, Error *error) {
    TokenizerInfo *info = &tokenizer->info;
    *info = (TokenizerInfo){
        .unk = 0, .bos = 1, .eos = 2, .pad = NO_TOKEN, .add_bos = true, .strips_first_space = space_first};
    if (!read_special_ids(tokenizer, settings, error) || !read_ranks(tokenizer, settings, error) ||
        !field_bool(settings, GGUF_KEY("add_space_prefix"), &info->strips_first_space, error))
        return false;
    if (json_get(settings, GGUF_RULES_KEY)) return read_rules(tokenizer, settings, error);
    tokenizer->bpe.options = (BpeOptions){info->unk, .fuse_unknown = true, .byte_fallback = true};
    return preset_build_sentencepiece(info->strips_first_space, &tokenizer->pipeline, error);
}

static bool read_wordpiece(Tokenizer *tokenizer, const Json *settings, Error *error) {
    Vocabulary *vocabulary = &tokenizer->vocabulary;
    TokenizerInfo *info = &tokenizer->info;
    *info = (TokenizerInfo){.unk = 100,
                            .bos = 101,
                            .closing = 102,
                            .eos = NO_TOKEN,
                            .pad = 0,
                            .add_bos = true,
                            .strips_first_space = true};
    BertRules rules = {true, true, .lowercase = true};
    if (!read_id(vocabulary, settings, GGUF_KEY("cls_token_id"), &info->bos, error) ||
        !read_id(vocabulary, settings, GGUF_KEY("seperator_token_id"), &info->closing, error) ||
        !read_special_ids(tokenizer, settings, error) ||
        !field_bool(settings, GGUF_KEY("normalizer.lowercase"), &rules.lowercase, error))
        return false;
    if (info->unk == NO_TOKEN) return fail(error, ERROR_BAD_MODEL, "there is no token for unknown words");
    tokenizer->model = WORDS_WORDPIECE;
    tokenizer->wordpiece = (WordPiece){SPACE_MARK, "", WORDPIECE_USUAL_LONGEST, info->unk};
    rules.strip_accents = rules.lowercase;
    bool ok = field_bool(settings, GGUF_KEY("normalizer.strip_accents"), &rules.strip_accents, error) &&
              pipeline_add_bert_normalizer(&tokenizer->pipeline, rules, error);
    tokenizer->pipeline.normalizer_count = tokenizer->pipeline.count;
    return ok && pipeline_add_bert_splitter(&tokenizer->pipeline, error);
}

static bool read_character_map(Pipeline *pipeline, const Json *settings, Error *error) {
    const Json *bytes;
    if (!field_container(settings, GGUF_KEY("precompiled_charsmap"), JSON_ARRAY, &bytes, error)) return false;
    if (json_length(bytes) == 0) return true;
    Buffer map = {0};
    for (size_t i = 0; i < json_length(bytes); i++)
        buffer_add_byte(&map, (char)json_int(json_at(bytes, i), 0));
    bool ok = (!map.failed || fail_memory(error)) &&
              pipeline_add(pipeline, (Stage){STAGE_MAP, .text = buffer_str(&map)}, error);
    pipeline->normalizer_count = pipeline->count;
    buffer_free(&map);
    return ok;
}

static bool read_unigram(Tokenizer *tokenizer, const Json *settings, Error *error) {
    TokenizerInfo *info = &tokenizer->info;
    Pipeline *pipeline = &tokenizer->pipeline;
    const Json *scores;
    bool squeeze = false;
    info->eos = 1;
    info->unk = 2;
    info->strips_first_space = true;
    tokenizer->model = WORDS_UNIGRAM;
    return read_special_ids(tokenizer, settings, error) &&
           read_column(settings, GGUF_KEY("scores"), tokenizer->vocabulary.count, &scores, error) &&
           unigram_read(&tokenizer->unigram, &tokenizer->vocabulary, scores, info->unk, error) &&
           field_bool(settings, GGUF_KEY("add_space_prefix"), &info->strips_first_space, error) &&
           field_bool(settings, GGUF_KEY("remove_extra_whitespaces"), &squeeze, error) &&
           read_character_map(pipeline, settings, error) &&
           (!squeeze ||
            pipeline_add(pipeline, (Stage){STAGE_SPLIT, SPLIT_REMOVED, STR(SPACES_PATTERN)}, error)) &&
           pipeline_add_metaspace(pipeline, STR(SPACE_MARK),
                                  info->strips_first_space ? PREPEND_IF_MISSING : -1, true, error);
}

static bool read_model(Tokenizer *tokenizer, Str model, const Json *settings, const Log *log, Error *error) {
    if (str_is(model, "gpt2")) return read_byte_level(tokenizer, settings, log, error);
    if (str_is(model, "llama")) return read_sentencepiece(tokenizer, settings, true, error);
    if (str_is(model, "gemma4")) return read_sentencepiece(tokenizer, settings, false, error);
    if (str_is(model, "bert")) return read_wordpiece(tokenizer, settings, error);
    if (str_is(model, "t5")) return read_unigram(tokenizer, settings, error);
    return component_refuse("tokenizer model", model, error);
}

bool load_gguf(Tokenizer *tokenizer, const Json *settings, const Log *log, Error *error) {
    Str model = STR("none");
    if ((json_get(settings, GGUF_KEY("model")) || json_get(settings, GGUF_KEY("tokens"))) &&
        !field_string(settings, GGUF_KEY("model"), &model, error))
        return false;
    if (str_is(model, "none") || str_is(model, "no_vocab"))
        return fail(error, ERROR_NOT_FOUND, "the file has no vocabulary");

    TokenizerInfo *info = &tokenizer->info;
    bool add_eos = str_is(model, "t5");
    if (!read_tokens(&tokenizer->vocabulary, settings, error) ||
        !read_flags(&tokenizer->vocabulary, settings, error) ||
        !read_model(tokenizer, model, settings, log, error) ||
        !field_bool(settings, GGUF_KEY("add_bos_token"), &info->add_bos, error) ||
        !field_bool(settings, GGUF_KEY("add_eos_token"), &add_eos, error))
        return false;
    if (tokenizer->model != WORDS_WORDPIECE) info->closing = add_eos ? info->eos : NO_TOKEN;
    return true;
}
