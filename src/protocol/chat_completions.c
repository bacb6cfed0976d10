#include "protocol/chat_completions.h"

#include "base/size.h"

static bool read_role(const Json *value, weir_role *role, Error *error) {
    static const struct {
        const char *name;
        weir_role role;
    } roles[] = {{"system", WEIR_ROLE_SYSTEM},
                 {"developer", WEIR_ROLE_SYSTEM},
                 {"user", WEIR_ROLE_USER},
                 {"assistant", WEIR_ROLE_ASSISTANT}};
    for (size_t i = 0; i < COUNT_OF(roles); i++) {
        *role = roles[i].role;
        if (str_is(json_str(value), roles[i].name)) return true;
    }
    return fail(error, ERROR_INVALID_ARGUMENT,
                "the role \"%.*s\" is not system, developer, user or assistant", STR_ARG(json_str(value)));
}

/* Content is a string, a list of parts, or absent. */
static bool read_content(const Json *content, Buffer *text, Error *error) {
    if (content && content->type != JSON_STRING && content->type != JSON_ARRAY)
        return fail(error, ERROR_INVALID_ARGUMENT, "content is neither a string nor a list of parts");
    buffer_add(text, json_str(content));
    for (size_t i = 0; i < json_length(content); i++) {
        const Json *part = json_at(content, i);
        Str type = json_str(json_get(part, "type")), words = json_str(json_get(part, "text"));
        if (!str_is(type, "text") || !words.data)
            return fail(error, ERROR_INVALID_ARGUMENT,
                        "content[%zu] is a part of type \"%.*s\", and Weir reads only text", i,
                        STR_ARG(type));
        buffer_add(text, words);
    }
    return !text->failed || fail_memory(error);
}

static bool read_message(const Json *entry, weir_conversation *conversation, Error *error) {
    static const char *const reasoning_keys[] = {"reasoning_content", "reasoning", "thinking"};
    if (json_length(json_get(entry, "tool_calls")))
        return fail(error, ERROR_INVALID_ARGUMENT, "Weir cannot render tool_calls");
    weir_message message = {sizeof message};
    for (size_t i = 0; i < COUNT_OF(reasoning_keys) && !message.reasoning.size; i++) {
        Str reasoning = json_str(json_get(entry, reasoning_keys[i]));
        message.reasoning = (weir_text){reasoning.data, reasoning.size};
    }
    Buffer text = {0};
    bool ok = read_role(json_get(entry, "role"), &message.role, error) &&
              read_content(json_get(entry, "content"), &text, error);
    message.text = (weir_text){text.data, text.size};
    if (ok && weir_conversation_add(conversation, &message) != WEIR_OK)
        ok = fail(error, (ErrorCode)weir_last_error()->status, "%s", weir_last_error()->message);
    buffer_free(&text);
    return ok;
}

bool chat_request_read(const Json *body, weir_conversation *conversation, Error *error) {
    const Json *messages = json_get(body, "messages");
    if (json_length(messages) == 0)
        return fail(error, ERROR_INVALID_ARGUMENT, "messages is not a list of one or more");
    if (json_length(json_get(body, "tools")))
        return fail(error, ERROR_INVALID_ARGUMENT, "Weir cannot render tools");
    for (size_t i = 0; i < json_length(messages); i++)
        if (!read_message(json_at(messages, i), conversation, error))
            return fail_context(error, "messages[%zu]", i);

    const Json *thinking = json_get(json_get(body, "chat_template_kwargs"), "enable_thinking");
    Str effort = json_str(json_get(body, "reasoning_effort"));
    weir_conversation_options how = {
        sizeof how, json_bool(thinking, !str_is(effort, "none")) ? WEIR_THINKING_ON : WEIR_THINKING_OFF};
    if (thinking || effort.data) weir_conversation_configure(conversation, &how);
    return true;
}
