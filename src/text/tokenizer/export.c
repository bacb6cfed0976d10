/* A tokenizer as GGUF settings. The standard keys come as close to the original as they can, and keys of
 * Weir's own hold whatever they leave out. */
#include <stdio.h>

#include "base/size.h"
#include "text/tokenizer/parts.h"
#include "text/tokenizer/presets.h"

/* For a pipeline that has no standard name. Other programs then refuse the file instead of splitting wrongly.
 */
#define UNNAMED_PRESET "custom"

typedef struct Exporter {
    const Tokenizer *tokenizer;
    uint32_t rows;
    GgufHeader *header;
    Arena arena;
} Exporter;

static bool put_tokens(Exporter *exporter, Error *error) {
    const Vocabulary *vocabulary = &exporter->tokenizer->vocabulary;
    Str *spellings = ARENA_NEW(&exporter->arena, Str, exporter->rows);
    int32_t *types = ARENA_NEW(&exporter->arena, int32_t, exporter->rows);
    if (!spellings || !types) return fail_memory(error);
    for (int32_t id = 0; id < (int32_t)exporter->rows; id++) {
        types[id] = vocabulary_has(vocabulary, id) ? vocabulary->tokens[id].kind : TOKEN_UNUSED;
        if (types[id] != TOKEN_UNUSED) {
            spellings[id] = vocabulary_spelling(vocabulary, id);
            continue;
        }
        char name[32];
        size_t size = (size_t)snprintf(name, sizeof name, GGUF_PADDING_FORMAT, id);
        spellings[id] = (Str){arena_copy(&exporter->arena, name, size), size};
        if (!spellings[id].data) return fail_memory(error);
    }
    gguf_put_strings(exporter->header, GGUF_KEY("tokens"), spellings, exporter->rows);
    gguf_put_i32s(exporter->header, GGUF_KEY("token_type"), types, exporter->rows);
    return true;
}

static bool put_merges(Exporter *exporter, Error *error) {
    const Bpe *bpe = &exporter->tokenizer->bpe;
    const Vocabulary *vocabulary = &exporter->tokenizer->vocabulary;
    if (!bpe->merges) return true;
    Str *lines = ARENA_NEW(&exporter->arena, Str, bpe->merge_count + 1); /* by rank */
    if (!lines) return fail_memory(error);
    for (const Merge *merge = bpe->merges; merge < bpe->merges + bpe->merge_slots; merge++) {
        if (merge->rank == 0) continue;
        Str left = vocabulary_spelling(vocabulary, merge->left),
            right = vocabulary_spelling(vocabulary, merge->right);
        if (str_find(left, STR(" "), 1) != STR_NOT_FOUND)
            return fail(error, ERROR_UNSUPPORTED, "GGUF cannot hold a merge of \"%.*s\", which has a space",
                        STR_ARG(left));
        char *line = ARENA_NEW(&exporter->arena, char, left.size + 1 + right.size);
        if (!line) return fail_memory(error);
        memcpy(line, left.data, left.size);
        line[left.size] = ' ';
        memcpy(line + left.size + 1, right.data, right.size);
        lines[merge->rank] = (Str){line, left.size + 1 + right.size};
    }
    size_t count = 0; /* a repeated merge leaves a gap */
    for (size_t rank = 1; rank <= bpe->merge_count; rank++)
        if (lines[rank].data) lines[count++] = lines[rank];
    gguf_put_strings(exporter->header, GGUF_KEY("merges"), lines, count);
    return true;
}

/* For want of real scores, a token scores by the earliest merge that makes it. */
static bool put_scores(Exporter *exporter, Error *error) {
    const Bpe *bpe = &exporter->tokenizer->bpe;
    float *scores = ARENA_NEW(&exporter->arena, float, exporter->rows);
    if (!scores) return fail_memory(error);
    for (size_t id = 0; id < exporter->rows; id++)
        scores[id] = id < bpe->score_count ? bpe->scores[id] : -1e9f;
    for (size_t i = 0; i < bpe->merge_slots; i++) {
        const Merge *merge = &bpe->merges[i];
        if (merge->rank > 0) scores[merge->result] = MAX(scores[merge->result], -(float)merge->rank);
    }
    gguf_put_f32s(exporter->header, GGUF_KEY("scores"), scores, exporter->rows);
    return true;
}

static void put_id(Exporter *exporter, const char *key, int32_t id) {
    if (id != NO_TOKEN) gguf_put_u32(exporter->header, key, (uint32_t)id);
}

static bool put_special_tokens(Exporter *exporter, Error *error) {
    static const char *const end_keys[] = {GGUF_KEY("eot_token_id"), GGUF_KEY("eom_token_id")};
    const TokenizerInfo *info = &exporter->tokenizer->info;
    const Vocabulary *vocabulary = &exporter->tokenizer->vocabulary;
    put_id(exporter, GGUF_KEY("bos_token_id"), info->bos);
    put_id(exporter, GGUF_KEY("eos_token_id"), info->eos);
    put_id(exporter, GGUF_KEY("padding_token_id"), info->pad);
    put_id(exporter, GGUF_KEY("unknown_token_id"), info->unk);
    gguf_put_bool(exporter->header, GGUF_KEY("add_bos_token"), info->add_bos);

    TokenList pairs = {0};
    size_t end_count = 0;
    bool ok = true;
    for (int32_t id = 0; ok && vocabulary_has(vocabulary, id); id++) {
        int32_t flags = vocabulary->tokens[id].flags;
        if ((flags & TOKEN_ENDS_REPLY) && (id == info->eos || end_count < COUNT_OF(end_keys))) {
            if (id != info->eos) put_id(exporter, end_keys[end_count++], id);
            flags &= ~TOKEN_ENDS_REPLY;
        }
        if (flags) ok = token_list_add(&pairs, id, error) && token_list_add(&pairs, flags, error);
    }
    if (pairs.count > 0) gguf_put_i32s(exporter->header, GGUF_FLAGS_KEY, pairs.ids, pairs.count);
    token_list_free(&pairs);
    return ok;
}

