/* All that a model has for reading and writing text. Any thread may use it once it is open. */
#pragma once

#include "decode/grammar/matcher.h"
#include "decode/sampler.h"
#include "engine/api.h"
#include "text/chat.h"

struct weir_conversation {
    Conversation conversation;
};

typedef struct Voice {
    const char *path;     /* the checkpoint's, for messages */
    Tokenizer *tokenizer; /* NULL if the checkpoint has none, which leaves bare tokens */
    Chat chat, tool_chat; /* few models have the second */
    Sampling sampling;    /* the defaults; the caller sets them */
    uint32_t live_tokens; /* the vocabulary without its padding */
    bool diffuses;        /* the caller sets this too */
    struct LazyTrie *trie;
} Voice;

/* `vocabulary` is the model's, or 0 to open the tokenizer alone. Fills in the members of `info` that are
 * about text. */
bool voice_open(Voice *voice, const Checkpoint *checkpoint, uint32_t vocabulary,
                const weir_model_options *options, weir_model_info *info, Error *error);
void voice_close(Voice *voice);

/* The template that serves a conversation. */
const Chat *voice_chat(const Voice *voice, const Conversation *conversation);
/* Built by the first caller, since most models are never asked for a constraint. */
const TokenTrie *voice_trie(const Voice *voice, Error *error);

bool voice_encode(const Voice *voice, Str text, TokenList *tokens, Error *error);
/* For both, the caller frees `prompt->tokens`, whatever the outcome. */
bool voice_prompt(const Voice *voice, const weir_conversation *conversation, Prompt *prompt, Error *error);
/* The tokens that the prompt will start with once a user has added any message. */
bool voice_prefix(const Voice *voice, const weir_conversation *conversation, Prompt *prompt, Error *error);
