/* A conversation to a prompt, through the model's own template. */
#pragma once

#include "text/conversation.h"
#include "text/jinja/jinja.h"
#include "text/reply/reply.h"
#include "text/tokenizer/tokenizer.h"

/* A checkpoint's template, wherever its kind keeps it; `source->data` is NULL if it has none. */
bool chat_template_source(const Checkpoint *checkpoint, Arena *arena, Str *source, Error *error);

/* The same, for the second template that some have for conversations with tools. */
bool chat_tool_template_source(const Checkpoint *checkpoint, Arena *arena, Str *source, Error *error);

typedef struct Chat {
    const Tokenizer *tokenizer;
    Template *parsed;
    Error problem; /* why `parsed` is NULL. It matters only once someone chats */

    /* What the template has shown of itself. */
    const ReasoningFormat *reasoning; /* or NULL */
    const CallFormat *calls;          /* NULL if it has a form of its own that the table lacks */
    bool has_tools;                   /* it describes them itself, and its calls can be read */
    const char *thinking_switch;
    unsigned fit; /* what every conversation needs: a set of Fit */
} Chat;

void chat_open(Chat *chat, const Tokenizer *tokenizer, Str template_source);
void chat_close(Chat *chat);

typedef struct Prompt {
    TokenList tokens;
    size_t history_tokens; /* those before the assistant's header: the next turn will start with them too */
    ReplyStart start;
    bool reasoning_closed; /* it ends with the reasoning's closing tag */
} Prompt;

/* For both, the caller frees `prompt->tokens`, whatever the outcome. They need 1 MiB of stack. */
bool chat_prompt(const Chat *chat, const Conversation *conversation, Prompt *prompt, Error *error);
/* The tokens that the prompt will start with once a user has added any message. */
bool chat_prefix(const Chat *chat, const Conversation *conversation, Prompt *prompt, Error *error);
