#include "text/conversation.h"

#include "base/memory.h"
#include "base/utf8.h"

static bool check_text(Str text, const char *what, Error *error) {
    if (text.size > UINT32_MAX)
        return fail(error, ERROR_INVALID_ARGUMENT, "the message's %s is over 4 GiB", what);
    size_t valid = utf8_valid_size(text);
    return valid == text.size ||
           fail(error, ERROR_INVALID_ARGUMENT, "the message's %s is not UTF-8 at byte %zu", what, valid);
}

static void message_free(Message *message) {
    buffer_free(&message->text);
    buffer_free(&message->reasoning);
}

bool conversation_add(Conversation *conversation, Role role, Str text, Str reasoning, Error *error) {
    if ((unsigned)role >= ROLE_COUNT)
        return fail(error, ERROR_INVALID_ARGUMENT, "%d is not a role", (int)role);
    if (!check_text(text, "text", error) || !check_text(reasoning, "reasoning", error)) return false;
    Message message = {role};
    buffer_add(&message.text, text);
    buffer_add(&message.reasoning, reasoning);
    if (message.text.failed || message.reasoning.failed ||
        !mem_grow(&conversation->messages, &conversation->capacity, conversation->count + 1,
                  sizeof message)) {
        message_free(&message);
        return fail_memory(error);
    }
    conversation->messages[conversation->count++] = message;
    return true;
}

void conversation_truncate(Conversation *conversation, size_t count) {
    while (conversation->count > count) message_free(&conversation->messages[--conversation->count]);
}

void conversation_free(Conversation *conversation) {
    conversation_truncate(conversation, 0);
    mem_free(conversation->messages);
    *conversation = (Conversation){0};
}
