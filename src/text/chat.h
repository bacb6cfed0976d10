/* A conversation to a prompt, through the model's own template. */
#pragma once

#include "text/conversation.h"
#include "text/jinja/jinja.h"
#include "text/reply.h"
#include "text/tokenizer/tokenizer.h"

/* A checkpoint's template, wherever its kind keeps it; `source->data` is NULL if it has none. */
bool chat_template_source(const Checkpoint *checkpoint, Arena *arena, Str *source, Error *error);

typedef struct Chat {
    const Tokenizer *tokenizer;
    Template *parsed;
    Error problem; /* why `parsed` is NULL. It matters only once someone chats */
    const ReplyFormat *format;
} Chat;

void chat_open(Chat *chat, const Tokenizer *tokenizer, Str template_source);
void chat_close(Chat *chat);

typedef struct Prompt {
    TokenList tokens;
    size_t history_tokens; /* those before the assistant's header: the next turn will start with them too */
    bool in_reasoning;     /* it ends with the reasoning's opening tag */
} Prompt;

/* The caller frees `prompt->tokens`, whatever the outcome. */
bool chat_prompt(const Chat *chat, const Conversation *conversation, Prompt *prompt, Error *error);