static bool same_stages(const Pipeline *a, const Pipeline *b) {
    if (a->count != b->count || a->normalizer_count != b->normalizer_count) return false;
    for (const Stage *x = a->stages, *y = b->stages; x < a->stages + a->count; x++, y++)
        if (x->kind != y->kind || x->rule != y->rule || x->literal != y->literal || x->invert != y->invert ||
            !str_equal(x->pattern, y->pattern) || !str_equal(x->text, y->text))
            return false;
    return true;
}

/* Spells the rules out, unless they are the ones that the standard keys imply. */
static bool put_rules(Exporter *exporter, const Pipeline *implied, BpeOptions implied_options, Error *error) {
    const Tokenizer *tokenizer = exporter->tokenizer;
    BpeOptions options = tokenizer->bpe.options;
    if (same_stages(&tokenizer->pipeline, implied) && options.unknown == implied_options.unknown &&
        options.fuse_unknown == implied_options.fuse_unknown &&
        options.byte_fallback == implied_options.byte_fallback &&
        options.ignore_merges == implied_options.ignore_merges)
        return true;

    static const char *const booleans[] = {"false", "true"};
    Buffer text = {0};
    buffer_add_byte(&text, '{');
    buffer_add(&text, tokenizer->pipeline.source);
    buffer_printf(&text, ",\"model\":{\"fuse_unk\":%s,\"byte_fallback\":%s,\"ignore_merges\":%s",
                  booleans[options.fuse_unknown], booleans[options.byte_fallback],
                  booleans[options.ignore_merges]);
    if (options.unknown != NO_TOKEN) {
        buffer_add(&text, STR(",\"unk_token\":"));
        json_write_string(&text, vocabulary_spelling(&tokenizer->vocabulary, options.unknown));
    }
    buffer_add(&text, STR("}}"));
    gguf_put_string(exporter->header, GGUF_RULES_KEY, buffer_str(&text));
    bool ok = !text.failed || fail_memory(error);
    buffer_free(&text);
    return ok;
}

static bool refuse_kind(Error *error) {
    return fail(error, ERROR_UNSUPPORTED,
                "Weir writes only byte-level and SentencePiece-style BPE tokenizers");
}

static bool put_byte_level(Exporter *exporter, Pipeline *implied, Error *error) {
    const Tokenizer *tokenizer = exporter->tokenizer;
    const Preset *preset = preset_closest(&tokenizer->pipeline, tokenizer->bpe.options.ignore_merges);
    gguf_put_string(exporter->header, GGUF_KEY("model"), STR("gpt2"));
    gguf_put_string(exporter->header, GGUF_KEY("pre"), preset ? preset_name(preset) : STR(UNNAMED_PRESET));
    return (!preset || preset_build(preset, implied, error)) &&
           put_rules(exporter, implied,
                     (BpeOptions){NO_TOKEN, .ignore_merges = preset && preset->ignore_merges}, error);
}

static bool put_sentencepiece(Exporter *exporter, Pipeline *implied, Error *error) {
    const TokenizerInfo *info = &exporter->tokenizer->info;
    const Pipeline *pipeline = &exporter->tokenizer->pipeline;
    bool prefix = pipeline_has(pipeline, STAGE_PREPEND);
    if (!str_is(pipeline_space_mark(pipeline), SPACE_MARK)) return refuse_kind(error);
    gguf_put_string(exporter->header, GGUF_KEY("model"), STR("llama"));
    gguf_put_string(exporter->header, GGUF_KEY("pre"), STR("default"));
    gguf_put_bool(exporter->header, GGUF_KEY("add_space_prefix"), prefix);
    return put_scores(exporter, error) && preset_build_sentencepiece(prefix, implied, error) &&
           put_rules(exporter, implied, (BpeOptions){info->unk, .fuse_unknown = true, .byte_fallback = true},
                     error);
}

bool tokenizer_export(const Checkpoint *folder, uint32_t vocabulary_rows, GgufHeader *header, Error *error) {
    Tokenizer *tokenizer = tokenizer_open(folder, &(Log){0}, error);
    if (!tokenizer) return false;
    Exporter exporter = {tokenizer, vocabulary_rows, header};
    Pipeline implied = {0};
    bool ok = (tokenizer_size(tokenizer) <= vocabulary_rows && vocabulary_rows <= VOCABULARY_LIMIT) ||
              fail(error, ERROR_BAD_MODEL, "the tokenizer's %u tokens do not suit the model's %u embeddings",
                   tokenizer_size(tokenizer), vocabulary_rows);
    ok = ok && (tokenizer->model == WORDS_BPE || refuse_kind(error)) &&
         (pipeline_has(&tokenizer->pipeline, STAGE_BYTES) ? put_byte_level(&exporter, &implied, error)
                                                          : put_sentencepiece(&exporter, &implied, error));
    ok = ok && put_tokens(&exporter, error) && put_merges(&exporter, error) &&
         put_special_tokens(&exporter, error);
    pipeline_free(&implied);
    arena_free(&exporter.arena);
    tokenizer_close(tokenizer);
    return ok;
}
