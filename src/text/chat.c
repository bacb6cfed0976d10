#include "text/chat.h"

#include <time.h>

#include "base/size.h"
#include "base/utf8.h"
#include "text/render.h"

/* Older configurations hold a list of named templates. */
static Str template_named(const Json *value, const char *name) {
    for (size_t i = 0; i < json_length(value); i++)
        if (str_is(json_str(json_get(json_at(value, i), "name")), name))
            return json_str(json_get(json_at(value, i), "template"));
    return strcmp(name, "default") == 0 ? json_str(value) : (Str){0};
}

static bool find_source(const Checkpoint *checkpoint, const char *name, const char *file_name,
                        const char *key, Arena *arena, Str *source, Error *error) {
    static const char *const json_files[] = {"tokenizer_config.json", "chat_template.json"};
    if (!checkpoint_side_text(checkpoint, file_name, arena, source, error)) return false;
    for (size_t i = 0; i < COUNT_OF(json_files) && !source->data; i++) {
        const Json *file;
        if (!checkpoint_side_json(checkpoint, json_files[i], arena, &file, error)) return false;
        *source = template_named(json_get(file, "chat_template"), name);
    }
    if (!source->data) *source = json_str(json_get(checkpoint->settings, key));
    return true;
}

bool chat_template_source(const Checkpoint *checkpoint, Arena *arena, Str *source, Error *error) {
    return find_source(checkpoint, "default", "chat_template.jinja", "tokenizer.chat_template", arena, source,
                       error);
}

bool chat_tool_template_source(const Checkpoint *checkpoint, Arena *arena, Str *source, Error *error) {
    return find_source(checkpoint, "tool_use", "additional_chat_templates/tool_use.jinja",
                       "tokenizer.chat_template.tool_use", arena, source, error);
}

void chat_open(Chat *chat, const Tokenizer *tokenizer, Str source) {
    bool usual_switch = str_find(source, STR("enable_thinking"), 0) != STR_NOT_FOUND;
    *chat = (Chat){tokenizer, .reasoning = reasoning_format_of(source),
                   .thinking_switch = usual_switch ? "enable_thinking" : "thinking"};
    if (!source.data)
        error_set(&chat->problem, ERROR_TEMPLATE, "this model has no chat template");
    else if (!(chat->parsed = jinja_parse(utf8_without_mark(source), &chat->problem)))
        error_add_context(&chat->problem, "the chat template");
    else if (!chat_probe(chat))
        (void)fail_memory(&chat->problem);
}

