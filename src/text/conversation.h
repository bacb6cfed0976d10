/* The one conversation type behind every way of talking to a model. */
#pragma once

#include "base/json.h"
#include "media/attachment.h"

/* The same values as weir_role, weir_thinking and weir_effort. */
typedef enum Role { ROLE_SYSTEM, ROLE_USER, ROLE_ASSISTANT, ROLE_TOOL, ROLE_COUNT } Role;
typedef enum Thinking { THINKING_DEFAULT, THINKING_ON, THINKING_OFF, THINKING_COUNT } Thinking;
typedef enum Effort { EFFORT_DEFAULT, EFFORT_LOW, EFFORT_MEDIUM, EFFORT_HIGH, EFFORT_COUNT } Effort;

/* What ends a tool's name in a reply, so a name holds none of these. */
#define TOOL_NAME_ENDS "\"\\<>[\n"

typedef struct ToolCall {
    Str id, name, arguments;
    char *storage; /* of the texts, once a conversation has copied them */
} ToolCall;

/* In a message's text, the place of its next attachment. UTF-8 has no use for these bytes. */
#define IMAGE_MARK '\xFF'
#define VIDEO_MARK '\xFE'
#define AUDIO_MARK '\xFD'

typedef struct Message {
    Role role;
    Str text, reasoning, call_id, name;
    ToolCall *calls;
    size_t call_count, call_capacity;
    char *storage;
    Attachment **attachments;
    size_t attachment_count, attachment_capacity;
    Buffer extended;       /* holds `text` once something has been added to it */
    size_t unpacked_bytes; /* that its PDFs have become */
} Message;

typedef struct Tool {
    Str name, description;  /* the latter's data is NULL if there is none */
    const Json *parameters; /* or NULL */
    bool strict;
} Tool;

/* As weir_conversation_options. */
typedef struct ChatOptions {
    Thinking thinking;
    Effort effort;
    bool preserve_thinking, continue_last;
    const Json *variables; /* an object, or NULL */
} ChatOptions;

/* A zeroed Conversation is empty. */
typedef struct Conversation {
    Message *messages;
    size_t count, capacity;
    Tool *tools;
    size_t tool_count, tool_capacity;
    ChatOptions options;
    size_t unpacked_bytes; /* of all messages */
    Arena tool_arena, option_arena;
} Conversation;

/* These copy their texts, which must be UTF-8, and change nothing if they fail. */
bool conversation_add(Conversation *conversation, Message message, Error *error);
bool conversation_add_call(Conversation *conversation, ToolCall call, Error *error);
/* Adds the parts to the last message, and then the text. It holds the attachments rather than copying them.
 */
bool conversation_extend(Conversation *conversation, const MediaPart *parts, size_t count, Str text,
                         Error *error);
bool conversation_add_tool(Conversation *conversation, Tool tool, Str parameters, Error *error);
bool conversation_configure(Conversation *conversation, ChatOptions options, Str variables, Error *error);

/* NULL if it has none. */
const Attachment *conversation_first_attachment(const Conversation *conversation);

void conversation_truncate(Conversation *conversation, size_t count);
void conversation_free(Conversation *conversation);
