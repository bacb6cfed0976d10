/* A conversation's public calls. */
#include "engine/engine.h"

_Static_assert((int)WEIR_ROLE_ASSISTANT == ROLE_ASSISTANT && (int)WEIR_THINKING_OFF == THINKING_OFF,
               "the public enums and the conversation's are the same lists");

weir_status weir_conversation_open(weir_conversation **conversation) {
    Error error;
    *conversation = mem_alloc(1, sizeof **conversation);
    return api_result(*conversation || fail_memory(&error), &error);
}

void weir_conversation_close(weir_conversation *conversation) {
    if (conversation) conversation_free(&conversation->conversation);
    mem_free(conversation);
}

weir_status weir_conversation_add(weir_conversation *conversation, const weir_message *message) {
    Error error;
    weir_message m;
    bool ok = api_take_options(&m, sizeof m, message, &error) &&
              conversation_add(&conversation->conversation, (Role)m.role, str_of_text(m.text),
                               str_of_text(m.reasoning), &error);
    return api_result(ok, &error);
}

void weir_conversation_truncate(weir_conversation *conversation, size_t count) {
    conversation_truncate(&conversation->conversation, count);
}

weir_status weir_conversation_configure(weir_conversation *conversation,
                                        const weir_conversation_options *options) {
    Error error;
    weir_conversation_options o;
    bool ok = api_take_options(&o, sizeof o, options, &error);
    if (ok) conversation->conversation.thinking = (Thinking)o.thinking;
    return api_result(ok, &error);
}
