/* A conversation's public calls. */
#include "engine/reply/voice.h"

_Static_assert((int)WEIR_ROLE_TOOL == ROLE_TOOL && (int)WEIR_EFFORT_HIGH == EFFORT_HIGH &&
                   (int)WEIR_THINKING_OFF == THINKING_OFF,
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
              conversation_add(&conversation->conversation,
                               (Message){(Role)m.role, str_of_text(m.text), str_of_text(m.reasoning),
                                         str_of_text(m.call_id), str_of_text(m.name)},
                               &error);
    return api_result(ok, &error);
}

weir_status weir_conversation_add_call(weir_conversation *conversation, const weir_call *call) {
    Error error;
    weir_call c;
    bool ok = api_take_options(&c, sizeof c, call, &error) &&
              conversation_add_call(
                  &conversation->conversation,
                  (ToolCall){str_of_text(c.id), str_of_text(c.name), str_of_text(c.arguments)}, &error);
    return api_result(ok, &error);
}

weir_status weir_conversation_add_tool(weir_conversation *conversation, const weir_tool *tool) {
    Error error;
    weir_tool t;
    bool ok =
        api_take_options(&t, sizeof t, tool, &error) &&
        conversation_add_tool(&conversation->conversation,
                              (Tool){str_of_text(t.name), str_of_text(t.description), .strict = t.strict},
                              str_of_text(t.parameters), &error);
    return api_result(ok, &error);
}

void weir_conversation_truncate(weir_conversation *conversation, size_t count) {
    conversation_truncate(&conversation->conversation, count);
}

weir_status weir_conversation_configure(weir_conversation *conversation,
                                        const weir_conversation_options *options) {
    Error error;
    weir_conversation_options o;
    bool ok = api_take_options(&o, sizeof o, options, &error) &&
              conversation_configure(
                  &conversation->conversation,
                  (ChatOptions){(Thinking)o.thinking, (Effort)o.effort, o.preserve_thinking, o.continue_last},
                  str_of_text(o.template_arguments), &error);
    return api_result(ok, &error);
}
