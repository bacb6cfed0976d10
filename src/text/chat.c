#include "text/chat.h"

#include <time.h>

#include "base/size.h"

/* Older configurations hold a list of named templates. */
static Str default_template(const Json *value) {
    for (size_t i = 0; i < json_length(value); i++)
        if (str_is(json_str(json_get(json_at(value, i), "name")), "default"))
            return json_str(json_get(json_at(value, i), "template"));
    return json_str(value);
}

bool chat_template_source(const Checkpoint *checkpoint, Arena *arena, Str *source, Error *error) {
    static const char *const json_files[] = {"tokenizer_config.json", "chat_template.json"};
    if (!checkpoint_side_text(checkpoint, "chat_template.jinja", arena, source, error)) return false;
    for (size_t i = 0; i < COUNT_OF(json_files) && !source->data; i++) {
        const Json *file;
        if (!checkpoint_side_json(checkpoint, json_files[i], arena, &file, error)) return false;
        *source = default_template(json_get(file, "chat_template"));
    }
    if (!source->data) *source = json_str(json_get(checkpoint->settings, "tokenizer.chat_template"));
    return true;
}

void chat_open(Chat *chat, const Tokenizer *tokenizer, Str template_source) {
    *chat = (Chat){tokenizer, .format = reply_format_of(template_source)};
    if (!template_source.data)
        error_set(&chat->problem, ERROR_TEMPLATE, "this model has no chat template");
    else if (!(chat->parsed = jinja_parse(template_source, &chat->problem)))
        error_add_context(&chat->problem, "the chat template");
}

void chat_close(Chat *chat) {
    if (chat->parsed) jinja_free(chat->parsed);
    chat->parsed = NULL;
}

static Json json_of_text(Str text) {
    return (Json){.type = JSON_STRING, .count = (uint32_t)text.size, .text = text.data};
}

/* The messages as transformers would pass them, borrowing their texts. */
static bool messages_json(const Conversation *conversation, Arena *arena, Json *list) {
    static const char *const roles[ROLE_COUNT] = {"system", "user", "assistant"};
    *list = (Json){.type = JSON_ARRAY, .items = ARENA_NEW(arena, Json, conversation->count)};
    for (size_t i = 0; list->items && i < conversation->count; i++) {
        const Message *message = &conversation->messages[i];
        JsonMember *members = ARENA_NEW(arena, JsonMember, 3);
        if (!members) return false;
        members[0] = (JsonMember){STR("role"), json_of_text(str_from(roles[message->role]))};
        members[1] = (JsonMember){STR("content"), json_of_text(buffer_str(&message->text))};
        members[2] = (JsonMember){STR("reasoning_content"), json_of_text(buffer_str(&message->reasoning))};
        list->items[list->count++] =
            (Json){.type = JSON_OBJECT, .count = message->reasoning.size ? 3 : 2, .members = members};
    }
    return list->items != NULL;
}

static bool render(const Chat *chat, const Json *messages, Thinking thinking, bool add_header, int64_t now,
                   Rendered *out, Error *error) {
    const TokenizerInfo *info = tokenizer_info(chat->tokenizer);
    const int32_t ids[] = {info->bos, info->eos, info->pad, info->unk};
    static const char *const names[] = {"bos_token", "eos_token", "pad_token", "unk_token"};
    Json none = {JSON_NULL}, header = {JSON_BOOL, .boolean = add_header};
    Json think = {JSON_BOOL, .boolean = thinking == THINKING_ON}, specials[COUNT_OF(ids)];
    JinjaVariable variables[5 + COUNT_OF(ids)] = {
        {"messages", messages, true},
        {"tools", &none},
        {"documents", &none},
        {"add_generation_prompt", &header},
        {"enable_thinking", thinking == THINKING_DEFAULT ? NULL : &think},
    };
    for (size_t i = 0; i < COUNT_OF(ids); i++) {
        specials[i] = json_of_text(tokenizer_piece(chat->tokenizer, ids[i]));
        variables[5 + i] = (JinjaVariable){names[i], ids[i] < 0 ? NULL : &specials[i]};
    }
    return jinja_render(chat->parsed, variables, COUNT_OF(variables), now, out, error) ||
           fail_context(error, "the chat template");
}

static bool tokenize_rendered(const Tokenizer *tokenizer, const Rendered *rendered, TokenList *tokens,
                              Error *error) {
    Buffer spans = {0};
    const char *untrusted = rendered->untrusted.data;
    for (size_t at = 0, size = rendered->text.size; at < size; at++) {
        if (!untrusted[at]) continue;
        Span span = {at, at};
        while (span.end < size && untrusted[span.end]) span.end++;
        buffer_append(&spans, &span, sizeof span);
        at = span.end;
    }
    bool ok = spans.failed
                  ? fail_memory(error)
                  : tokenizer_encode(tokenizer, buffer_str(&rendered->text), (const Span *)spans.data,
                                     spans.size / sizeof(Span), tokens, error);
    buffer_free(&spans);
    return ok;
}

static bool ends_in_reasoning(const ReplyFormat *format, const Rendered *rendered) {
    Str text = buffer_str(&rendered->text), trimmed = str_trim(text);
    return format && str_ends(trimmed, format->reasoning_open) &&
           !rendered->untrusted.data[trimmed.data + trimmed.size - 1 - text.data];
}

/* Only a hint for reuse, so a template that refuses to render without the header just gives none. */
static size_t count_history_tokens(const Chat *chat, const Json *messages, Thinking thinking, int64_t now,
                                   const TokenList *prompt) {
    Rendered rendered = {0};
    TokenList history = {0};
    Error ignored;
    size_t shared = 0;
    if (render(chat, messages, thinking, false, now, &rendered, &ignored) &&
        tokenize_rendered(chat->tokenizer, &rendered, &history, &ignored))
        while (shared < MIN(history.count, prompt->count) && history.ids[shared] == prompt->ids[shared])
            shared++;
    token_list_free(&history);
    rendered_free(&rendered);
    return shared;
}

bool chat_prompt(const Chat *chat, const Conversation *conversation, Prompt *prompt, Error *error) {
    *prompt = (Prompt){0};
    if (!chat->parsed) {
        *error = chat->problem;
        return false;
    }
    if (conversation->count == 0)
        return fail(error, ERROR_INVALID_ARGUMENT, "the conversation has no messages");
    Arena arena = {0};
    Json messages;
    Rendered rendered = {0};
    int64_t now = time(NULL);
    bool ok = (messages_json(conversation, &arena, &messages) || fail_memory(error)) &&
              render(chat, &messages, conversation->thinking, true, now, &rendered, error) &&
              tokenize_rendered(chat->tokenizer, &rendered, &prompt->tokens, error);
    if (ok) {
        prompt->in_reasoning = ends_in_reasoning(chat->format, &rendered);
        prompt->history_tokens =
            count_history_tokens(chat, &messages, conversation->thinking, now, &prompt->tokens);
    }
    rendered_free(&rendered);
    arena_free(&arena);
    return ok;
}
