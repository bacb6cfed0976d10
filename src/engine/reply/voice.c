#include "engine/reply/voice.h"

#include <pthread.h>

typedef struct LazyTrie {
    pthread_mutex_t lock;
    TokenTrie *built;
} LazyTrie;

/* Models round their vocabulary up, and the extra rows of the head are not zero. */
static uint32_t count_live_tokens(const Tokenizer *tokenizer, uint32_t count) {
    while (count > 1 && tokenizer_piece(tokenizer, (int32_t)count - 1).size == 0) count--;
    return count;
}

static bool check_tokenizer_fits(const Voice *voice, uint32_t vocabulary, Error *error) {
    /* Added tokens past the embedding are common, and harmless until one is used. */
    const Tokenizer *tokenizer = voice->tokenizer;
    uint32_t size = tokenizer_size(tokenizer);
    while (size > vocabulary && tokenizer_find(tokenizer, tokenizer_piece(tokenizer, (int32_t)size - 1)) >= 0)
        size--;
    return size <= vocabulary ||
           fail(error, ERROR_BAD_MODEL, "%s: the tokenizer has %u tokens, but the model's vocabulary only %u",
                voice->path, tokenizer_size(tokenizer), vocabulary);
}

static void describe_reasoning(const Chat *chat, weir_model_info *info) {
    info->has_reasoning = chat->reasoning != NULL;
    if (!chat->reasoning) return;
    int32_t open = tokenizer_find(chat->tokenizer, chat->reasoning->open);
    int32_t close = tokenizer_find(chat->tokenizer, chat->reasoning->close);
    if (open < 0 || close < 0) return;
    info->reasoning_open_token = open;
    info->reasoning_close_token = close;
}

static bool open_chats(Voice *voice, const Checkpoint *checkpoint, Str source, weir_model_info *info,
                       Error *error) {
    Arena scratch = {0};
    Str for_tools = {0};
    bool ok = source.data || (chat_template_source(checkpoint, &scratch, &source, error) &&
                              chat_tool_template_source(checkpoint, &scratch, &for_tools, error));
    if (ok) chat_open(&voice->chat, voice->tokenizer, source);
    if (ok && for_tools.data) chat_open(&voice->tool_chat, voice->tokenizer, for_tools);
    /* Any other problem with a template matters only to those who chat. */
    if (voice->chat.problem.code == ERROR_OUT_OF_MEMORY ||
        voice->tool_chat.problem.code == ERROR_OUT_OF_MEMORY)
        ok = fail_memory(error);
    info->has_chat_template = source.data != NULL;
    info->has_tools = voice->tool_chat.parsed ? voice->tool_chat.has_tools : voice->chat.has_tools;
    describe_reasoning(&voice->chat, info);
    arena_free(&scratch);
    return ok;
}

bool voice_open(Voice *voice, const Checkpoint *checkpoint, uint32_t vocabulary,
                const weir_model_options *options, weir_model_info *info, Error *error) {
    *voice = (Voice){checkpoint->path, .live_tokens = vocabulary};
    info->first_token = info->reasoning_open_token = info->reasoning_close_token = -1;
    voice->tokenizer = tokenizer_open(checkpoint, &(Log){options->log, options->user}, error);
    if (!voice->tokenizer) return error->code == ERROR_NOT_FOUND && vocabulary;
    if (vocabulary && !check_tokenizer_fits(voice, vocabulary, error)) return false;
    if (!(voice->trie = mem_alloc(1, sizeof *voice->trie))) return fail_memory(error);
    pthread_mutex_init(&voice->trie->lock, NULL);
    voice->live_tokens = count_live_tokens(voice->tokenizer, vocabulary);
    if (tokenizer_info(voice->tokenizer)->add_bos) info->first_token = tokenizer_info(voice->tokenizer)->bos;

    return open_chats(voice, checkpoint, str_of_text(options->chat_template), info, error);
}

void voice_close(Voice *voice) {
    if (voice->trie) {
        if (voice->trie->built) token_trie_close(voice->trie->built);
        pthread_mutex_destroy(&voice->trie->lock);
        mem_free(voice->trie);
    }
    chat_close(&voice->chat);
    chat_close(&voice->tool_chat);
    if (voice->tokenizer) tokenizer_close(voice->tokenizer);
}

static bool has_tokenizer(const Voice *voice, Error *error) {
    if (voice->tokenizer) return true;
    error_set(error, ERROR_NOT_FOUND, "%s has no tokenizer", voice->path);
    return fail_remedy(error, "Add the model's tokenizer.json, or give token ids.");
}

const Chat *voice_chat(const Voice *voice, const Conversation *conversation) {
    return conversation->tool_count && voice->tool_chat.parsed ? &voice->tool_chat : &voice->chat;
}

const TokenTrie *voice_trie(const Voice *voice, Error *error) {
    if (!has_tokenizer(voice, error)) return NULL;
    pthread_mutex_lock(&voice->trie->lock);
    if (!voice->trie->built) voice->trie->built = token_trie_open(voice->tokenizer, error);
    const TokenTrie *trie = voice->trie->built;
    pthread_mutex_unlock(&voice->trie->lock);
    return trie;
}

bool voice_encode(const Voice *voice, Str text, TokenList *tokens, Error *error) {
    return has_tokenizer(voice, error) && tokenizer_encode(voice->tokenizer, text, NULL, 0, tokens, error);
}

bool voice_prompt(const Voice *voice, const weir_conversation *conversation, Prompt *prompt, Error *error) {
    *prompt = (Prompt){0};
    const Conversation *c = &conversation->conversation;
    return has_tokenizer(voice, error) && chat_prompt(voice_chat(voice, c), c, prompt, error);
}

bool voice_prefix(const Voice *voice, const weir_conversation *conversation, Prompt *prompt, Error *error) {
    *prompt = (Prompt){0};
    const Conversation *c = &conversation->conversation;
    return has_tokenizer(voice, error) && chat_prefix(voice_chat(voice, c), c, prompt, error);
}
