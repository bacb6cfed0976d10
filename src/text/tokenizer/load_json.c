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

static bool read_bpe(Tokenizer *tokenizer, const Json *model, Error *error) {
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    for (size_t i = 0; i < COUNT_OF(affixes); i++)
        if (json_str(json_get(model, affixes[i])).size > 0)
            return component_refuse("BPE option", str_from(affixes[i]), error);
    if (json_number(json_get(model, "dropout"), 0) != 0)
        return component_refuse("BPE option", STR("dropout"), error);
    return load_vocabulary(tokenizer, json_get(model, "vocab"), error) &&
           bpe_read_merges(&tokenizer->bpe, &tokenizer->vocabulary, json_get(model, "merges"), error);
}

static bool read_wordpiece(Tokenizer *tokenizer, const Json *model, Error *error) {
    Str mark, unknown;
    int64_t longest = json_int(json_get(model, "max_input_chars_per_word"), WORDPIECE_USUAL_LONGEST);
    if (!load_vocabulary(tokenizer, json_get(model, "vocab"), error) ||
        !field_string(model, "continuing_subword_prefix", &mark, error) ||
        !field_string(model, "unk_token", &unknown, error))
        return false;
    if (longest < 1 || longest > WORDPIECE_MOST_LONGEST)
        return component_refuse("WordPiece option", STR("max_input_chars_per_word"), error);
    if (mark.size >= WORDPIECE_MARK_BYTES) return component_refuse("WordPiece prefix", mark, error);
    tokenizer->model = WORDS_WORDPIECE;
    tokenizer->info.unk = vocabulary_find(&tokenizer->vocabulary, unknown);
    tokenizer->wordpiece = (WordPiece){.longest = (uint32_t)longest, .unknown = tokenizer->info.unk};
    memcpy(tokenizer->wordpiece.later_mark, mark.data, mark.size);
    return tokenizer->info.unk != NO_TOKEN ||
           fail(error, ERROR_BAD_MODEL, "the vocabulary lacks its unk_token, \"%.*s\"", STR_ARG(unknown));
}

static bool read_unigram(Tokenizer *tokenizer, const Json *model, Error *error) {
    Vocabulary *vocabulary = &tokenizer->vocabulary;
    const Json *list = json_get(model, "vocab");
    if (json_bool(json_get(model, "byte_fallback"), false))
        return component_refuse("Unigram option", STR("byte_fallback"), error);
    if (!vocabulary_reserve(vocabulary, json_length(list), error)) return false;
    for (size_t id = 0; id < json_length(list); id++) {
        Str spelling = json_str(json_at(json_at(list, id), 0));
        if (!spelling.data) return fail(error, ERROR_BAD_MODEL, "token %zu is not a string", id);
        if (!vocabulary_add(vocabulary, (int64_t)id, spelling, TOKEN_NORMAL, error)) return false;
    }
    tokenizer->model = WORDS_UNIGRAM;
    if (!unigram_read(&tokenizer->unigram, vocabulary, list, json_int(json_get(model, "unk_id"), -1), error))
        return false;
    tokenizer->info.unk = tokenizer->unigram.unknown;
    return true;
}

static bool read_model(Tokenizer *tokenizer, const Json *root, Error *error) {
    const Json *model = json_get(root, "model");
    /* The oldest files do not say. */
    Str type = json_get(model, "max_input_chars_per_word")     ? STR("WordPiece")
               : json_is(json_get(model, "vocab"), JSON_ARRAY) ? STR("Unigram")
                                                               : STR("BPE");
    if (json_get(model, "type") && !field_string(model, "type", &type, error)) return false;
    if (str_is(type, "WordPiece"))
        return read_wordpiece(tokenizer, model, error) && pipeline_read(&tokenizer->pipeline, root, error);
    if (str_is(type, "Unigram"))
        return read_unigram(tokenizer, model, error) && pipeline_read(&tokenizer->pipeline, root, error);
    if (!str_is(type, "BPE")) return component_refuse("tokenizer model", type, error);
    if (!read_bpe(tokenizer, model, error) || !load_rules(tokenizer, root, error)) return false;
    tokenizer->info.unk = tokenizer->bpe.options.unknown;
    return true;
}

/* Pieces follow from the pipeline. The decoder says only whether a text loses its first space. */
static bool read_decoder(void *context, Str type, const Json *component, Error *error) {
    TokenizerInfo *info = context;
    if (str_is(type, "Metaspace"))
        info->strips_first_space = json_bool(json_get(component, "add_prefix_space"), true) &&
                                   !str_is(json_str(json_get(component, "prepend_scheme")), "never");
    else if (str_is(type, "Strip"))
        info->strips_first_space = json_int(json_get(component, "start"), 0) > 0;
    else if (str_is(type, "WordPiece"))
        info->strips_first_space = true;
    else if (!str_is(type, "ByteLevel") && !str_is(type, "ByteFallback") && !str_is(type, "Fuse") &&
             !str_is(type, "Replace"))
        return component_refuse("decoder", type, error);
    return true;
}

/* `id` is NULL where the post-processor adds nothing. */
static bool read_added_id(const Tokenizer *tokenizer, const Json *id, int32_t *token, Error *error) {
    if (!id) return true;
    if (!vocabulary_has(&tokenizer->vocabulary, json_int(id, NO_TOKEN)))
        return fail(error, ERROR_BAD_MODEL, "the post-processor adds an unknown token");
    *token = (int32_t)json_int(id, NO_TOKEN);
    return true;
}

static const Json *template_id(const Json *component, size_t place) {
    static const Json unknown = {JSON_NULL};
    const Json *special = json_get(json_at(json_get(component, "single"), place), "SpecialToken");
    Str name = json_str(json_get(special, "id"));
    const Json *entry = name.data ? json_get(json_get(component, "special_tokens"), name.data) : NULL;
    const Json *id = json_at(json_get(entry, "ids"), 0);
    return id || !special ? id : &unknown;
}

/* All that matters of a post-processor is the tokens that it puts first and last. */
static bool read_post_processor(void *context, Str type, const Json *component, Error *error) {
    Tokenizer *tokenizer = context;
    const Json *first, *last;
    if (str_is(type, "ByteLevel")) return true;
    if (str_is(type, "TemplateProcessing")) {
        first = template_id(component, 0);
        last = template_id(component, json_length(json_get(component, "single")) - 1);
    } else if (str_is(type, "RobertaProcessing") || str_is(type, "BertProcessing")) {
        first = json_at(json_get(component, "cls"), 1);
        last = json_at(json_get(component, "sep"), 1);
        if (!first || !last) return fail(error, ERROR_BAD_MODEL, "the post-processor adds an unknown token");
    } else {
        return component_refuse("post-processor", type, error);
    }
    tokenizer->info.add_bos |= first != NULL;
    return read_added_id(tokenizer, first, &tokenizer->info.bos, error) &&
           read_added_id(tokenizer, last, &tokenizer->info.closing, error);
}

bool load_tokenizer_json(Tokenizer *tokenizer, const Json *root, Error *error) {
    const Json *added;
    if (!read_model(tokenizer, root, error) ||
        !field_container(root, "added_tokens", JSON_ARRAY, &added, error))
        return false;
    for (size_t i = 0; i < json_length(added); i++) {
        const Json *entry = json_at(added, i);
        if (!load_added_token(tokenizer, json_int(json_get(entry, "id"), -1), entry, error)) return false;
    }
    return components_read(json_get(root, "decoder"), "decoders", read_decoder, &tokenizer->info, error) &&
           components_read(json_get(root, "post_processor"), "processors", read_post_processor, tokenizer,
                           error);
}
