/* The one conversation type behind every way of talking to a model. */
#pragma once

#include "base/str.h"

/* The same values as weir_role and weir_thinking. */
typedef enum Role { ROLE_SYSTEM, ROLE_USER, ROLE_ASSISTANT, ROLE_COUNT } Role;
typedef enum Thinking { THINKING_DEFAULT, THINKING_ON, THINKING_OFF } Thinking;

typedef struct Message {
    Role role;
    Buffer text, reasoning;
} Message;

/* A zeroed Conversation is empty. */
typedef struct Conversation {
    Message *messages;
    size_t count, capacity;
    Thinking thinking;
} Conversation;

/* Copies both texts, which must be UTF-8. */
bool conversation_add(Conversation *conversation, Role role, Str text, Str reasoning, Error *error);
void conversation_truncate(Conversation *conversation, size_t count);
void conversation_free(Conversation *conversation);
