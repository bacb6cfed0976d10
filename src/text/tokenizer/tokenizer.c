#include "base/size.h"
#include "text/tokenizer/parts.h"

bool token_list_add(TokenList *list, int32_t id, Error *error) {
    if (list->count == list->capacity && !mem_grow(&list->ids, &list->capacity, list->count + 1, sizeof id))
        return fail_memory(error);
    list->ids[list->count++] = id;
    return true;
}

void token_list_free(TokenList *list) {
    mem_free(list->ids);
    *list = (TokenList){0};
}

/* A GGUF often names only one of the tokens that its model ends a reply with. */
static void mark_ends(Tokenizer *tokenizer) {
    static const char *const well_known[] = {"<|im_end|>",
                                             "<|endoftext|>",
                                             "<|eot_id|>",
                                             "<|eom_id|>",
                                             "<|end_of_text|>",
                                             "<end_of_turn>",
                                             "<|EOT|>",
                                             "<｜end▁of▁sentence｜>",
                                             "<turn|>",
                                             "<|tool_response>",
                                             "<|return|>",
                                             "<|call|>",
                                             "<|eot|>",
                                             "<|calls|>",
                                             "<|flush|>",
                                             "<|observation|>",
                                             "<|user|>",
                                             "<|developer|>",
                                             "<|role_end|>",
                                             "<|END_OF_TURN_TOKEN|>",
                                             "[e~["};
    Token *tokens = tokenizer->vocabulary.tokens;
    if (tokenizer->info.eos != NO_TOKEN) tokens[tokenizer->info.eos].flags |= TOKEN_ENDS_REPLY;
    for (size_t i = 0; i < COUNT_OF(well_known); i++) {
        int32_t id = tokenizer_find(tokenizer, str_from(well_known[i]));
        if (id != NO_TOKEN) tokens[id].flags |= TOKEN_ENDS_REPLY;
    }
}

static bool finish(Tokenizer *tokenizer, Error *error) {
    Vocabulary *vocabulary = &tokenizer->vocabulary;
    const Pipeline *pipeline = &tokenizer->pipeline;
    if (tokenizer->info.bos == NO_TOKEN) tokenizer->info.add_bos = false;
    mark_ends(tokenizer);
    bpe_finish(&tokenizer->bpe, vocabulary);
    SpellingStyle style = {pipeline_has(pipeline, STAGE_BYTES), pipeline_space_mark(pipeline)};
    if (tokenizer->model == WORDS_WORDPIECE)
        style = (SpellingStyle){false, str_from(tokenizer->wordpiece.first_mark),
                                str_from(tokenizer->wordpiece.later_mark)};
    return vocabulary_decode(vocabulary, style, error) &&
           added_set_build(&tokenizer->raw_added, vocabulary, pipeline, false, error) &&
           added_set_build(&tokenizer->normalized_added, vocabulary, pipeline, true, error);
}

Tokenizer *tokenizer_open(const Checkpoint *checkpoint, const Log *log, Error *error) {
    Tokenizer *tokenizer = mem_alloc(1, sizeof *tokenizer);
    bool ok = tokenizer || fail_memory(error);
    if (ok) {
        tokenizer->info = (TokenizerInfo){NO_TOKEN, NO_TOKEN, NO_TOKEN, NO_TOKEN, .closing = NO_TOKEN};
        tokenizer->bpe.options.unknown = NO_TOKEN;
        ok = checkpoint->kind == CHECKPOINT_GGUF ? load_gguf(tokenizer, checkpoint->settings, log, error)
                                                 : load_folder(tokenizer, checkpoint, log, error);
    }
    if (ok && finish(tokenizer, error)) return tokenizer;
    error_add_context(error, "the tokenizer of %s", checkpoint->path);
    tokenizer_close(tokenizer);
    return NULL;
}

void tokenizer_close(Tokenizer *tokenizer) {
    if (!tokenizer) return;
    vocabulary_free(&tokenizer->vocabulary);
    added_set_free(&tokenizer->raw_added);
    pipeline_free(&tokenizer->pipeline);
    added_set_free(&tokenizer->normalized_added);
    bpe_free(&tokenizer->bpe);
    unigram_free(&tokenizer->unigram);
    mem_free(tokenizer);
}

uint32_t tokenizer_size(const Tokenizer *tokenizer) {
    return (uint32_t)tokenizer->vocabulary.count;
}

const TokenizerInfo *tokenizer_info(const Tokenizer *tokenizer) {
    return &tokenizer->info;
}

static const Token *token_or_padding(const Tokenizer *tokenizer, int32_t id) {
    static const Token padding = {.kind = TOKEN_UNUSED};
    return vocabulary_has(&tokenizer->vocabulary, id) ? &tokenizer->vocabulary.tokens[id] : &padding;
}

Str tokenizer_piece(const Tokenizer *tokenizer, int32_t id) {
    const Token *token = token_or_padding(tokenizer, id);
    return str_slice(buffer_str(&tokenizer->vocabulary.pieces), token->piece_at,
                     token->piece_at + token->piece_size);
}

bool tokenizer_is_control(const Tokenizer *tokenizer, int32_t id) {
    return token_is_control(token_or_padding(tokenizer, id));
}

bool tokenizer_is_end(const Tokenizer *tokenizer, int32_t id) {
    return token_or_padding(tokenizer, id)->flags & TOKEN_ENDS_REPLY;
}

int32_t tokenizer_find(const Tokenizer *tokenizer, Str text) {
    int32_t id = vocabulary_find(&tokenizer->vocabulary, text);
    return token_is_added(token_or_padding(tokenizer, id)) ? id : NO_TOKEN;
}