void chat_close(Chat *chat) {
    if (chat->parsed) jinja_free(chat->parsed);
    chat->parsed = NULL;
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

static size_t find_last(Str text, Str part) {
    size_t last = STR_NOT_FOUND;
    for (size_t at = 0; (at = str_find(text, part, at)) != STR_NOT_FOUND; at += part.size) last = at;
    return last;
}

/* Where the template has trimmed the mark's own space, it would have trimmed the message's too. */
static bool cut_at_mark(Rendered *rendered, Error *error) {
    Str text = buffer_str(&rendered->text), mark = STR(CONTINUE_MARK);
    size_t end = find_last(text, str_trim(mark));
    if (end == STR_NOT_FOUND)
        return fail(error, ERROR_TEMPLATE, "the chat template does not show the message to be continued");
    if (!str_starts(str_slice(text, end, text.size), mark)) {
        Str kept = str_trim(str_slice(text, 0, end));
        end = (size_t)(kept.data - text.data) + kept.size;
    }
    buffer_truncate(&rendered->text, end);
    return true;
}

static bool ends_with_tag(const Rendered *rendered, Str tag) {
    Str text = buffer_str(&rendered->text), trimmed = str_trim(text);
    return str_ends(trimmed, tag) && !rendered->untrusted.data[trimmed.data + trimmed.size - 1 - text.data];
}

static void find_start(const ReasoningFormat *format, const Conversation *c, const Rendered *rendered,
                       Prompt *prompt) {
    Str begun = c->options.continue_last ? c->messages[c->count - 1].text : STR("");
    if (begun.size) {
        bool reasons = format && str_starts(str_trim(begun), format->open) &&
                       str_find(begun, format->close, 0) == STR_NOT_FOUND;
        prompt->start = reasons ? START_MID_REASONING : START_ANSWER;
    } else if (format) {
        prompt->start = ends_with_tag(rendered, format->open) ? START_REASONING : START_OPEN;
        prompt->reasoning_closed = ends_with_tag(rendered, format->close);
    }
}

static size_t count_shared(const TokenList *a, const TokenList *b) {
    size_t shared = 0;
    while (shared < a->count && shared < b->count && a->ids[shared] == b->ids[shared]) shared++;
    return shared;
}

/* The tokens of the conversation's first `count` messages, and then `extra` if it has a text. */
static bool tokenize_variant(Rendering how, const Conversation *c, size_t count, Message extra,
                             unsigned repairs, TokenList *tokens, Error *error) {
    Conversation variant = *c;
    variant.options.continue_last = false;
    variant.count = count + (extra.text.size > 0);
    if (!(variant.messages = mem_alloc(count + 1, sizeof extra))) return fail_memory(error);
    if (count) memcpy(variant.messages, c->messages, count * sizeof extra);
    variant.messages[count] = extra;
    Rendered rendered;
    tokens->count = 0;
    bool ok = render_repaired(&how, &variant, repairs, &rendered, error) &&
              tokenize_rendered(how.chat->tokenizer, &rendered, tokens, error);
    rendered_free(&rendered);
    mem_free(variant.messages);
    return ok;
}

/* Only a hint for reuse, so a template that refuses to render without the header just gives none. One that
 * adds the header unasked is shown an answer in its place. */
static size_t count_history_tokens(Rendering how, const Conversation *c, const TokenList *prompt) {
    const Message endings[] = {{0}, {ROLE_ASSISTANT, STR("\x01")}};
    TokenList history = {0};
    Error ignored;
    size_t shared = prompt->count, count = c->count - c->options.continue_last;
    how.add_header = false;
    for (size_t i = 0; i < COUNT_OF(endings) && shared == prompt->count; i++)
        shared = tokenize_variant(how, c, count, endings[i], 0, &history, &ignored)
                     ? count_shared(&history, prompt)
                     : 0;
    token_list_free(&history);
    return shared;
}

static bool has_template(const Chat *chat, Error *error) {
    if (!chat->parsed) *error = chat->problem;
    return chat->parsed != NULL;
}

static bool check_messages(const Conversation *c, Error *error) {
    if (c->count == 0) return fail(error, ERROR_INVALID_ARGUMENT, "the conversation has no messages");
    const Message *last = &c->messages[c->count - 1];
    return !c->options.continue_last || (last->role == ROLE_ASSISTANT && last->call_count == 0) ||
           fail(error, ERROR_INVALID_ARGUMENT,
                "only a last message that is the assistant's, and has no calls, can be continued");
}

bool chat_prompt(const Chat *chat, const Conversation *c, Prompt *prompt, Error *error) {
    *prompt = (Prompt){0};
    if (!has_template(chat, error) || !check_messages(c, error)) return false;
    Rendering how = {chat, chat->fit, time(NULL), !c->options.continue_last};
    Rendered rendered;
    bool ok = render_repaired(&how, c, ALL_REPAIRS, &rendered, error) &&
              (!c->options.continue_last || cut_at_mark(&rendered, error)) &&
              tokenize_rendered(chat->tokenizer, &rendered, &prompt->tokens, error);
    if (ok) {
        find_start(chat->reasoning, c, &rendered, prompt);
        prompt->history_tokens = count_history_tokens(how, c, &prompt->tokens);
    }
    rendered_free(&rendered);
    return ok;
}

/* Text next to the user's may merge with it into other tokens, but never across an added token. */
static size_t count_certain(const Tokenizer *tokenizer, const int32_t *ids, size_t count) {
    enum { LONGEST_HEADER = 16, LONGEST_MERGE = 4 };
    for (size_t end = count; end > 0 && count - end <= LONGEST_HEADER; end--)
        if (tokenizer_find(tokenizer, tokenizer_piece(tokenizer, ids[end - 1])) >= 0) return end;
    return count - MIN(count, LONGEST_MERGE);
}

bool chat_prefix(const Chat *chat, const Conversation *c, Prompt *prompt, Error *error) {
    *prompt = (Prompt){0};
    Rendering how = {chat, chat->fit, time(NULL), true};
    TokenList *tokens = &prompt->tokens, other = {0};
    bool ok =
        has_template(chat, error) &&
        tokenize_variant(how, c, c->count, (Message){ROLE_USER, STR("a")}, ALL_REPAIRS, tokens, error) &&
        tokenize_variant(how, c, c->count, (Message){ROLE_USER, STR("1")}, ALL_REPAIRS, &other, error);
    if (ok)
        prompt->history_tokens = tokens->count =
            count_certain(chat->tokenizer, tokens->ids, count_shared(tokens, &other));
    token_list_free(&other);
    return ok;
}
