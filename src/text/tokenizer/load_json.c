/* A tokenizer from tokenizer.json. */
#include "base/size.h"
#include "text/tokenizer/fields.h"
#include "text/tokenizer/parts.h"

/* Real vocabularies skip a few ids. One far beyond the rest is damage. */
enum { MOST_SKIPPED_IDS = 1 << 16 };

static bool add_token(Vocabulary *vocabulary, int64_t id, size_t listed, Str spelling, TokenKind kind,
                      Error *error) {
    if (id > (int64_t)listed + MOST_SKIPPED_IDS)
        return fail(error, ERROR_BAD_MODEL, "the id of token \"%.*s\" is out of range", STR_ARG(spelling));
    return vocabulary_add(vocabulary, id, spelling, kind, error);
}

bool load_vocabulary(Tokenizer *tokenizer, const Json *ids, Error *error) {
    if (!json_is(ids, JSON_OBJECT) || ids->count == 0)
        return fail(error, ERROR_BAD_MODEL, "there is no vocabulary");
    bool ok = vocabulary_reserve(&tokenizer->vocabulary, ids->count, error);
    for (size_t i = 0; ok && i < ids->count; i++) {
        const JsonMember *member = &ids->members[i];
        ok = add_token(&tokenizer->vocabulary, json_int(&member->value, -1), ids->count, member->key,
                       TOKEN_NORMAL, error);
    }
    return ok;
}

bool load_added_token(Tokenizer *tokenizer, int64_t id, const Json *entry, Error *error) {
    static const struct {
        const char *key;
        TokenFlag flag;
    } options[] = {{"lstrip", TOKEN_STRIPS_LEFT},
                   {"rstrip", TOKEN_STRIPS_RIGHT},
                   {"single_word", TOKEN_SINGLE_WORD},
                   {"normalized", TOKEN_NORMALIZED}};
    Vocabulary *vocabulary = &tokenizer->vocabulary;
    Str text;
    bool special = false;
    if (!field_string(entry, "content", &text, error) || !field_bool(entry, "special", &special, error))
        return false;
    if (text.size == 0) return true;
    if (vocabulary_find(vocabulary, text) == NO_TOKEN &&
        !add_token(vocabulary, id, vocabulary->count, text, TOKEN_NORMAL, error))
        return false;

    Token *token = &vocabulary->tokens[vocabulary_find(vocabulary, text)];
    token->kind = special ? TOKEN_CONTROL : TOKEN_USER_DEFINED;
    token->flags = 0;
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        bool set = options[i].flag == TOKEN_NORMALIZED && !special;
        if (!field_bool(entry, options[i].key, &set, error)) return false;
        if (set) token->flags |= options[i].flag;
    }
    return true;
}

bool load_rules(Tokenizer *tokenizer, const Json *root, Error *error) {
    const Json *model = json_get(root, "model");
    BpeOptions *options = &tokenizer->bpe.options;
    if (!json_is(model, JSON_OBJECT)) return fail(error, ERROR_BAD_MODEL, "there is no model");
    if (json_get(model, "unk_token")) {
        Str unknown;
        if (!field_string(model, "unk_token", &unknown, error)) return false;
        /* Byte-level files, which never need one, often name a token that they lack. */
        options->unknown = vocabulary_find(&tokenizer->vocabulary, unknown);
    }
    return field_bool(model, "fuse_unk", &options->fuse_unknown, error) &&
           field_bool(model, "byte_fallback", &options->byte_fallback, error) &&
           field_bool(model, "ignore_merges", &options->ignore_merges, error) &&
           pipeline_read(&tokenizer->pipeline, root, error);
}

static bool check_model(const Json *model, Error *error) {
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    Str type = STR("BPE"); /* the oldest files do not say */
    if (json_get(model, "type") && !field_string(model, "type", &type, error)) return false;
    if (!str_is(type, "BPE")) return component_refuse("tokenizer model", type, error);
    for (size_t i = 0; i < COUNT_OF(affixes); i++)
        if (json_str(json_get(model, affixes[i])).size > 0)
            return component_refuse("BPE option", str_from(affixes[i]), error);
    return json_number(json_get(model, "dropout"), 0) == 0 ||
           component_refuse("BPE option", STR("dropout"), error);
}

/* Pieces follow from the pipeline. The decoder says only whether a text loses its first space. */
static bool read_decoder(void *context, Str type, const Json *component, Error *error) {
    TokenizerInfo *info = context;
    if (str_is(type, "Metaspace"))
        info->strips_first_space = json_bool(json_get(component, "add_prefix_space"), true) &&
                                   !str_is(json_str(json_get(component, "prepend_scheme")), "never");
    else if (str_is(type, "Strip"))
        info->strips_first_space = json_int(json_get(component, "start"), 0) > 0;
    else if (!str_is(type, "ByteLevel") && !str_is(type, "ByteFallback") && !str_is(type, "Fuse") &&
             !str_is(type, "Replace"))
        return component_refuse("decoder", type, error);
    return true;
}

/* All that matters of a post-processor is the token that it puts first. */
static bool read_post_processor(void *context, Str type, const Json *component, Error *error) {
    Tokenizer *tokenizer = context;
    const Json *id;
    if (str_is(type, "ByteLevel")) return true;
    if (str_is(type, "TemplateProcessing")) {
        const Json *first = json_get(json_at(json_get(component, "single"), 0), "SpecialToken");
        Str name;
        if (!first) return true;
        if (!field_string(first, "id", &name, error)) return false;
        id = json_at(json_get(json_get(json_get(component, "special_tokens"), name.data), "ids"), 0);
    } else if (str_is(type, "RobertaProcessing") || str_is(type, "BertProcessing")) {
        id = json_at(json_get(component, "cls"), 1);
    } else {
        return component_refuse("post-processor", type, error);
    }
    if (!vocabulary_has(&tokenizer->vocabulary, json_int(id, NO_TOKEN)))
        return fail(error, ERROR_BAD_MODEL, "the post-processor adds an unknown token");
    tokenizer->info.bos = (int32_t)json_int(id, NO_TOKEN);
    tokenizer->info.add_bos = true;
    return true;
}

bool load_tokenizer_json(Tokenizer *tokenizer, const Json *root, Error *error) {
    const Json *model = json_get(root, "model"), *added;
    if (!check_model(model, error) || !load_vocabulary(tokenizer, json_get(model, "vocab"), error) ||
        !bpe_read_merges(&tokenizer->bpe, &tokenizer->vocabulary, json_get(model, "merges"), error) ||
        !load_rules(tokenizer, root, error) ||
        !field_container(root, "added_tokens", JSON_ARRAY, &added, error))
        return false;
    for (size_t i = 0; i < json_length(added); i++) {
        const Json *entry = json_at(added, i);
        if (!load_added_token(tokenizer, json_int(json_get(entry, "id"), -1), entry, error)) return false;
    }
    tokenizer->info.unk = tokenizer->bpe.options.unknown;
    return components_read(json_get(root, "decoder"), "decoders", read_decoder, &tokenizer->info, error) &&
           components_read(json_get(root, "post_processor"), "processors", read_post_processor, tokenizer,
                           error);
}
